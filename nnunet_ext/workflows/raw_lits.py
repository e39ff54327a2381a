"""Scoring raw LiTS files, whose headers are false in cases 28-52. No file is changed, and each repair is reported."""

import numpy as np

from dataset_conversion import facts
from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.cases import Case, identity, image_files, matched
from nnunet_ext.evaluation.scoring import Pair
from nnunet_ext.imaging.geometry import grid_difference, reoriented
from nnunet_ext.imaging.io import read_geometry
from nnunet_ext.imaging.volume import Volume

_TRUE_SPACING = "The header's 1x1x1 mm is false in raw LiTS, so the scan's true spacing was used"
_SCAN_GEOMETRY = "The label's header is a placeholder in raw LiTS, so the scan's geometry was used"


def repair_headers(case: Case, pair: Pair) -> Pair:
    """The pair with true geometry, if it is a LiTS case with a known fault; otherwise as it is."""
    match identity(case.name):
        case ("lits", number):
            return _with_scan_geometry(case, number, _with_true_spacing(number, pair))
    return pair


def _with_true_spacing(number: int, pair: Pair) -> Pair:
    reference, other = pair.reference, pair.other
    spacing, others_spacing = (facts.true_spacing(number, one.array.shape, one.spacing) for one in (reference, other))
    if spacing:
        turned = reoriented(other, reference.affine)
        if not grid_difference(turned, reference):
            affine = reference.affine @ np.diag([*spacing, 1])
            if _liver_is_on_the_left(reference):
                affine[0] *= -1
            return Pair(Volume(reference.array, affine), Volume(turned.array, affine), _TRUE_SPACING)
    # One is raw and the other was converted, which changes the header and leaves the voxels where they are.
    for false, trusted in ((spacing, other), (others_spacing, reference)):
        if false and reference.array.shape == other.array.shape and np.allclose(trusted.spacing, false, rtol=1e-2):
            return Pair(Volume(reference.array, trusted.affine), Volume(other.array, trusted.affine), _TRUE_SPACING)
    return pair


def _liver_is_on_the_left(labels: Volume) -> bool:
    """Raw LiTS mirrors these cases. That changes no metric, but would turn their overlays around."""
    liver = np.argwhere(labels.array[::4, ::4, ::4]) * 4
    return bool(len(liver) and labels.affine[0, :3] @ (liver.mean(axis=0) - np.divide(labels.array.shape, 2)) < 0)


def _with_scan_geometry(case: Case, number: int, pair: Pair) -> Pair:
    volumes = pair.reference, pair.other
    false = [facts.has_placeholder_header(number, volume.affine) for volume in volumes]
    if not any(false):
        return pair
    shape = volumes[false.index(True)].array.shape
    geometries = [(one.array.shape, one.affine) for one, is_false in zip(volumes, false, strict=True) if not is_false]
    beside = {name: path for name, path in image_files(case.reference.parent).items() if name.startswith("volume")}
    if scan := case.image or matched([case.name], beside).get(case.name):
        geometries.insert(0, read_geometry(scan))
    affine = next((affine for size, affine in geometries if size == shape), None)
    if affine is None:
        raise UserError(
            "Its labels have the placeholder header of raw LiTS cases 48-52, so their spacing is unknown. Give the "
            "scans with --images, or use the labels from `nnunet-ext convert lits`."
        )
    reference, other = (
        Volume(one.array, affine) if is_false else one for one, is_false in zip(volumes, false, strict=True)
    )
    return Pair(reference, other, _SCAN_GEOMETRY)
