"""Stand-ins for single layers. Each computes its parent's function from its parent's weights, faster on CPU."""

from collections.abc import Sequence
from functools import partial
from math import prod

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_max_pool2d, conv3d, group_norm

from nnunet_ext.acceleration.gradients import Normalise, SharedSlopePReLU, suits, voxel_rows
from nnunet_ext.acceleration.hardware import multiplies_slowly
from nnunet_ext.acceleration.spectral import spectral_conv3d
from nnunet_ext.acceleration.winograd import WinogradConv3d, repays
from nnunet_ext.networks.cbam import CBAM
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
        if suits(x) and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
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


def _moments(x: Tensor, groups: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and variance, as [group, channel] in the type of `like`."""
    rows = voxel_rows(x, groups)
    unused = like.new_zeros(rows.shape[2])
    columns = zip(*(torch.batch_norm_update_stats(part, unused, unused.clone(), 0.0) for part in rows), strict=True)
    means, variances = (torch.stack(values).view(groups, -1, x.shape[1]) for values in columns)
    mean = means.mean(1)
    return mean, (variances + (means - mean[:, None]).square()).mean(1)


def _normalised(
    x: Tensor, norm: nn.InstanceNorm3d | nn.BatchNorm3d, mean: Tensor, variance: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """What `Normalise` wants of a kernel, from moments that are indexed [group, channel].

    In inference, a `norm` that `owns_input` overwrites it.
    """
    result = x if getattr(norm, "owns_input", False) and torch.is_inference_mode_enabled() else torch.empty_like(x)
    rows, targets = voxel_rows(x, len(mean)), voxel_rows(result, len(mean))
    repeat = rows.shape[2] // x.shape[1]
    weight, bias = norm.weight.repeat(repeat), norm.bias.repeat(repeat)
    for part, out, *moments in zip(rows, targets, mean.repeat(1, repeat), variance.repeat(1, repeat), strict=True):
        unused = {"save_mean": mean.new_empty(0), "save_invstd": mean.new_empty(0)}
        torch.ops.aten.native_batch_norm.out(part, weight, bias, *moments, False, 0.0, norm.eps, out=out, **unused)
    return result, mean, (variance + norm.eps).rsqrt()


class FastInstanceNorm3d(nn.InstanceNorm3d):
    """Keeps the layout, with several voxels to a row so that few channels still fill a vector."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or self.track_running_stats:
            return super().forward(x)
        if not (self.affine and suits(x)):
            return group_norm(x, self.num_features, self.weight, self.bias, self.eps)

        def kernel() -> tuple[Tensor, ...]:
            return _normalised(x, self, *_moments(x, len(x), self.weight))

        return Normalise.apply(x, self.weight, self.bias, kernel) if torch.is_grad_enabled() else kernel()[0]


class FastBatchNorm3d(nn.BatchNorm3d):
    """Likewise. Outside training it is PyTorch's own wherever a gradient is wanted."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.affine and self.track_running_stats and self.momentum and suits(x)):
            return super().forward(x)
        if self.training:
            return Normalise.apply(x, self.weight, self.bias, partial(self._learn, x, self.momentum))
        if torch.is_grad_enabled():
            return super().forward(x)
        return _normalised(x, self, self.get_buffer("running_mean")[None], self.get_buffer("running_var")[None])[0]

    def _learn(self, x: Tensor, momentum: float) -> tuple[Tensor, ...]:
        mean, variance = _moments(x, 1, self.weight)
        count = x.numel() // self.num_features
        self.get_buffer("running_mean").lerp_(mean[0], momentum)
        self.get_buffer("running_var").lerp_(variance[0] * count / max(count - 1, 1), momentum)
        self.get_buffer("num_batches_tracked").add_(1)
        return _normalised(x, self, mean, variance)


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
