"""Trainer names: `<Trainer>[_<recipe>][_<budget>][_seed<N>]`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Self

from nnunet_ext.training.budget import BUDGET_PATTERN, Budget

VANILLA = "nnUNetTrainer"
FAMILIES = ("DAUNetTrainer", "RMCNetTrainer", "FastUNetTrainer", "LiverTrainer")

_SUFFIXES = re.compile(rf"(?P<recipe>.*?)(?:_(?P<budget>{BUDGET_PATTERN}))?(?:_seed(?P<seed>\d+))?", re.DOTALL)
_RECIPE = re.compile(rf"({'|'.join(FAMILIES)})(_[A-Za-z0-9][A-Za-z0-9-]*)*")


def nearest(word: str, valid: Iterable[str], cutoff: float = 0.0) -> str | None:
    """The valid word that is most like `word`, whatever their case."""
    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    matches = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


@dataclass(frozen=True)
class TrainerName:
    """`recipe` is the name without its budget and seed, which is also the name of its YAML file."""

    recipe: str
    budget: str | None
    seed: int | None

    @classmethod
    def split(cls, name: str) -> Self:
        """Take the suffixes off any name, ours or not."""
        match = _SUFFIXES.fullmatch(name)
        assert match
        return cls(match["recipe"], match["budget"], None if match["seed"] is None else int(match["seed"]))

    @property
    def family(self) -> str:
        """The trainer class that the name starts with."""
        return self.recipe.partition("_")[0]

    @property
    def is_ours(self) -> bool:
        """Whether the name is well formed. Its recipe need not exist, as a trained model does not need it."""
        return self.recipe == VANILLA or _RECIPE.fullmatch(self.recipe) is not None

    @property
    def suffixes(self) -> str:
        """The budget and seed, as they end a name."""
        return (f"_{self.budget}" if self.budget else "") + ("" if self.seed is None else f"_seed{self.seed}")

    def parsed_budget(self) -> Budget | None:
        """Raises ValueError for a budget of nothing."""
        return Budget.parse(self.budget) if self.budget else None
