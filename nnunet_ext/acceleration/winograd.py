"""3³ convolution with a fifth of the multiplications, by Winograd's minimal filtering (Lavin and Gray, 2016).

Depth and height are cut into tiles. A tile and the kernel are each taken as a polynomial and evaluated at a few points,
where their convolution is a product. The width stays a direct convolution, so all of it is long matrix products.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity
WINDOW = len(POINTS) + 1
KERNEL = 3
TILE = WINDOW - KERNEL + 1
CHANNELS_PER_TILE = 32
FEWEST_KERNELS = 512
FEWEST_VOXELS = 768

Block = tuple[int, range, range]


def _powers(count: int) -> np.ndarray:
    """Evaluates a polynomial of `count` coefficients at each point."""
    return np.vstack([np.vander(POINTS, count, increasing=True), np.eye(count)[-1]])


# By the number of values that each takes: a tile with its margin, a bare tile, or a kernel.
TO_POINTS = {WINDOW: np.linalg.inv(_powers(WINDOW)).T, TILE: _powers(TILE), KERNEL: _powers(KERNEL)}


@cache
def _tiled(extent: int, size: int, part: range) -> tuple[np.ndarray, slice]:
    """`TO_POINTS[extent]` for all the tiles of `part`, indexed [(point, tile), voxel], and the voxels that it reads."""
    tiles = range(0, len(part), TILE)
    matrix = np.zeros((WINDOW, len(tiles), tiles[-1] + extent))
    for tile, start in enumerate(tiles):
        matrix[:, tile, start : start + extent] = TO_POINTS[extent]
    first = part.start - (extent - TILE) // 2
    start, stop = max(first, 0), min(first + matrix.shape[2], size)
    return matrix.reshape(WINDOW * len(tiles), -1)[:, start - first : stop - first].copy(), slice(start, stop)


def _transformed(values: Tensor, first: Tensor, second: Tensor, out: Tensor | None = None) -> Tensor:
    """The matrices applied to the two leading axes of `values`, whose other axes come back as one."""
    rows = torch.bmm(first.expand(values.shape[1], -1, -1), values.flatten(2).transpose(0, 1))
    return torch.bmm(second.expand(len(first), -1, -1), rows.transpose(0, 1), out=out)


def _blocks(x: Tensor, weight: Tensor) -> Iterator[Block]:
    """Parts of channels-last `x`, one tile deep. Taller ones read the kernels less often, but leave the cache."""
    (batch, depth, height), tall = x.shape[:3], TILE * max(min(weight.shape[:2]) // CHANNELS_PER_TILE, 2)
    for sample, z, y in product(range(batch), range(0, depth, TILE), range(0, height, tall)):
        yield sample, range(z, min(z + TILE, depth)), range(y, min(y + tall, height))


def _on_block(extent: int, x: Tensor, block: Block) -> tuple[Tensor, Tensor, Tensor]:
    """The voxels of `x` that a block's tiles of `extent` cover, and their matrices along depth and height."""
    (first, z), (second, y) = (_tiled(extent, x.shape[axis], part) for axis, part in enumerate(block[1:], 1))
    return x[block[0], z, y], x.new_tensor(first), x.new_tensor(second)


def _at_points(extent: int, x: Tensor, block: Block) -> list[Tensor]:
    """Each voxel's left neighbour, itself and its right one, indexed [point, voxel, channel]. A zero ends each row."""
    (voxels, first, second), (width, channels) = _on_block(extent, x, block), x.shape[3:]
    rows = x.new_empty(*voxels.shape[:2], width + 1, channels)
    rows[:, :, :-1], rows[:, :, -1] = voxels, 0
    values = x.new_empty(WINDOW * len(second) * (width + 1) + 2, channels)
    values[:: len(values) - 1] = 0
    _transformed(rows, first, second, out=values[1:-1].view(WINDOW, len(second), -1))
    return [values[shift : len(values) - 2 + shift].view(WINDOW**2, -1, channels) for shift in range(3)]


def _convolved(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    x, outputs, transform = x.movedim(1, -1), len(weight), x.new_tensor(TO_POINTS[KERNEL])
    taps = _transformed(weight.permute(2, 3, 4, 1, 0), transform, transform).view(WINDOW**2, 3, -1, outputs)
    result = x.new_empty(*x.shape[:-1], outputs)
    for block in _blocks(x, weight):
        left, middle, right = _at_points(WINDOW, x, block)
        sums = torch.bmm(left, taps[:, 0]).baddbmm_(middle, taps[:, 1]).baddbmm_(right, taps[:, 2])
        if bias is not None:
            sums[POINTS.index(1) * (WINDOW + 1)] += bias  # every power of 1 is 1, so it reaches each voxel once
        target, first, second = _on_block(TILE, result, block)
        values = _transformed(sums.view(WINDOW, len(second), -1), first.T, second.T)
        target.copy_(values.unflatten(2, (-1, outputs))[:, :, :-1])
    return result.movedim(-1, 1)


def _weight_gradient(x: Tensor, weight: Tensor, gradient: Tensor) -> Tensor:
    x, gradient, transform = x.movedim(1, -1), gradient.movedim(1, -1), x.new_tensor(TO_POINTS[KERNEL].T)
    taps = x.new_zeros(3, WINDOW**2, *weight.shape[:2])
    for block in _blocks(x, weight):
        changes = _at_points(TILE, gradient, block)[1].mT
        for tap, rows in zip(taps, _at_points(WINDOW, x, block), strict=True):
            tap.baddbmm_(changes, rows)
    kernels = _transformed(taps.movedim(0, 1).unflatten(0, (WINDOW, WINDOW)), transform, transform)
    return kernels.view(3, 3, 3, *weight.shape[:2]).permute(3, 4, 0, 1, 2)


def repays(x: Tensor, weight: Tensor) -> bool:
    """Whether there are enough channels and voxels to make up for the transforms."""
    depth, height, width = x.shape[2:]
    many = weight.shape[0] * weight.shape[1] >= FEWEST_KERNELS and len(x) * depth * height * width >= FEWEST_VOXELS
    return many and min(depth, height) > TILE // 2


class WinogradConv3d(torch.autograd.Function):
    """`conv3d(x, weight, bias, padding=1)`, with a channels-last result."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolved(x, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        to_x, to_weight, to_bias = ctx.needs_input_grad
        return (
            _convolved(gradient, weight.transpose(0, 1).flip(2, 3, 4), None) if to_x else None,
            _weight_gradient(x, weight, gradient) if to_weight else None,
            gradient.sum((0, 2, 3, 4)) if to_bias else None,
        )
