"""Distances between two surfaces: computed once, with each surface metric a cheap summary of them.

A k-d tree costs time per surface voxel, and a distance transform per voxel of the box. Both are exact. The tree is far
ahead on organ-like masks and far behind on speckle, so each direction takes whichever is cheaper.
"""

from dataclasses import dataclass

import edt
import numpy as np
from pykdtree.kdtree import KDTree

from nnunet_ext.evaluation.masks import Mask
from nnunet_ext.imaging.geometry import bounding_box

# What the tree spends on a point, in voxels of a transform. A far point has many almost equally near candidates.
_NEAR_POINT_COST = 30
_FAR_POINT_COST = 200
_NEAR_VOXELS = 12
# Below this cost either way is instant, and the tree's double precision is preferred.
_SMALL_COST = 1 << 20
_CHUNK = 1 << 20
_TRANSFORM_THREADS = 4


@dataclass(frozen=True)
class SurfaceDistances:
    """For each surface voxel of one mask, the mm to the other's surface; both directions, each sorted."""

    directions: tuple[np.ndarray, np.ndarray]

    @classmethod
    def between(cls, first: Mask, second: Mask, spacing: tuple[float, ...]) -> SurfaceDistances:
        """Neither mask may be empty."""
        one, other = first.surface(), second.surface()
        if one.count() > other.count():  # The short result is then the one held while the other is computed.
            one, other = other, one
        directions = _directed(one, other, spacing), _directed(other, one, spacing)
        for distances in directions:
            distances.sort()
        return cls(directions)

    @property
    def count(self) -> int:
        return sum(map(len, self.directions))

    def largest(self) -> float:
        return max(float(distances[-1]) for distances in self.directions)

    def pooled_percentile(self, percent: float) -> float:
        """A percentile of both directions together. Only their upper ends are merged."""
        rank = (self.count - 1) * percent / 100
        above = self.count - int(rank)
        top = np.sort(np.concatenate([distances[-above:] for distances in self.directions]))[-above:]
        return _at_rank(top, rank % 1)

    def larger_percentile(self, percent: float) -> float:
        """The larger of the two directions' own percentiles."""
        return max(_at_rank(distances, (len(distances) - 1) * percent / 100) for distances in self.directions)

    def power_mean(self, power: int) -> float:
        """The mean of both directions together (1), or their root mean square (2)."""
        total = sum(
            float((distances[start : start + _CHUNK].astype(float) ** power).sum())
            for distances in self.directions
            for start in range(0, len(distances), _CHUNK)
        )
        return float((total / self.count) ** (1 / power))

    def share_within(self, tolerance_mm: float) -> float:
        """Headers hold spacings in single precision, so a distance that is over by only its rounding is within."""
        limit = np.float32(tolerance_mm * (1 + 1e-5))
        return sum(int(distances.searchsorted(limit, "right")) for distances in self.directions) / self.count


def _at_rank(ascending: np.ndarray, rank: float) -> float:
    pair = ascending[int(rank) : int(rank) + 2]
    return float(np.interp(rank % 1, range(len(pair)), pair))


def _directed(source: Mask, target: Mask, spacing: tuple[float, ...]) -> np.ndarray:
    distances = _by_tree(source, target, spacing, budget=max(source.size, _SMALL_COST))
    if distances is None:
        distances = _nearby(source, target, spacing)
    return _by_transform(source, target, spacing) if distances is None else distances


def _by_tree(source: Mask, target: Mask, spacing: tuple[float, ...], budget: int) -> np.ndarray | None:
    """None as soon as the cost proves to be over the budget."""
    apart = source - target
    if (apart.count() + target.count()) * _NEAR_POINT_COST > budget:
        return None
    tree, points = KDTree(target.points(spacing), leafsize=32), apart.points(spacing)
    distances = tree.query(points, distance_upper_bound=_NEAR_VOXELS * max(spacing))[0]
    far = np.flatnonzero(np.isinf(distances))
    if len(far) * _FAR_POINT_COST > budget:
        return None
    distances[far] = tree.query(points[far])[0]
    return np.concatenate([np.zeros(source.count() - len(distances)), distances])


def _nearby(source: Mask, target: Mask, spacing: tuple[float, ...]) -> np.ndarray | None:
    """The transform of only the source's surroundings, which suffices when the target is dense; otherwise None."""
    reach = _NEAR_VOXELS * max(spacing)
    margins = np.ceil(reach / np.multiply(spacing, (1, 1, 8))).astype(int)
    box = zip(bounding_box(source.bits), margins, strict=True)
    window = tuple(slice(max(part.start - margin, 0), part.stop + margin) for part, margin in box)
    near_source, near_target = Mask(source.bits[window]), Mask(target.bits[window])
    if near_source.size > source.size / 3 or not near_target.count():
        return None
    distances = _by_transform(near_source, near_target, spacing)
    return distances if distances.max() <= reach else None


def _by_transform(source: Mask, target: Mask, spacing: tuple[float, ...]) -> np.ndarray:
    """The distances are gathered at the front of the transform's own array, since they can be almost as many."""
    squares = edt.edtsq((~target).unpacked(), anisotropy=spacing, black_border=False, parallel=_TRANSFORM_THREADS)
    distances, count = squares.reshape(-1), 0
    for plane, bits in zip(squares, source.bits, strict=True):
        found = np.sqrt(plane[Mask(bits).unpacked()])
        distances[count : count + len(found)] = found
        count += len(found)
    return distances[:count].copy() if count < len(distances) / 4 else distances[:count]
