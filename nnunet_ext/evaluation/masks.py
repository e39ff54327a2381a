"""Masks at one bit per voxel, so that set operations, counts and surfaces take an eighth of the time and memory."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from nnunet_ext.imaging.geometry import bounding_box

_SLAB_VOXELS = 1 << 20


@dataclass(frozen=True)
class Mask:
    """Bit b of `bits[i, j, k]` is the voxel [i, j, 8k + b]."""

    bits: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, values: Collection[int]) -> Mask:
        """The voxels of a 3D array that hold one of `values`."""
        depth, height, width = labels.shape
        bits = np.zeros((depth, height, -(-width // 8)), np.uint8)
        step = max(1, _SLAB_VOXELS // (height * width))
        for start in range(0, depth if values else 0, step):
            slab = np.ascontiguousarray(labels[start : start + step])
            for value in values:
                bits[start : start + step] |= np.packbits(slab == value, axis=2, bitorder="little")
        return cls(bits)

    def __and__(self, other: Mask) -> Mask:
        return Mask(self.bits & other.bits)

    def __sub__(self, other: Mask) -> Mask:
        return Mask(self.bits & ~other.bits)

    def __invert__(self) -> Mask:
        return Mask(~self.bits)

    @property
    def size(self) -> int:
        """Voxels in the box, set or not."""
        return self.bits.size * 8

    def count(self) -> int:
        """Voxels that are set."""
        flat = self.bits.ravel()
        whole = flat.size // 8 * 8
        return int(np.bitwise_count(flat[:whole].view(np.uint64)).sum() + np.bitwise_count(flat[whole:]).sum())

    def unpacked(self) -> np.ndarray:
        """The boolean array, whose last axis is padded to a multiple of 8."""
        return np.unpackbits(self.bits, axis=-1, bitorder="little").view(np.bool_)

    def flat_indices(self) -> np.ndarray:
        """Where the set voxels lie in `unpacked().ravel()`, ascending."""
        filled = np.flatnonzero(self.bits != 0)
        within = np.flatnonzero(Mask(self.bits.ravel()[filled]).unpacked())
        return filled[within >> 3] * 8 + (within & 7)

    def points(self, spacing: tuple[float, ...]) -> np.ndarray:
        """The set voxels' centres in mm, one row each."""
        depth, height, width = self.bits.shape
        indices = np.unravel_index(self.flat_indices(), (depth, height, width * 8))
        points = np.empty((len(indices[0]), 3))
        for axis in range(3):
            points[:, axis] = indices[axis] * spacing[axis]
        return points

    def surface(self) -> Mask:
        """The set voxels with a 6-neighbour that is not set. Beyond the box nothing is set."""
        padded = np.pad(self.bits, 1)
        inner = (self.bits << 1) | (padded[1:-1, 1:-1, :-2] >> 7)
        inner &= (self.bits >> 1) | (padded[1:-1, 1:-1, 2:] << 7)
        for neighbour in (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]):
            inner &= neighbour[..., 1:-1]
        return self - Mask(inner)


def cropped(first: Mask, second: Mask) -> tuple[Mask, Mask]:
    """Both masks, cut to the box that holds them."""
    box = bounding_box(first.bits, second.bits)
    return Mask(np.ascontiguousarray(first.bits[box])), Mask(np.ascontiguousarray(second.bits[box]))
