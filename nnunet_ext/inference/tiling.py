"""nnU-Net's tiles and the Gaussian weights that blend them. Both are products over the three axes."""

from collections.abc import Sequence

import torch
from nnunetv2.inference.sliding_window_prediction import compute_steps_for_sliding_window
from torch import Tensor

from nnunet_ext.imaging.geometry import Box

Tile = tuple[int, ...]

STEP = 0.5
SIGMA = 1 / 8


class Tiling:
    """A tile is an index into `counts`. `weights[axis][i, x]` is the share of the i-th tiles at position x."""

    def __init__(self, shape: Sequence[int], patch: Sequence[int], device: torch.device) -> None:
        self.patch = patch
        self.starts = compute_steps_for_sliding_window(shape, patch, STEP)
        self.counts = tuple(map(len, self.starts))
        self.weights = []
        for size, width, starts in zip(shape, patch, self.starts, strict=True):
            offsets = torch.arange(size, device=device) - torch.tensor(starts, device=device)[:, None]
            bell = torch.exp(-0.5 * ((offsets - width // 2) / (SIGMA * width)) ** 2)
            bell *= (offsets >= 0) & (offsets < width)
            self.weights.append(bell / bell.sum(0))

    def box(self, tile: Tile) -> Box:
        """Where a tile lies."""
        starts = (axis[index] for axis, index in zip(self.starts, tile, strict=True))
        return tuple(slice(start, start + width) for start, width in zip(starts, self.patch, strict=True))

    def fewest_that_cover(self) -> Tensor:
        """A mask of tiles that between them hold every voxel: about one in eight."""
        chosen = []
        for starts, width in zip(self.starts, self.patch, strict=True):
            kept = [0]
            for index in range(1, len(starts)):
                if index == len(starts) - 1 or starts[index + 1] > starts[kept[-1]] + width:
                    kept.append(index)
            chosen.append(torch.isin(torch.arange(len(starts)), torch.tensor(kept)))
        return chosen[0][:, None, None] & chosen[1][:, None] & chosen[2]

    def share(self, tile: Tile, among: Tensor) -> Tensor:
        """A tile's weight at each of its voxels, when only the tiles in the mask `among` are blended."""
        z, y, x = (weights[:, part] for weights, part in zip(self.weights, self.box(tile), strict=True))
        total = torch.einsum("ijk,iz,jy->zyk", among.to(z), z, y) @ x
        return (z[tile[0], :, None] * y[tile[1]])[..., None] * x[tile[2]] / total
