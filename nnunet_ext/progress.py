"""Progress on standard error: a bar on a terminal, and a few plain lines in a log file."""

from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

MOST_LINES = 10


def track[Item](items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Yield the `total` items, and count each as done when the loop asks for the next."""
    console = Console(stderr=True)
    if console.is_interactive:
        label = TextColumn("{task.description}", markup=False)
        clock = TimeRemainingColumn(elapsed_when_finished=True)
        with Progress(label, BarColumn(), MofNCompleteColumn(), clock, console=console, redirect_stdout=False) as bar:
            yield from bar.track(items, total=total, description=description)
        return
    for done, item in enumerate(items, start=1):
        yield item
        if done * MOST_LINES // total > (done - 1) * MOST_LINES // total:
            console.out(f"{description}: {done}/{total}", highlight=False)
