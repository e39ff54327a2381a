"""Muon (Jordan et al., 2024) for convolutions. PyTorch's own takes only matrices, and always computes in bfloat16."""

from typing import Any

import torch
from torch import Tensor

from nnunet_ext.acceleration.hardware import has_native_bfloat16

QUINTIC = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
FEWEST_CHANNELS = 8
ADAM_UPDATE_SIZE = 0.2


def orthogonalised(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values moved to about 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    native = torch.cuda.is_bf16_supported(including_emulation=False) if matrix.is_cuda else has_native_bfloat16()
    x = (matrix / matrix.norm().clamp(min=1e-12)).to(torch.bfloat16 if native else matrix.dtype)
    linear, cubic, quintic = QUINTIC
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


class Muon(torch.optim.AdamW):
    """A kernel moves along its orthogonalised Nesterov momentum, about as far as AdamW would move it.

    Everything else, and the first and last convolutions with their few channels, follows AdamW.
    """

    def __init__(self, parameters: Any, learning_rate: float, weight_decay: float) -> None:
        super().__init__(parameters, learning_rate, betas=(0.9, 0.99), weight_decay=weight_decay)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 3 and min(weight.shape[:2]) >= FEWEST_CHANNELS:
                    self._move(weight, weight.grad, group)
                    weight.grad = None  # so that AdamW passes it by
        super().step()

    def _move(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state, rate, momentum = self.state[weight], group["lr"], group["betas"][0]
        if not state:
            state.update(exp_avg=torch.zeros_like(weight), step=torch.tensor(0.0))  # AdamW loads no state without it
        ahead = gradient.lerp(state["exp_avg"].lerp_(gradient, 1 - momentum), momentum).movedim(1, -1)
        update = orthogonalised(ahead.flatten(1))
        size = ADAM_UPDATE_SIZE * max(update.shape) ** 0.5
        weight.mul_(1 - rate * group["weight_decay"]).sub_(update.reshape_as(ahead).movedim(-1, 1), alpha=rate * size)
