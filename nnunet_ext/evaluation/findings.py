"""What one mask shows, with no reference: volumes, tumour burden and each lesion's size."""

from collections.abc import Mapping
from dataclasses import dataclass

import cc3d
import numpy as np

from nnunet_ext.evaluation.labels import LIVER, TUMOR, is_one_of
from nnunet_ext.evaluation.lesions import label_lesions
from nnunet_ext.imaging.geometry import bounding_box, reoriented
from nnunet_ext.imaging.volume import Volume


@dataclass(frozen=True)
class Finding:
    """One 26-connected lesion. Its centre is in millimetres to the patient's right, front and head."""

    volume_ml: float
    diameter_mm: float
    centre_mm: tuple[float, ...]


@dataclass(frozen=True)
class Findings:
    """The liver includes its tumours, and the burden is their share of it. What a model cannot tell is None."""

    liver_ml: float | None
    tumor_ml: float | None
    tumor_burden: float | None
    lesions: list[Finding]


def longest_diameter(plane: np.ndarray, spacing: tuple[float, ...]) -> float:
    """The greatest distance between the middles of two pixel edges, so a row of n pixels is n pixels long."""
    rows = np.flatnonzero(plane.any(1))
    first, last = plane[rows].argmax(1), plane.shape[1] - 1 - plane[rows, ::-1].argmax(1)
    ends = np.concatenate([rows * spacing[0] + 1j * columns * spacing[1] for columns in (first, last)])
    edges = (ends[:, None] + np.array([spacing[0], -spacing[0], 1j * spacing[1], -1j * spacing[1]]) / 2).ravel()
    return float(np.abs(edges[:, None] - edges).max(initial=0))


def measure(mask: Volume, structures: Mapping[str, frozenset[int]]) -> Findings:
    """`structures` gives the label values of `liver` and of `tumor`, where the model has them. Largest lesion first."""
    upright = reoriented(mask, np.eye(4))
    box, spacing = bounding_box(upright.array), upright.spacing
    labels, voxel_ml = np.asfortranarray(upright.array[box]), float(np.prod(spacing)) / 1000
    masks = {name: is_one_of(labels, values) for name, values in structures.items()}
    liver, tumor = (np.count_nonzero(masks[name]) * voxel_ml if name in masks else None for name in (LIVER, TUMOR))
    lesions = []
    if tumor:
        numbers, sizes = label_lesions(masks[TUMOR])
        places = cc3d.statistics(numbers)
        for number, size in enumerate(sizes.tolist(), start=1):
            lesion = numbers[places["bounding_boxes"][number]] == number
            diameter = max(longest_diameter(plane, spacing) for plane in np.moveaxis(lesion, 2, 0))
            centre = upright.affine @ [*(places["centroids"][number] + [part.start for part in box]), 1]
            lesions.append(Finding(size * voxel_ml, diameter, tuple(centre[:3].round(1).tolist())))
    burden = tumor / liver if liver and tumor is not None else None
    return Findings(liver, tumor, burden, sorted(lesions, key=lambda lesion: -lesion.volume_ml))
