"""The sliding window's result so far, from whichever views of whichever tiles have been run.

A view is one fold's network on one mirroring of a tile. Once every tile has had every view, the result is nnU-Net's.
"""

from collections.abc import Iterable, Sequence
from itertools import batched, combinations
from math import prod

import torch
from torch import Tensor
from torch.nn.functional import pad

from nnunet_ext.inference.model import Model
from nnunet_ext.inference.resampling import storage_type
from nnunet_ext.inference.scores import from_logits, margins
from nnunet_ext.inference.shelf import Shelf, box_reader
from nnunet_ext.inference.tiling import Tile, Tiling

BATCH_VOXELS = {"cpu": 1 << 17, "cuda": 1 << 22}
NEAR = 3.0


def mirrorings(axes: Sequence[int]) -> list[tuple[int, ...]]:
    """Every subset of `axes`, each followed by its opposite, so that any even number of them is balanced."""
    subsets = [subset for count in range(len(axes) + 1) for subset in combinations(axes, count)]
    pairs = ((subset, tuple(axis for axis in axes if axis not in subset)) for subset in subsets)
    return list(dict.fromkeys(subset for pair in pairs for subset in pair))


class Blend:
    """`scores` blends the tiles that have been run, each as the mean of its first `views[tile]` views.

    `scatter[tile]` sums, for each channel, the squared deviations between those views' margins where they are near
    zero, and then the degrees of freedom behind that sum.
    """

    def __init__(self, image: Tensor, model: Model, *, mirror: bool) -> None:
        self.model, patch = model, model.configuration.patch_size
        missing = [max(width - size, 0) for width, size in zip(patch, image.shape, strict=True)]
        self.unpadded = tuple(slice(n // 2, n // 2 + size) for n, size in zip(missing, image.shape, strict=True))
        if any(missing):
            image = pad(image, [side for n in missing[::-1] for side in (n // 2, n - n // 2)])
        self._read = box_reader(image)
        self.tiling = Tiling(image.shape, patch, image.device)
        self.mirrorings = mirrorings(model.mirror_axes if mirror else ())
        self.all_views = len(self.mirrorings) * len(model.networks)
        channels = model.labels.num_segmentation_heads - (not model.labels.has_regions)
        shape = (channels, *image.shape)
        self.scores = torch.zeros(shape, dtype=storage_type(shape), device=image.device)
        self.views = torch.zeros(self.tiling.counts, dtype=torch.int64)
        self.scatter = torch.zeros(*self.tiling.counts, 2, channels, device=image.device)
        self._means = Shelf()

    def _run(self, jobs: Sequence[tuple[Tile, int]]) -> list[Tensor]:
        """The scores of each tile's view. Consecutive views differ in both fold and mirroring."""
        folds, results = len(self.model.networks), {}
        for fold, network in enumerate(self.model.networks):
            own = [(tile, view) for tile, view in jobs if view % folds == fold]
            if not own:
                continue
            flips = [self.mirrorings[(view // folds + fold) % len(self.mirrorings)] for _, view in own]
            patches = [self._read(self.tiling.box(tile)).flip(axes) for (tile, _), axes in zip(own, flips, strict=True)]
            with torch.autocast("cuda", enabled=self.scores.is_cuda):
                batch = network(torch.stack(patches)[:, None].float())
            for job, axes, logits in zip(own, flips, batch, strict=True):
                results[job] = from_logits(logits, self.model.labels).flip([axis + 1 for axis in axes])
        return [results[job] for job in jobs]

    def _outputs(self, jobs: Iterable[tuple[Tile, int]]) -> Iterable[Tensor]:
        size = max(BATCH_VOXELS[self.scores.device.type] // prod(self.tiling.patch), 1)
        for batch in batched(jobs, size, strict=False):
            yield from self._run(batch)

    def extend(self, wanted: Tensor) -> None:
        """Run each tile's next views, until it has had as many as `wanted` says."""
        tiles = [tuple(tile) for tile in (wanted > self.views).nonzero().tolist()]
        # A first view that showed only background was not kept, so it is run again.
        first = {tile: int(self.views[tile]) if tile in self._means else 0 for tile in tiles}
        outputs = iter(self._outputs((tile, view) for tile in tiles for view in range(first[tile], int(wanted[tile]))))
        for tile in tiles:
            had, count = int(self.views[tile]), int(wanted[tile])
            mean = self._means.pop(tile).float() if tile in self._means else next(outputs)
            scores = self.scores[(slice(None), *self.tiling.box(tile))]
            before = mean if had else scores
            for seen in range(max(had, 1), count):
                view = next(outputs)
                if count < self.all_views:
                    self._note_scatter(tile, view, mean, seen)
                mean = mean.lerp(view, 1 / (seen + 1))
            self.views[tile] = count
            scores += self.tiling.share(tile, self.views > 0) * (mean - before)
            if count < self.all_views and (count > 1 or mean.max() > -NEAR):
                self._means.put(tile, mean.to(self.scores.dtype))

    def _note_scatter(self, tile: Tile, view: Tensor, mean: Tensor, seen: int) -> None:
        """Welford's update, by a new `view` against the `mean` of the `seen` before it."""
        new, old = (margins(scores, self.model.labels).flatten(1) for scores in (view, mean))
        near = (old.lerp(new, 1 / (seen + 1)).abs() < NEAR).float()
        self.scatter[tile] += torch.stack([((new - old).square() * near).sum(1) * seen / (seen + 1), near.sum(1)])
