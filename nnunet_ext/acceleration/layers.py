"""Stand-ins for single layers. Each computes its parent's function from its parent's weights, faster on CPU."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_max_pool2d, batch_norm, conv3d, group_norm

from nnunet_ext.acceleration.gradients import Normalise, SharedSlopePReLU, suits, voxel_rows
from nnunet_ext.acceleration.spectral import spectral_conv3d
from nnunet_ext.networks.cbam import CBAM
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
        if prod(x.shape[2:]) < SPECTRAL_FROM_VOXELS:
            return conv3d(x.to(weight.dtype), weight, padding="same").to(x.dtype)
        return spectral_conv3d(x, weight)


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
        if not (self.affine and x.requires_grad and suits(x)):
            return group_norm(x, self.num_features, self.weight, self.bias, self.eps)
        sizes = (len(x), self.num_features, prod(x.shape[2:]), self.num_features)
        kernel = partial(torch.native_group_norm, x, self.weight, self.bias, *sizes, self.eps)
        return Normalise.apply(x, self.weight, self.bias, kernel)


class FastBatchNorm3d(nn.BatchNorm3d):
    """On several voxels to a row, so that few channels still fill a vector."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.affine and self.track_running_stats and self.momentum and suits(x)):
            return super().forward(x)
        if self.training:
            return Normalise.apply(x, self.weight, self.bias, partial(self._learn, x, self.momentum))
        return self._normalised(x, self.running_mean, self.running_var)

    def _normalised(self, x: Tensor, mean: Any, variance: Any) -> Tensor:
        rows = voxel_rows(x, 1)[0]
        repeat = rows.shape[1] // len(mean)
        mean, variance, weight, bias = (part.repeat(repeat) for part in (mean, variance, self.weight, self.bias))
        return batch_norm(rows, mean, variance, weight, bias, eps=self.eps).view(x.movedim(1, -1).shape).movedim(-1, 1)

    def _learn(self, x: Tensor, momentum: float) -> tuple[Tensor, ...]:
        rows = voxel_rows(x, 1)[0]
        unused = self.weight.new_zeros(rows.shape[1])  # its type makes the statistics float32
        statistics = torch.batch_norm_update_stats(rows, unused, unused.clone(), 0.0)
        means, variances = (part.view(-1, self.num_features) for part in statistics)
        mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
        count = x.numel() // self.num_features
        self.get_buffer("running_mean").lerp_(mean, momentum)
        self.get_buffer("running_var").lerp_(variance * count / max(count - 1, 1), momentum)
        self.get_buffer("num_batches_tracked").add_(1)
        return self._normalised(x, mean, variance), mean, (variance + self.eps).rsqrt()


class FastPReLU(nn.PReLU):
    """With a faster backward pass."""

    def forward(self, x: Tensor) -> Tensor:
        if self.num_parameters == 1 and suits(x):
            return SharedSlopePReLU.apply(x, self.weight)
        return super().forward(x)


class FastMultiScaleConv(MultiScaleConv):
    """The three branches and their mix as one convolution."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return _large_conv(x, self.folded_weight())


class FastCBAM(CBAM):
    """On rows of channels, so that no gradient changes layout, and without the float32 copy that `mean` makes."""

    def forward(self, a: Tensor) -> Tensor:
        if not a.is_cpu:
            return super().forward(a)
        rows, size = a.movedim(1, -1).flatten(1, 3), a.shape[2:]
        peaks = adaptive_max_pool2d(rows.unflatten(1, (-1, size[-1])).movedim(-1, 1), 1).flatten(1)
        rows = rows * (self.mlp(peaks) + self.mlp(rows.sum(1) / rows.shape[1])).sigmoid()[:, None]
        maps = torch.stack([rows.max(2).values, rows.sum(2) / rows.shape[2]], dim=2).unflatten(1, size).movedim(-1, 1)
        return (rows * self.spatial(maps).sigmoid().reshape(len(a), -1, 1)).unflatten(1, size).movedim(-1, 1)


STAND_INS: dict[type[nn.Module], type[nn.Module]] = {
    nn.Conv3d: FastConv3d,
    nn.ConvTranspose3d: FastConvTranspose3d,
    nn.InstanceNorm3d: FastInstanceNorm3d,
    nn.BatchNorm3d: FastBatchNorm3d,
    nn.PReLU: FastPReLU,
    CBAM: FastCBAM,
    MultiScaleConv: FastMultiScaleConv,
}
