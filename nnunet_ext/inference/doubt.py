"""Spends views only where they could change the answer.

A voxel's score will still move by a random amount, whose variance follows from its tiles' weights, the views that they
lack, and how much their views have disagreed so far. That and its margin give the chance that its label changes.
Tiles get more views, the most useful first, until few changes are to be expected.
"""

from collections.abc import Iterator
from math import prod

import torch
from torch import Tensor

from nnunet_ext.inference.blend import Blend
from nnunet_ext.inference.resampling import slabs
from nnunet_ext.inference.scores import margins

# What may be expected to change: a fraction of the liver, and a volume of anything else. A 5 mm lesion has 65 mm³.
LIVER_TOLERANCE = 0.006
LESION_TOLERANCE_MM3 = 20.0
SMALLEST_LIVER_MM3 = 300e3
# Variances of a score: between views until some have been compared, and of an unseen tile relative to that.
FIRST_GUESS = 1.0
UNSEEN_TILE = 2.0
PRIOR_VOXELS = 100
REACH = 3.5
NOTABLE_WEIGHT = 0.1
WORTHWHILE = 0.4
CHUNK = 1 << 22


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


def _expected_changes(blend: Blend, variances: Tensor) -> tuple[Tensor, Tensor]:
    """The voxels that each channel may gain or lose, shared out among the tiles; and the voxels that it has."""
    changes, sizes = torch.zeros_like(variances), variances.new_zeros(len(variances))
    reach = REACH * float(variances.max().sqrt())
    for scores, voxels in _candidates(blend, -reach):
        margin = margins(scores, blend.model.labels)
        sizes += (margin > 0).sum(1)
        close = margin.abs().amin(0) < reach
        margin = margin[:, close].abs()
        for part, weights in _weights(blend, voxels[:, close]):
            variance = (variances @ weights).clamp(min=1e-12)
            sigmas = margin[:, part] / variance.sqrt()
            changes += (torch.special.ndtr(-sigmas) * (sigmas < REACH) / variance) @ weights.T
    return changes * variances, sizes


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
        changes, sizes = _expected_changes(blend, variances)
        tolerances = torch.full_like(sizes, LESION_TOLERANCE_MM3 / voxel_mm3)
        if liver is not None:
            tolerances[liver] += LIVER_TOLERANCE * sizes[liver]
        risks = changes / tolerances[:, None]
        unsettled = risks.sum(1) > 1
        if not unsettled.any():
            return
        more = _next_counts(blend.views).clamp(max=blend.all_views)
        removed = 1 - _variances(blend, more) / variances.clamp(min=1e-12)
        gains = (risks * removed)[unsettled].sum(0).cpu().view_as(more) / (more - blend.views).clamp(min=1)
        blend.extend(torch.where(gains >= WORTHWHILE * gains.max(), more, blend.views))
