"""The repairs of LiTS's headers. Each first checks that its fault is there, and none resamples."""

from dataclasses import replace

import numpy as np

from dataset_conversion import facts
from dataset_conversion.cases import Scan
from nnunet_ext.errors import UserError
from nnunet_ext.imaging.geometry import grid_difference, reoriented
from nnunet_ext.imaging.nifti import VolumeStream
from nnunet_ext.imaging.volume import Volume


def repaired(case: int, image: VolumeStream, labels: Volume) -> Scan:
    """Training case number `case` with a true header, the same for image and label."""
    repairs, warnings = [], []
    claimed = Volume(np.broadcast_to(np.uint8(0), image.shape), image.affine)
    grid, labels = _with_true_spacing(case, claimed), _with_true_spacing(case, labels)
    if grid is not claimed:
        spacing = " x ".join(f"{mm:.6g}" for mm in grid.spacing)
        repairs.append(f"spacing: the false 1 x 1 x 1 mm became {spacing} mm")
    elif case in facts.LITS_TO_IRCADB and facts.claims_unit_spacing(grid.spacing):
        warnings.append(
            "it claims 1 x 1 x 1 mm, as the false header of this LiTS case does, but its shape is not the original's, "
            "so it was left alone. Unless it was resampled from the true spacing, convert the original download."
        )

    if facts.has_placeholder_header(case, labels.affine) and not np.allclose(labels.affine, grid.affine):
        labels = Volume(labels.array, grid.affine)
        repairs.append("label header: the placeholder became the image's geometry")
    turned = reoriented(labels, grid.affine)
    if not np.array_equal(turned.affine, labels.affine):
        repairs.append("label axes: swapped or flipped to run like the image's")
    if difference := grid_difference(turned, grid):
        raise UserError(
            f"the label is not on the image's grid: it has {difference}. Labels are never resampled. Take both files "
            f"from the same download, or leave the case out with --exclude {case}."
        )

    labels = Volume(turned.array, grid.affine)
    if not labels.array.max():
        warnings.append("its label is empty, though every LiTS case has a liver.")
    elif facts.ircadb_scan(case, image.shape) and facts.liver_is_on_the_left(labels):
        labels = _mirrored(labels)
        repairs.append("mirroring: the header put the liver on the patient's left, so left and right were swapped")
    return Scan(replace(image, affine=labels.affine), labels, repairs, warnings)


def _with_true_spacing(case: int, volume: Volume) -> Volume:
    spacing = facts.true_spacing(case, volume.array.shape, volume.spacing)
    return volume if spacing is None else Volume(volume.array, volume.affine @ np.diag([*spacing, 1]))


def _mirrored(volume: Volume) -> Volume:
    """The same array in the same box, with its left-right axis running the other way."""
    axis = int(np.abs(volume.affine[0, :3] / volume.spacing).argmax())
    flip = np.eye(4)
    flip[axis, axis], flip[axis, 3] = -1, volume.array.shape[axis] - 1
    return Volume(volume.array, volume.affine @ flip)
