"""Lets SIGTERM and Ctrl-C wait for the end of a step."""

import os
import signal
import threading
from types import FrameType
from typing import Any, Self


class StopSignals:
    """While entered, a signal only sets `received`. A second Ctrl-C interrupts at once.

    SIGTERM to the whole process group ends the loader's workers, and its threads then raise. So threads' errors wait
    until the end, and are shown only if no signal explains them.
    """

    def __init__(self) -> None:
        self.received = 0
        self._owner = os.getpid()
        self._previous: dict[int, Any] = {}
        self._thread_errors: list[threading.ExceptHookArgs] = []

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        self._show_error, threading.excepthook = threading.excepthook, self._thread_errors.append
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        threading.excepthook = self._show_error
        for error in [] if self.received else self._thread_errors:
            self._show_error(error)

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if os.getpid() != self._owner:
            # A forked loader worker. It outlives Ctrl-C, and the trainer shuts it down.
            signal.signal(number, signal.SIG_DFL)
        elif self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        else:
            self.received = number
