"""One DICOM series, one slice per file, as a volume. Only geometry and pixels are read: no tag about the patient."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from io import BytesIO

import numpy as np
import pydicom
from pydicom.errors import BytesLengthException, InvalidDicomError

from nnunet_ext.errors import UserError
from nnunet_ext.imaging.volume import Volume

# A slice may lie this fraction of the slice spacing from its place on a regular grid: positions are rounded decimals.
_POSITION_TOLERANCE = 0.1
UNREADABLE = (
    *(InvalidDicomError, BytesLengthException, struct.error),
    *(AttributeError, EOFError, OSError, RuntimeError, TypeError, ValueError),
)


@dataclass(frozen=True)
class _Slice:
    name: str
    pixels: np.ndarray  # [row, column]
    position: np.ndarray  # Of the first pixel, in LPS millimetres.
    steps: np.ndarray  # From one column to the next and from one row to the next, in LPS millimetres.


def read_series(files: Iterable[tuple[str, bytes]], series: str) -> Volume:
    """Stack files, given as (name, content) in any order, by their position in the patient.

    The array is indexed [column, row, slice] and holds rescaled values (HU), as int16 where they fit. A missing or
    repeated slice, or a tilted gantry, is refused with a message that names `series`.
    """
    slices = [_read_slice(name, content) for name, content in files]
    if len(slices) < 2:
        raise UserError(f"{series} has {len(slices)} slice(s), too few for a volume. Copy the whole series.")
    first = slices[0]
    for other in slices:
        if other.pixels.shape != first.pixels.shape or not np.allclose(other.steps, first.steps, atol=1e-3):
            raise UserError(
                f"{series} mixes slices of different size, spacing or orientation ({first.name} and {other.name}). "
                "Keep one series in each folder."
            )
    normal = np.cross(*first.steps)
    normal /= np.linalg.norm(normal)
    slices.sort(key=lambda piece: piece.position @ normal)
    affine = np.eye(4)
    affine[:3] = np.column_stack([*first.steps, normal * _slice_spacing(slices, normal, series), slices[0].position])
    affine[:2] *= -1  # LPS to RAS.
    return Volume(np.stack([piece.pixels for piece in slices]).T, affine)


def _read_slice(name: str, content: bytes) -> _Slice:
    try:
        dataset = pydicom.dcmread(BytesIO(content))
        row_mm, column_mm = map(float, dataset.PixelSpacing)
        steps = np.array(dataset.ImageOrientationPatient, float).reshape(2, 3) * [[column_mm], [row_mm]]
        position = np.array(dataset.ImagePositionPatient, float).reshape(3)
        scaling = float(dataset.get("RescaleSlope") or 1), float(dataset.get("RescaleIntercept") or 0)
        pixels = dataset.pixel_array
    except UNREADABLE as error:
        cause = "it has no DICOM header" if isinstance(error, InvalidDicomError) else str(error).partition("\n")[0]
        raise UserError(f"{name} cannot be read as a DICOM slice ({cause}). Copy or download it again.") from error
    if pixels.ndim != 2 or not np.cross(*steps).any():
        raise UserError(f"{name} is not one grey slice with a spacing and an orientation. Export the series again.")
    return _Slice(name, _rescaled(pixels, *scaling), position, steps)


def _rescaled(pixels: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    if (slope, intercept) == (1, 0) and np.can_cast(pixels.dtype, np.int16):
        return pixels
    values = pixels * np.float32(slope) + np.float32(intercept)
    whole = values.clip(-(2**15), 2**15 - 1).astype(np.int16)
    return whole if np.array_equal(whole, values) else values.astype(np.float32)


def _slice_spacing(slices: list[_Slice], normal: np.ndarray, series: str) -> float:
    """The distance between sorted slices, once they are seen to form a regular, upright stack."""
    offsets = np.array([piece.position for piece in slices]) - slices[0].position
    heights = offsets @ normal
    gaps = np.diff(heights)
    if gaps.min() < 1e-3:
        at = int(gaps.argmin())
        raise UserError(
            f"{slices[at].name} and {slices[at + 1].name} lie at the same position. Keep one series in each folder, "
            "and each slice once."
        )
    usual = np.quantile(gaps, 0.5, method="lower")
    at = int(np.abs(gaps - usual).argmax())
    if abs(gaps[at] - usual) > _POSITION_TOLERANCE * usual:
        raise UserError(
            f"{series} has a missing slice or uneven spacing: {gaps[at]:g} mm lie between {slices[at].name} and "
            f"{slices[at + 1].name}, and {usual:g} mm between the others. Copy or download the whole series again."
        )
    if np.abs(offsets - np.outer(heights, normal)).max() > _POSITION_TOLERANCE * usual:
        raise UserError(f"{series} is a slanted stack (gantry tilt). Resample it to an upright one, as dcm2niix does.")
    return float(heights[-1] / len(gaps))
