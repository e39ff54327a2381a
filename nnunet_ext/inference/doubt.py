"""Spends views only where they could change the answer.

A voxel's margin will still move by a random amount, whose variance follows from its tiles' weights, the views that they
lack, and how much their views have disagreed so far. That gives the chance that its label changes.
Tiles get more views, the most useful first, until few changes are to be expected: in each label's volume, and in the
lesions that there are. A lesion can only come or go at a peak of its margin.
"""

from collections.abc import Iterator
from itertools import product
from math import prod

import torch
from torch import Tensor

from nnunet_ext.inference.blend import Blend
from nnunet_ext.inference.resampling import slabs
from nnunet_ext.inference.scores import margins

# What may be expected to change: a fraction of each label, or at least a volume, and a number of lesions.
LIVER_TOLERANCE = 0.006
LESION_TOLERANCE = 0.01
SMALLEST_TOLERANCE_MM3 = 20.0
PEAK_TOLERANCE = 0.05
SMALLEST_LIVER_MM3 = 300e3
# Variances of a margin: between views until some have been compared, and of an unseen tile relative to that.
FIRST_GUESS = 1.0
UNSEEN_TILE = 2.0
PRIOR_VOXELS = 100
REACH = 3.5
NOTABLE_WEIGHT = 0.1
WORTHWHILE = 0.4
CHUNK = 1 << 22
PEAKS_AT_ONCE = 1 << 13


def _variances(blend: Blend, views: Tensor) -> Tensor:
    """Indexed [channel, tile]: of the difference between a tile's mean over `views` and over all of them."""
    squares, freedom = blend.scatter.flatten(0, 2).permute(1, 2, 0)
    pooled = (squares.sum(1, keepdim=True) + FIRST_GUESS * PRIOR_VOXELS) / (freedom.sum(1, keepdim=True) + PRIOR_VOXELS)
    between_views = (squares + pooled * PRIOR_VOXELS) / (freedom + PRIOR_VOXELS)
    views = views.flatten().to(squares)
    return between_views * torch.where(views > 0, 1 / views - 1 / blend.all_views, UNSEEN_TILE)


def _candidates(blend: Blend, limit: float) -> Iterator[tuple[Tensor, Tensor]]:
    """In chunks, the voxels with a score above `limit`: their scores, and their coordinates."""
    for part in slabs(blend.scores.shape[1:]):
        slab = blend.scores[:, part]
        z, y, x = (slab.amax(0) > limit).nonzero().T
        yield slab[:, z, y, x].float(), torch.stack([z + part.start, y, x])


def _weights(blend: Blend, voxels: Tensor) -> Iterator[tuple[slice, Tensor]]:
    step = max(CHUNK // blend.views.numel(), 1)
    for start in range(0, voxels.shape[1], step):
        yield slice(start, start + step), blend.tiling.squared_weights(voxels[:, start : start + step].unbind())


def _peaks(blend: Blend, voxels: Tensor, margin: Tensor, wanted: Tensor) -> Tensor:
    """Which of the `wanted` margins, indexed [channel, voxel], are at least as high as all of their neighbours'."""
    steps = voxels.new_tensor(list(product((-1, 0, 1), repeat=3))).T[..., None]
    last = voxels.new_tensor(blend.scores.shape[1:])[:, None, None] - 1
    peaks = wanted.clone()
    for part in wanted.any(0).nonzero().flatten().split(PEAKS_AT_ONCE):
        z, y, x = (voxels[:, None, part] + steps).clamp(min=0).minimum(last)
        peaks[:, part] &= margin[:, part] >= margins(blend.scores[:, z, y, x].float(), blend.model.labels).amax(1)
    return peaks


def _risks(blend: Blend, variances: Tensor, liver: int | None) -> Tensor:
    """Indexed [voxels or peaks, channel, tile]: each tile's share in the expected changes, over those tolerated."""
    changes, sizes = variances.new_zeros(2, *variances.shape), variances.new_zeros(len(variances))
    is_liver = torch.arange(len(sizes), device=sizes.device) == (-1 if liver is None else liver)
    reach = REACH * float(variances.max().sqrt())
    for scores, voxels in _candidates(blend, -reach):
        margin = margins(scores, blend.model.labels)
        sizes += (margin > 0).sum(1)
        close = margin.abs().amin(0) < reach
        margin, voxels = margin[:, close], voxels[:, close]
        peaks = _peaks(blend, voxels, margin, (margin.abs() < reach) & ~is_liver[:, None])
        for part, weights in _weights(blend, voxels):
            variance = (variances @ weights).clamp(min=1e-12)
            sigmas = margin[:, part].abs() / variance.sqrt()
            chances = torch.special.ndtr(-sigmas) * (sigmas < REACH) / variance
            changes += torch.stack([chances, chances * peaks[:, part]]) @ weights.T
    smallest = SMALLEST_TOLERANCE_MM3 / prod(blend.model.configuration.spacing)
    volumes = (sizes * torch.where(is_liver, LIVER_TOLERANCE, LESION_TOLERANCE)).clamp(min=smallest)
    return changes * variances / torch.stack([volumes, torch.full_like(volumes, PEAK_TOLERANCE)])[..., None]


def _tiles_to_see(blend: Blend, liver: int | None, voxel_mm3: float) -> Tensor:
    """Those that have a say about any foreground. Only a liver that was found lets any tile go unseen."""
    notable, liver_voxels = torch.zeros(blend.views.numel(), dtype=torch.bool, device=blend.scores.device), 0
    for scores, voxels in _candidates(blend, 0) if liver is not None else ():
        liver_voxels += int((scores[liver] > 0).sum())
        for _, weights in _weights(blend, voxels):
            notable |= weights.amax(1) > NOTABLE_WEIGHT**2
    return notable.cpu().view_as(blend.views) | (liver_voxels * voxel_mm3 < SMALLEST_LIVER_MM3)


def _next_counts(views: Tensor) -> Tensor:
    """0, 1, 2, 4, 6, 8, 12, 18 and so on: whole pairs of opposite mirrorings."""
    return torch.where(views < 2, views + 1, views + 2 * (views // 4).clamp(min=1))


def settle(blend: Blend, liver: int | None) -> None:
    """Run views until `blend` is all but sure to give the labels that all of them would. `liver` is its channel."""
    voxel_mm3 = prod(blend.model.configuration.spacing)
    blend.extend(blend.tiling.fewest_that_cover().long())
    while ((unseen := blend.views == 0).any()) and (wanted := _tiles_to_see(blend, liver, voxel_mm3) & unseen).any():
        blend.extend(wanted.long())
    while blend.views.min() < blend.all_views:
        variances = _variances(blend, blend.views)
        risks = _risks(blend, variances, liver)
        unsettled = risks.sum(2) > 1
        if not unsettled.any():
            return
        more = _next_counts(blend.views).clamp(max=blend.all_views)
        removed = 1 - _variances(blend, more) / variances.clamp(min=1e-12)
        gains = (risks * removed)[unsettled].sum(0).cpu().view_as(more) / (more - blend.views).clamp(min=1)
        blend.extend(torch.where(gains >= WORTHWHILE * gains.max(), more, blend.views))
