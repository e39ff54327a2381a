"""A voxel array with its place in the patient."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Volume:
    """`affine` maps an index of `array` to millimetres along the patient's right, anterior and superior (RAS)."""

    array: np.ndarray
    affine: np.ndarray

    @property
    def spacing(self) -> tuple[float, ...]:
        """Millimetres between voxel centres, for each axis of the array."""
        return tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())
