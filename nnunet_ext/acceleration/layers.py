"""Stand-ins for single layers. Each computes its parent's function from its parent's weights, faster on CPU."""

from collections.abc import Sequence
from functools import partial
from math import prod

import torch
from torch import Tensor, nn
from torch.nn.functional import conv3d, group_norm

from nnunet_ext.acceleration.gradients import Normalise, SharedSlopePReLU, applies_to
from nnunet_ext.acceleration.spectral import spectral_conv3d
from nnunet_ext.networks.multiscale import MultiScaleConv

LARGE_KERNEL = (7, 7, 7)
SPECTRAL_FROM_VOXELS = 4096


def needs_float32(x: Tensor, kernel: Sequence[int]) -> bool:
    """Whether bfloat16 is unsafe for this convolution.

    oneDNN's bfloat16 channels-last kernels return wrong weight gradients, or corrupt the heap, on a feature map that
    is shallower than the kernel. Such maps are tiny, so float32 costs nothing there.
    """
    return x.is_cpu and any(extent > 1 and size <= extent for size, extent in zip(x.shape[2:], kernel, strict=True))


def _large_conv(x: Tensor, weight: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        wide = x.to(weight.dtype)
        if prod(x.shape[2:]) < SPECTRAL_FROM_VOXELS:
            return conv3d(wide, weight, padding="same").to(x.dtype)
        return spectral_conv3d(wide, weight).to(x.dtype)


class FastConv3d(nn.Conv3d):
    """Takes 7³ kernels through the Fourier transform, and leaves bfloat16 where it is unsafe."""

    def forward(self, x: Tensor) -> Tensor:
        plain = self.stride == self.dilation == (1, 1, 1) and self.groups == 1 and self.bias is None
        if x.is_cpu and plain and self.kernel_size == LARGE_KERNEL and self.padding == (3, 3, 3):
            return _large_conv(x, self.weight)
        if needs_float32(x, self.kernel_size):
            with torch.autocast("cpu", enabled=False):
                return super().forward(x.to(self.weight.dtype))
        return super().forward(x)


class FastConvTranspose3d(nn.ConvTranspose3d):
    """Leaves bfloat16 where it is unsafe."""

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        if needs_float32(x, self.kernel_size):
            with torch.autocast("cpu", enabled=False):
                return super().forward(x.to(self.weight.dtype), output_size)
        return super().forward(x, output_size)


class FastInstanceNorm3d(nn.InstanceNorm3d):
    """Group normalisation with one group for each channel: the same function, without two changes of layout."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or self.track_running_stats:
            return super().forward(x)
        if not (self.affine and applies_to(x)):
            return group_norm(x, self.num_features, self.weight, self.bias, self.eps)
        sizes = (len(x), self.num_features, prod(x.shape[2:]), self.num_features)
        kernel = partial(torch.native_group_norm, x, self.weight, self.bias, *sizes, self.eps)
        return Normalise.apply(x, self.weight, self.bias, kernel)


class FastBatchNorm3d(nn.BatchNorm3d):
    """With a faster backward pass."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.affine and self.momentum and applies_to(x)):
            return super().forward(x)
        if self.num_batches_tracked is not None:
            self.num_batches_tracked += 1
        state = (self.weight, self.bias, self.running_mean, self.running_var)
        kernel = partial(torch.native_batch_norm, x, *state, True, self.momentum, self.eps)
        return Normalise.apply(x, self.weight, self.bias, kernel)


class FastPReLU(nn.PReLU):
    """With a faster backward pass."""

    def forward(self, x: Tensor) -> Tensor:
        if self.num_parameters == 1 and applies_to(x):
            return SharedSlopePReLU.apply(x, self.weight)
        return super().forward(x)


class FastMultiScaleConv(MultiScaleConv):
    """The three branches and their mix as one convolution."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return _large_conv(x, self.folded_weight())


STAND_INS: dict[type[nn.Module], type[nn.Module]] = {
    nn.Conv3d: FastConv3d,
    nn.ConvTranspose3d: FastConvTranspose3d,
    nn.InstanceNorm3d: FastInstanceNorm3d,
    nn.BatchNorm3d: FastBatchNorm3d,
    nn.PReLU: FastPReLU,
    MultiScaleConv: FastMultiScaleConv,
}
