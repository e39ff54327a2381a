"""The learning rate, as a function of the budget spent."""

from collections.abc import Callable

from torch.optim import Optimizer

POLY_EXPONENT = 0.9
WARMUP_FLOOR = 0.01


class BudgetSchedule:
    """rate = initial * (1 - spent) ** 0.9 as in nnU-Net, or constant; either after an optional linear warm-up."""

    def __init__(
        self, optimizer: Optimizer, initial: float, spent: Callable[[], float], *, decay: bool = True, warmup: float = 0
    ) -> None:
        self.optimizer, self.initial, self.spent, self.decay, self.warmup = optimizer, initial, spent, decay, warmup

    def step(self, _epoch: int | None = None) -> None:
        """Set the rate for the next step. nnU-Net passes its epoch, which the budget makes needless."""
        spent = self.spent()
        rate = self.initial * ((1 - spent) ** POLY_EXPONENT if self.decay else 1)
        if spent < self.warmup:
            rate *= max(spent / self.warmup, WARMUP_FLOOR)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
