"""Lesions: connected components of a tumour mask, and RMCNet's size classes."""

import cc3d
import numpy as np

CONNECTIVITIES = (6, 18, 26)
MIN_LESION_VOXELS = 3
SIZE_CLASSES = ("small", "medium", "large")
SMALL_BELOW_MM3 = 244.52
MEDIUM_UP_TO_MM3 = 1895.6548
_CHUNK = 1 << 20


def label_lesions(mask: np.ndarray, connectivity: int = 26) -> tuple[np.ndarray, np.ndarray]:
    """Number a boolean mask's lesions from 1. Returns that map and each lesion's voxel count: lesion n at [n - 1]."""
    numbers, count = cc3d.connected_components(mask, connectivity=connectivity, return_N=True)  # type: ignore[call-overload]
    voxels = np.zeros(count + 1, np.int64)
    flat = numbers.ravel("K")
    for start in range(0, flat.size, _CHUNK):  # In chunks, since indexing widens every number to 8 bytes.
        chunk = flat[start : start + _CHUNK]
        np.add.at(voxels, chunk[chunk != 0], 1)
    return numbers, voxels[1:]


def size_class(volume_mm3: float) -> str:
    """RMCNet's class of a lesion. The limits are the tertiles of LiTS's lesions."""
    return SIZE_CLASSES[int(volume_mm3 >= SMALL_BELOW_MM3) + int(volume_mm3 > MEDIUM_UP_TO_MM3)]
