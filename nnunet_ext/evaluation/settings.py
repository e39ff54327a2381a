"""The choices that change a metric's value."""

import math
from dataclasses import dataclass

from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.lesions import CONNECTIVITIES, MIN_LESION_VOXELS


@dataclass(frozen=True, kw_only=True)
class MetricSettings:
    """`tolerance_mm` is NSD's. Reference lesions under `min_lesion_voxels` are left out of the lesion metrics."""

    tolerance_mm: float = 2.0
    connectivity: int = 26
    min_lesion_voxels: int = MIN_LESION_VOXELS

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance_mm < math.inf:
            raise UserError(f"--tolerance is {self.tolerance_mm}. Give a distance of 0 mm or more.")
        if self.connectivity not in CONNECTIVITIES:
            raise UserError(f"--connectivity is {self.connectivity}. Choose 6, 18 or 26.")
        if self.min_lesion_voxels < 1:
            raise UserError(f"--min-lesion-voxels is {self.min_lesion_voxels}. Give 1 to keep every lesion, or more.")


DEFAULT_SETTINGS = MetricSettings()
