"""Puts a whole network on the fast path.

The network chooses its precision and layout itself, because nnU-Net's predictor offers no other way in. On a GPU it
computes exactly as before: none of this has been measured there.
"""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn

from nnunet_ext.acceleration.hardware import has_native_bfloat16, reuse_freed_memory
from nnunet_ext.acceleration.layers import STAND_INS


class Accelerated(nn.Module):
    """Mixed in before a network's own class. On CPU it runs channels-last, and returns logits in the input's type."""

    in_bfloat16: bool

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        if not x.is_cpu:
            return super().forward(x)
        with torch.autocast("cpu", torch.bfloat16, enabled=self.in_bfloat16):
            logits = super().forward(x.to(memory_format=torch.channels_last_3d))
        if isinstance(logits, Tensor):
            return logits.contiguous().to(x.dtype)
        return [level.contiguous().to(x.dtype) for level in logits]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Every move between devices passes here: give the weights the layout for where they land."""

        def with_layout(tensor: Tensor) -> Tensor:
            tensor = fn(tensor)
            layout = torch.channels_last_3d if tensor.is_cpu else torch.contiguous_format
            return tensor.contiguous(memory_format=layout) if tensor.ndim == 5 else tensor

        return super()._apply(with_layout, recurse)


@cache
def _accelerated_class(network_class: type[nn.Module]) -> type[nn.Module]:
    return type(network_class.__name__, (Accelerated, network_class), {})


def accelerate(network: nn.Module, *, bfloat16: bool | None = None) -> nn.Module:
    """Change a 3D `network` in place, and return it. By default it uses bfloat16 where the CPU has it natively."""
    reuse_freed_memory()
    if not any(isinstance(module, nn.Conv3d) for module in network.modules()):
        return network
    for module in network.modules():
        module.__class__ = STAND_INS.get(type(module), type(module))
        for first, second in pairwise(module) if type(module) is nn.Sequential else ():
            if isinstance(first, nn.Conv3d) and isinstance(second, nn.InstanceNorm3d | nn.BatchNorm3d):
                second.owns_input = True  # type: ignore[assignment]
    if not isinstance(network, Accelerated):
        network.__class__ = _accelerated_class(network.__class__)  # type: ignore[arg-type]
    assert isinstance(network, Accelerated)
    network.in_bfloat16 = has_native_bfloat16() if bfloat16 is None else bfloat16
    return network._apply(lambda tensor: tensor)
