"""Lets SIGTERM and Ctrl-C wait for the end of a step."""

import os
import signal
import threading
from types import FrameType
from typing import Any, Self


class StopSignals:
    """While entered, a signal only sets `received`. A second Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self.received = 0
        self._owner = os.getpid()
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if os.getpid() != self._owner:
            # A forked loader worker. It outlives a signal to the whole group, and the trainer shuts it down.
            signal.signal(number, signal.SIG_DFL)
        elif self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        else:
            self.received = number
