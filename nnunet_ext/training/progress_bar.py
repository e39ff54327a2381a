"""A bar with the time remaining, on a terminal only. Off one, nnU-Net's lines for each epoch are the whole log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn


@contextmanager
def training_bar(*, visible: bool) -> Iterator[Callable[[float, float, str], None]]:
    """Yield a function that takes the fraction of the budget spent, the seconds that took, and a status."""
    console = Console(stderr=True)
    if not (visible and console.is_interactive):
        yield lambda _spent, _seconds, _status: None
        return
    with Progress(
        "Training",
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.description}"),
        console=console,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task("starting", total=1)

        def show(spent: float, seconds: float, status: str) -> None:
            remaining = timedelta(seconds=round(seconds * (1 - spent) / spent))
            bar.update(task, completed=spent, description=f"{remaining} remaining, {status}")

        yield show
