"""Stand-ins for convolutions. Each picks the fastest safe way to its parent's result on CPU."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor, nn
from torch.nn.functional import conv3d

from nnunet_ext.acceleration.gradients import suits
from nnunet_ext.acceleration.hardware import multiplies_slowly
from nnunet_ext.acceleration.spectral import spectral_conv3d
from nnunet_ext.acceleration.winograd import WinogradConv3d, repays
from nnunet_ext.networks.multiscale import MultiScaleConv

SPECTRAL_FROM_VOXELS = 4096


def needs_float32(x: Tensor, kernel: Sequence[int]) -> bool:
    """Whether bfloat16 is unsafe for this convolution.

    oneDNN's bfloat16 channels-last kernels return wrong weight gradients, or corrupt the heap, on a feature map that
    is shallower than the kernel. Such maps are tiny, so float32 costs nothing there.
    """
    return x.is_cpu and any(extent > 1 and size <= extent for size, extent in zip(x.shape[2:], kernel, strict=True))


def _large_conv(x: Tensor, weight: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        if prod(x.shape[2:]) < SPECTRAL_FROM_VOXELS:
            return conv3d(x.to(weight.dtype), weight, padding="same").to(x.dtype)
        return spectral_conv3d(x, weight)


def _in_two_parts(values: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest bfloat16, and what that leaves."""
    high = values.bfloat16()
    return high, (values - high).bfloat16()


class FastConv3d(nn.Conv3d):
    """Takes 7³ kernels through Fourier's transform and 3³ through Winograd's, and leaves bfloat16 where unsafe."""

    def _is_plain_cube(self, size: int) -> bool:
        plain = self.stride == self.dilation == (1, 1, 1) and self.groups == 1 and self.padding_mode == "zeros"
        return plain and self.kernel_size == (size,) * 3 and self.padding == (size // 2,) * 3

    def _in_float32(self, x: Tensor) -> Tensor:
        if self._is_plain_cube(3) and multiplies_slowly() and repays(x, self.weight):
            return WinogradConv3d.apply(x, self.weight, self.bias)
        if torch.backends.mkldnn.is_available() and self.padding_mode == "zeros" and isinstance(self.padding, tuple):
            # For a batch of one, PyTorch often prefers a kernel that is slower and loses the layout.
            settings = (self.padding, self.stride, self.dilation, self.groups)
            return torch.mkldnn_convolution(x, self.weight, self.bias, *settings)
        return super().forward(x)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and self._is_plain_cube(7) and self.bias is None:
            return _large_conv(x, self.weight)
        is_real = type(x) is Tensor  # the planner's dry run has fake ones
        if suits(x) and is_real and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
            return self._in_float32(x)
        if needs_float32(x, self.kernel_size):
            with torch.autocast("cpu", enabled=False):
                return super().forward(x.to(self.weight.dtype))
        if self.in_channels == 1 and x.is_cpu and torch.is_autocast_enabled("cpu") and not self.training:
            # Rounding the scan and the first kernels shifts all intensities alike, which moves a faint lesion's edge.
            (high, low), (kernel, rest) = _in_two_parts(x[:, 0]), _in_two_parts(self.weight)
            parts = torch.stack([high, low, high], dim=-1).movedim(-1, 1)
            return self._conv_forward(parts, torch.cat([kernel, kernel, rest], dim=1), self.bias)
        return super().forward(x)


class FastConvTranspose3d(nn.ConvTranspose3d):
    """Keeps the layout, and leaves bfloat16 where it is unsafe."""

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        if needs_float32(x, self.kernel_size):
            with torch.autocast("cpu", enabled=False):
                y = super().forward(x.to(self.weight.dtype), output_size)
        else:
            y = super().forward(x, output_size)
        return y.contiguous(memory_format=torch.channels_last_3d) if suits(x) else y


class FastMultiScaleConv(MultiScaleConv):
    """The three branches and their mix as one convolution."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return _large_conv(x, self.folded_weight())
