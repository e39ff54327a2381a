"""Gathering a download's problems, so that the user learns of all of them in one run."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby

from nnunet_ext.errors import UserError


class Problems(list[str]):
    """Messages, each of which names a case or file and the remedy."""

    @contextmanager
    def noted(self, case: str = "") -> Iterator[None]:
        """Keep a UserError from the block, and carry on after it."""
        try:
            yield
        except UserError as error:
            messages = error.messages if isinstance(error, ProblemsError) else [str(error)]
            self.extend(f"{case}: {message}" if case else message for message in messages)

    def raise_if_any(self) -> None:
        if self:
            raise ProblemsError(list(self))


class ProblemsError(UserError):
    """Several problems as one message."""

    def __init__(self, messages: list[str]) -> None:
        super().__init__(messages)
        self.messages = messages

    def __str__(self) -> str:
        if len(self.messages) == 1:
            return self.messages[0]
        return "\n- ".join([f"{len(self.messages)} problems were found.", *self.messages])


def number_ranges(numbers: Iterable[int]) -> str:
    """Case numbers in short, as in "3, 7-9"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])]
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
