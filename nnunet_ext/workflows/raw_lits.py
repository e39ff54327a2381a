"""Scoring and predicting raw LiTS files, whose headers are false in cases 28-52. Each repair is reported."""

import numpy as np

from dataset_conversion import facts
from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.cases import Case, identity, image_files, matched
from nnunet_ext.evaluation.scoring import Pair
from nnunet_ext.imaging.geometry import grid_difference, reoriented
from nnunet_ext.imaging.io import read_geometry
from nnunet_ext.imaging.volume import Volume

_TRUE_SPACING = "The header's 1x1x1 mm is false in raw LiTS, so the scan's true spacing was used"
_DOUBTFUL_SPACING = (
    "The header's 1x1x1 mm is false in raw LiTS cases 28-47. These files do not have the raw shape, so it was used as "
    "it is, and is right only if they were resampled from the true spacing or are other scans"
)
_SCAN_GEOMETRY = "The label's header is a placeholder in raw LiTS, so the scan's geometry was used"
_PREDICTED_AS_TRUE = (
    "The header's 1x1x1 mm is false in raw LiTS cases 28-47, so the scan was predicted and measured with its true "
    "geometry. The mask has the scan's own header, so that the two overlay."
)
_ROUNDING_MM = 5e-3


def repair_headers(case: Case, pair: Pair) -> Pair:
    """The pair with true geometry, if it is a LiTS case with a known fault; otherwise as it is."""
    match identity(case.name):
        case ("lits", number):
            return _with_scan_geometry(case, number, _with_true_spacing(number, pair))
    return pair


def true_scan(name: str, scan: Volume) -> tuple[Volume, list[str]]:
    """A scan to predict, with its true geometry if it is a raw LiTS case with a false header, and what to say of it."""
    match identity(name):
        case ("lits", number) if spacing := facts.true_spacing(number, scan.array.shape, scan.spacing):
            affine = scan.affine @ np.diag([*spacing, 1])
            if not name.lower().startswith("liver"):  # the Decathlon's copies are not mirrored
                affine[0] *= -1
            return Volume(scan.array, affine), [_PREDICTED_AS_TRUE]
        case ("lits", number) if number in facts.LITS_TO_IRCADB and facts.claims_unit_spacing(scan.spacing):
            return scan, [f"{_DOUBTFUL_SPACING}."]
    return scan, []


def _with_true_spacing(number: int, pair: Pair) -> Pair:
    reference, other = pair.reference, pair.other
    if spacing := facts.true_spacing(number, reference.array.shape, reference.spacing):
        affine = reference.affine @ np.diag([*spacing, 1])
        if reference.array.any() and facts.liver_is_on_the_left(reference):
            affine[0] *= -1
        raw, converted = reoriented(other, reference.affine), reoriented(other, affine)
        if not grid_difference(raw, reference):
            return Pair(Volume(reference.array, affine), Volume(raw.array, affine), _TRUE_SPACING)
        if np.allclose(converted.affine[:3, :3], affine[:3, :3], atol=_ROUNDING_MM):
            return Pair(Volume(reference.array, affine), Volume(converted.array, affine), _TRUE_SPACING)
    elif spacing := facts.true_spacing(number, other.array.shape, other.spacing):
        # Converting the reference changed its spacing and perhaps its left and right, and moved no voxel.
        if np.allclose((other.affine[:3, :3] * spacing)[1:], reference.affine[1:3, :3], atol=_ROUNDING_MM):
            return Pair(reference, Volume(other.array, reference.affine), _TRUE_SPACING)
    elif number in facts.LITS_TO_IRCADB and facts.claims_unit_spacing(reference.spacing):
        return Pair(reference, other, _DOUBTFUL_SPACING)
    return pair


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
