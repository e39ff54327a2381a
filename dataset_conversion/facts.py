"""What is known about LiTS and 3D-IRCADb-01, and how to recognise LiTS's false headers.

Public reports of the faults: PatrickChrist/LITS-CHALLENGE#14, JunMa11/AbdomenCT-1K#27 and MIC-DKFZ/nnUNet#2751.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnunet_ext.imaging.geometry import bounding_box, reoriented
from nnunet_ext.imaging.volume import Volume

BACKGROUND, LIVER, TUMOR = 0, 1, 2

LITS_TRAINING_CASES = range(131)
LITS_TEST_CASES = range(70)
PLACEHOLDER_CASES = range(48, 53)


@dataclass(frozen=True)
class IrcadbPatient:
    """One scan of 3D-IRCADb-01. `tumor_masks` counts its liver tumour folders."""

    in_plane_mm: float
    slice_mm: float
    slices: int
    tumor_masks: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return (512, 512, self.slices)

    @property
    def spacing(self) -> tuple[float, float, float]:
        return (self.in_plane_mm, self.in_plane_mm, self.slice_mm)


IRCADB_PATIENTS = {
    1: IrcadbPatient(0.570, 1.6, 129, 7),
    2: IrcadbPatient(0.782, 1.6, 172, 1),
    3: IrcadbPatient(0.625, 1.25, 200, 1),
    4: IrcadbPatient(0.742188, 2.0, 91, 1),
    5: IrcadbPatient(0.782, 1.6, 139, 0),
    6: IrcadbPatient(0.782, 1.6, 135, 1),
    7: IrcadbPatient(0.782, 1.6, 151, 0),
    8: IrcadbPatient(0.561, 1.6, 124, 3),
    9: IrcadbPatient(0.873047, 2.0, 111, 1),
    10: IrcadbPatient(0.736, 1.6, 122, 1),
    11: IrcadbPatient(0.720, 1.6, 132, 0),
    12: IrcadbPatient(0.679688, 1.0, 260, 1),
    13: IrcadbPatient(0.671, 1.6, 122, 1),
    14: IrcadbPatient(0.720, 1.6, 113, 0),
    15: IrcadbPatient(0.782, 1.6, 125, 1),
    16: IrcadbPatient(0.698, 1.6, 155, 1),
    17: IrcadbPatient(0.743, 1.6, 119, 2),
    18: IrcadbPatient(0.742188, 2.5, 74, 1),
    19: IrcadbPatient(0.703125, 4.0, 124, 1),
    20: IrcadbPatient(0.808594, 2.0, 225, 0),
}

# LiTS cases 28-47 are the 3D-IRCADb patients, in order.
LITS_TO_IRCADB = {27 + patient: patient for patient in IRCADB_PATIENTS}


def ircadb_scan(case: int, shape: Sequence[int]) -> IrcadbPatient | None:
    """The 3D-IRCADb scan that this LiTS training case is, if the file has that scan's full shape."""
    scan = IRCADB_PATIENTS.get(LITS_TO_IRCADB.get(case, 0))
    return scan if scan and tuple(shape) == scan.shape else None


def claims_unit_spacing(spacing: Sequence[float]) -> bool:
    """Whether a header says 1x1x1 mm."""
    return bool(np.allclose(spacing, 1, atol=1e-4))


def true_spacing(case: int, shape: Sequence[int], spacing: Sequence[float]) -> tuple[float, float, float] | None:
    """The real spacing in mm if this is the false 1x1x1 header of LiTS cases 28-47, otherwise None.

    `shape` and `spacing` are in the file's own axis order, slices last.
    """
    scan = ircadb_scan(case, shape)
    return scan.spacing if scan and claims_unit_spacing(spacing) else None


def has_placeholder_header(case: int, affine: np.ndarray) -> bool:
    """Whether a label's affine is the placeholder of LiTS cases 48-52: the identity, offset by (1, 1, 1).

    Signs are ignored, because tools differ on whether that identity is in RAS or in LPS.
    """
    placeholder = np.column_stack([np.eye(3), np.ones(3)])
    return case in PLACEHOLDER_CASES and bool(np.allclose(np.abs(affine[:3]), placeholder, atol=1e-4))


def liver_is_on_the_left(labels: Volume) -> bool:
    """Whether the header puts the liver's centre of mass left of the image's middle, as in raw LiTS cases 28-47."""
    left_to_right = reoriented(labels, np.eye(4)).array
    box = bounding_box(left_to_right)
    voxels = np.count_nonzero(left_to_right[box], axis=(1, 2))
    return bool(box[0].start + np.average(np.arange(len(voxels)), weights=voxels) < (len(left_to_right) - 1) / 2)
