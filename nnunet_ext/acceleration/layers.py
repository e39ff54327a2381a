"""Stand-ins for single layers. Each computes its parent's function from its parent's weights, faster on CPU."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_max_pool2d, group_norm

from nnunet_ext.acceleration.convolutions import FastConv3d, FastConvTranspose3d, FastMultiScaleConv
from nnunet_ext.acceleration.gradients import Normalise, SharedSlopePReLU, suits, voxel_rows
from nnunet_ext.networks.cbam import CBAM
from nnunet_ext.networks.multiscale import MultiScaleConv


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
