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

from nnunet_ext.imaging.geometry import Box
from nnunet_ext.inference.blend import Blend
from nnunet_ext.inference.resampling import along_each, slabs, span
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
PEAKS_AT_ONCE = 1 << 13


def _variances(blend: Blend, views: Tensor) -> Tensor:
    """Indexed [channel, tile]: of the difference between a tile's mean over `views` and over all of them."""
    squares, freedom = blend.scatter.flatten(0, 2).permute(1, 2, 0)
    pooled = (squares.sum(1, keepdim=True) + FIRST_GUESS * PRIOR_VOXELS) / (freedom.sum(1, keepdim=True) + PRIOR_VOXELS)
    between_views = (squares + pooled * PRIOR_VOXELS) / (freedom + PRIOR_VOXELS)
    views = views.flatten().to(squares)
    return between_views * torch.where(views > 0, 1 / views - 1 / blend.all_views, UNSEEN_TILE)


def _boxes_above(blend: Blend, limit: float) -> Iterator[Box]:
    """One for each slab, around its scores above `limit`."""
    for part in slabs(blend.scores.shape[1:]):
        above = blend.scores[:, part].amax((0, 1)) > limit
        if above.any():
            yield part, span(above.any(1)), span(above.any(0))


def _peaks(blend: Blend, channels: Tensor, voxels: Tensor) -> Tensor:
    """Whether each of `channels` has, at its column of `voxels`, a margin as high as at all the neighbours."""
    steps = voxels.new_tensor(list(product((0, -1, 1), repeat=3))).T[..., None]
    last = voxels.new_tensor(blend.scores.shape[1:])[:, None, None] - 1
    z, y, x = (voxels[:, None] + steps).clamp(min=0).minimum(last)
    around = margins(blend.scores[:, z, y, x].float(), blend.model.labels).take_along_dim(channels[None, None], 0)[0]
    return around[0] >= around.amax(0)


def _risks(blend: Blend, variances: Tensor, liver: int | None, voxel_mm3: float) -> Tensor:
    """Indexed [voxels or peaks, channel, tile]: each tile's share in the expected changes, over those tolerated."""
    grid, reach = variances.unflatten(1, blend.tiling.counts), REACH * float(variances.max().sqrt())
    changes, sizes = grid.new_zeros(2, *grid.shape), grid.new_zeros(len(grid))
    is_liver = torch.arange(len(grid), device=grid.device) == (-1 if liver is None else liver)
    for box in _boxes_above(blend, -reach):
        squares = [weights[:, part].square() for weights, part in zip(blend.tiling.weights, box, strict=True)]
        margin = margins(blend.scores[:, *box].float(), blend.model.labels)
        variance = along_each(grid, [matrix.T for matrix in squares], (0, 1, 2)).clamp_(min=1e-12)
        sizes += (margin > 0).flatten(1).count_nonzero(1)
        close = (margin.square() < REACH**2 * variance).nonzero().T
        shares, variance = torch.zeros_like(margin), variance[*close]
        shares[*close] = torch.special.ndtr(-margin[*close].abs() / variance.sqrt()) / variance
        changes[0] += along_each(shares, squares, (2, 1, 0))
        corner = close.new_tensor([[part.start] for part in box])
        for some in close[:, ~is_liver[close[0]]].split(PEAKS_AT_ONCE, dim=1):
            shares[*some] *= _peaks(blend, some[0], some[1:] + corner)
        changes[1, ~is_liver] += along_each(shares[~is_liver], squares, (2, 1, 0))
    smallest = SMALLEST_TOLERANCE_MM3 / voxel_mm3
    volumes = (sizes * torch.where(is_liver, LIVER_TOLERANCE, LESION_TOLERANCE)).clamp(min=smallest)
    return (changes * grid).flatten(2) / torch.stack([volumes, torch.full_like(volumes, PEAK_TOLERANCE)])[..., None]


def _tiles_to_see(blend: Blend, liver: int | None, voxel_mm3: float) -> Tensor:
    """Those that have a say about any foreground. Only a liver that was found lets any tile go unseen."""
    notable, liver_voxels = torch.zeros_like(blend.views, dtype=torch.bool), 0
    for box in _boxes_above(blend, 0) if liver is not None else ():
        liver_voxels += int((blend.scores[liver][box] > 0).sum())
        heaviest = (blend.scores[:, *box] > 0).any(0)
        for weights, part in zip(blend.tiling.weights[::-1], box[::-1], strict=True):
            heaviest = torch.stack([(heaviest * row).amax(2) for row in weights[:, part]])  # moves that axis first
        notable |= (heaviest > NOTABLE_WEIGHT).cpu()
    return notable | (liver_voxels * voxel_mm3 < SMALLEST_LIVER_MM3)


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
        risks = _risks(blend, variances, liver, voxel_mm3)
        unsettled = risks.sum(2) > 1
        if not unsettled.any():
            return
        more = _next_counts(blend.views).clamp(max=blend.all_views)
        removed = 1 - _variances(blend, more) / variances.clamp(min=1e-12)
        gains = (risks * removed)[unsettled].sum(0).cpu().view_as(more) / (more - blend.views).clamp(min=1)
        blend.extend(torch.where(gains >= WORTHWHILE * gains.max(), more, blend.views))
