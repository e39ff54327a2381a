"""Changing a volume's orientation without resampling it, and finding its content."""

import itertools

import numpy as np

from nnunet_ext.imaging.volume import Volume

Box = tuple[slice, ...]

# Headers round their spacing and origin. Below half a voxel, each voxel still has the same nearest partner.
_GRID_TOLERANCE_VOXELS = 0.4


def reoriented(volume: Volume, affine: np.ndarray) -> Volume:
    """A view of `volume` whose axes are swapped and flipped to run most nearly like those of `affine`."""
    target = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    cosines = target.T @ (volume.affine[:3, :3] / volume.spacing)
    order = max(itertools.permutations(range(3)), key=lambda axes: np.abs(cosines[range(3), axes]).sum())
    array = volume.array.transpose(order)
    turned = volume.affine[:, [*order, 3]]
    for axis in np.flatnonzero(cosines[range(3), order] < 0).tolist():
        array = np.flip(array, axis)
        turned[:, 3] += turned[:, axis] * (array.shape[axis] - 1)
        turned[:, axis] *= -1
    return Volume(array, turned)


def grid_difference(volume: Volume, reference: Volume) -> str | None:
    """In words, how the grid of `volume` differs from the reference's in the same orientation; None if it does not."""
    shape = reference.array.shape
    if volume.array.shape != shape:
        return f"{_product(volume.array.shape)} voxels against {_product(shape)}"
    shift = np.linalg.inv(reference.affine) @ volume.affine - np.eye(4)
    corners = np.array(list(itertools.product(*[(0, size) for size in shape], [1])))
    if np.abs(corners @ shift.T).max() <= _GRID_TOLERANCE_VOXELS:
        return None
    if not np.allclose(volume.spacing, reference.spacing, rtol=1e-3):
        return f"a spacing of {_product(volume.spacing)} mm against {_product(reference.spacing)} mm"
    if np.abs(shift[:3, :3]).max() > 1e-3:
        return "axes that are rotated against the reference's"
    return f"an origin {np.linalg.norm(volume.affine[:3, 3] - reference.affine[:3, 3]):.3g} mm from the reference's"


def memory_order(array: np.ndarray) -> tuple[int, ...]:
    """The axes from the slowest in memory to the fastest."""
    return tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))


def bounding_box(*arrays: np.ndarray) -> Box:
    """The smallest box around all that is not 0 in unsigned 3D arrays of one shape; one voxel if there is nothing."""
    occupied = np.array([extent for array in arrays if (extent := _extent(array))])
    if not len(occupied):
        return (slice(0, 1),) * 3
    return tuple(slice(int(occupied[:, axis, 0].min()), int(occupied[:, axis, 1].max()) + 1) for axis in range(3))


def _extent(array: np.ndarray) -> list[tuple[int, int]]:
    """The first and last occupied index on each axis. NumPy vectorises only a forward pass, so flips are undone."""
    flipped = tuple(axis for axis in range(3) if array.strides[axis] < 0)
    order = memory_order(array)
    slices = np.flip(array, flipped).transpose(order)
    filled = np.flatnonzero(slices.max(axis=(1, 2)))
    if not len(filled):
        return []
    shadow = slices[filled[0] : filled[-1] + 1].max(axis=0)
    found = dict(zip(order, (filled, np.flatnonzero(shadow.any(1)), np.flatnonzero(shadow.any(0))), strict=True))
    for axis in flipped:
        found[axis] = array.shape[axis] - 1 - found[axis][::-1]
    return [(int(found[axis][0]), int(found[axis][-1])) for axis in range(3)]


def _product(values: tuple[float, ...]) -> str:
    return "x".join(f"{value:.5g}" for value in values)
