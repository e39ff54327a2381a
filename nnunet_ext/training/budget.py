"""How long a run lasts, and how far it has come."""

import re
from dataclasses import dataclass, field
from math import ceil
from typing import Literal, Self, cast

BUDGET_PATTERN = r"(\d+(?:\.\d+)?(?=min)|\d+)(epochs|steps|min)"
SHORT_RUN_EPOCHS = 10
SHORTEST_EPOCH_STEPS = 5

Unit = Literal["epochs", "steps", "min"]


@dataclass
class RunState:
    """All that a checkpoint must hold beyond nnU-Net's own state, so that a run can resume at any step."""

    steps: int = 0
    seconds: float = 0.0
    epoch_began_at: float = 0.0
    epoch_losses: list[float] = field(default_factory=list)
    best_epoch: int | None = None
    epochs_without_gain: int = 0
    nan_steps: int = 0
    finished: bool = False


@dataclass(frozen=True)
class Budget:
    """An amount of training. Minutes are wall time from the first step, summed over resumptions."""

    amount: float
    unit: Unit

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `250epochs`, `200steps` or `30min`."""
        match = re.fullmatch(BUDGET_PATTERN, text)
        if not match or float(match[1]) <= 0:
            raise ValueError(f"{text!r} is no budget: write a positive amount as in 250epochs, 200steps or 30min")
        return cls(float(match[1]), cast(Unit, match[2]))

    def spent(self, state: RunState, steps_per_epoch: int) -> float:
        """The fraction used, from 0 to 1."""
        used = {"epochs": state.steps / steps_per_epoch, "steps": state.steps, "min": state.seconds / 60}[self.unit]
        return min(used / self.amount, 1.0)

    def epoch_is_over(self, state: RunState, steps_per_epoch: int) -> bool:
        """Whether to validate now. A short run of steps or minutes is cut into about ten epochs."""
        steps = len(state.epoch_losses)
        if steps == 0:
            return False
        if steps >= steps_per_epoch or self.spent(state, steps_per_epoch) >= 1:
            return True
        if self.unit == "epochs" or steps < SHORTEST_EPOCH_STEPS:
            return False
        share = self.amount / SHORT_RUN_EPOCHS
        return steps >= ceil(share) if self.unit == "steps" else state.seconds - state.epoch_began_at >= share * 60
