"""The convolution, normalisation, dropout and activation that every block is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import nn

Size = int | Sequence[int]


def triple(size: Size) -> tuple[int, int, int]:
    """One value for each spatial axis."""
    values = (size,) * 3 if isinstance(size, int) else tuple(size)
    if len(values) != 3 or min(values) < 1:
        raise ValueError(f"A kernel or stride is one positive number or three, not {size!r}")
    return values[0], values[1], values[2]


def same_conv(inputs: int, outputs: int, kernel: Size, stride: Size = 1, *, bias: bool = True) -> nn.Conv3d:
    """A convolution padded so that only its stride changes the size."""
    depth, height, width = triple(kernel)
    if not depth % 2 == height % 2 == width % 2 == 1:
        raise ValueError(f"Kernel sizes must be odd, not {kernel!r}")
    padding = (depth // 2, height // 2, width // 2)
    return nn.Conv3d(inputs, outputs, (depth, height, width), triple(stride), padding, bias=bias)


@dataclass(frozen=True, kw_only=True)
class Layers:
    """What follows a convolution. The first four fields are named as in nnU-Net's plans."""

    norm_op: type[nn.Module] = nn.InstanceNorm3d
    norm_op_kwargs: Mapping[str, Any] = field(default_factory=lambda: {"affine": True})
    nonlin: type[nn.Module] = nn.PReLU
    nonlin_kwargs: Mapping[str, Any] = field(default_factory=dict)
    dropout: float = 0.0

    def after(self, module: nn.Module, channels: int) -> nn.Sequential:
        """`module`, then normalisation, dropout and the activation."""
        return nn.Sequential(
            module,
            self.norm_op(channels, **self.norm_op_kwargs),
            nn.Dropout(self.dropout) if self.dropout else nn.Identity(),
            self.nonlin(**self.nonlin_kwargs),
        )

    def conv(self, inputs: int, outputs: int, kernel: Size = 3, stride: Size = 1) -> nn.Sequential:
        """A convolution and what follows it. It has no bias, which the normalisation would remove."""
        return self.after(same_conv(inputs, outputs, kernel, stride, bias=False), outputs)
