"""Reading and writing NIfTI, NRRD and MetaImage files.

Arrays are indexed as the file stores them, [i, j, k] with i fastest. Geometry always comes from SimpleITK, so it is
the geometry that nnU-Net sees, also where a NIfTI's two transforms disagree.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from isal import igzip, isal_zlib

from nnunet_ext.errors import UserError
from nnunet_ext.files import atomic_path
from nnunet_ext.imaging.slabs import open_slabs, scaled
from nnunet_ext.imaging.volume import Volume

ENDINGS = (".nii.gz", ".nii", ".nrrd", ".mha")
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_LABEL_ROUNDING = 1e-3
_GZIP_MAGIC = b"\x1f\x8b"


def volume_name(path: Path) -> str | None:
    """The file's name without its ending, or None for a hidden file or one that is no volume."""
    if path.name.startswith("."):
        return None
    return next((path.name[: -len(ending)] for ending in ENDINGS if path.name.lower().endswith(ending)), None)


def without_lits_partners(files: list[Path], *, wanted: str, beside: str) -> list[Path]:
    """LiTS keeps each `volume` beside its `segmentation`. Where there are `wanted` ones, the others are left out."""

    def is_a(kind: str, path: Path) -> bool:
        return re.fullmatch(rf"(test-)?{kind}-\d+(_0000)?", volume_name(path) or "") is not None

    return [path for path in files if not is_a(beside, path)] if any(is_a(wanted, path) for path in files) else files


def read_geometry(path: Path) -> tuple[tuple[int, ...], np.ndarray]:
    """A volume's shape and RAS affine, from its header alone."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path, and the target if it is a link.")
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    with _explained(path):
        reader.ReadImageInformation()
    if reader.GetDimension() != 3 or reader.GetNumberOfComponents() != 1:
        raise UserError(
            f"{path} has the size {reader.GetSize()} and {reader.GetNumberOfComponents()} value(s) per voxel. "
            "Save it as a 3D volume with one value per voxel."
        )
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(reader.GetDirection(), (3, 3)) * reader.GetSpacing()
    affine[:3, 3] = reader.GetOrigin()
    return reader.GetSize(), _LPS_TO_RAS @ affine


def read_volume(path: Path, *, compact: bool = False) -> Volume:
    """A volume in its stored type, or in float32 where a NIfTI scales its values.

    With `compact`, a wider type gives way to int16 if that holds every value, as it does for most CT.
    """
    shape, affine = read_geometry(path)
    array = None
    for start, slab in _slabs(path):
        stored = slab.dtype.newbyteorder("=")
        if array is None:
            array = np.empty(shape[::-1], np.int16 if compact and stored.itemsize > 2 else stored)
        part = slice(start, start + len(slab))
        with np.errstate(invalid="ignore"):
            array[part] = slab
        if array.dtype != stored and not np.array_equal(array[part], slab):
            earlier, array = array[:start], np.empty(array.shape, stored)
            array[:start], array[part] = earlier, slab
    assert array is not None
    return Volume(array.T, affine)


def read_labels(path: Path) -> Volume:
    """A label map as uint8, whatever its stored type. A NIfTI is never held in memory in that type."""
    shape, affine = read_geometry(path)
    array = np.zeros(shape[::-1], np.uint8)
    for start, slab in _slabs(path):
        if np.count_nonzero(slab):
            array[start : start + len(slab)] = as_labels(slab, str(path))
    return Volume(array.T, affine)


def as_labels(array: np.ndarray, name: str) -> np.ndarray:
    """`array` as uint8. Anything but whole numbers from 0 to 255 is refused, naming `name`."""
    if array.dtype in (np.uint8, np.bool_):
        return array.view(np.uint8)
    with np.errstate(invalid="ignore"):
        if array.dtype.kind == "f":
            labels = np.rint(array).astype(np.uint8)
            valid = np.abs(array - labels) <= _LABEL_ROUNDING
        else:
            labels = array.astype(np.uint8)
            valid = array == labels
    if not valid.all():
        raise UserError(
            f"{name} is not a label map: it holds the value {array[~valid][0]:g}, and labels are whole numbers from "
            "0 to 255. Give the segmentation, not a scan, probabilities or an interpolated mask."
        )
    return labels


def write_volume(volume: Volume, path: Path) -> None:
    """Write the format that `path`'s ending names. An interrupted write leaves no file."""
    lps = _LPS_TO_RAS @ volume.affine
    image = sitk.GetImageFromArray(volume.array.T)
    image.SetSpacing(volume.spacing)
    image.SetDirection((lps[:3, :3] / volume.spacing).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    with atomic_path(path) as partial:
        partial.touch()  # An unwritable folder then raises OSError, which names it.
        sitk.WriteImage(image, str(partial), useCompression=path.suffix != ".nii")


def _slabs(path: Path) -> Iterator[tuple[int, np.ndarray]]:
    """Runs of slices, indexed [k, j, i], each with its first k and valid only until the next is asked for."""
    with _explained(path):
        if path.name.lower().endswith((".nii", ".nii.gz")):
            yield from _nifti_slabs(path)
        else:
            image = sitk.ReadImage(str(path))
            slices = sitk.GetArrayViewFromImage(image)
            for start in range(len(slices)):
                yield start, slices[start : start + 1].copy()


def _nifti_slabs(path: Path) -> Iterator[tuple[int, np.ndarray]]:
    """ISA-L inflates several times as fast as the zlib in SimpleITK, which also accepts a truncated file."""
    with path.open("rb") as file, igzip.open(file) if file.peek(2).startswith(_GZIP_MAGIC) else file as stream:
        scaling, slabs = open_slabs(stream)
        start = 0
        for slab in slabs:
            yield start, scaled(slab, scaling)
            start += len(slab)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, EOFError, igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
        cause = str(error).strip().splitlines()[-1].split("ERROR: ")[-1].rstrip(".")
        raise UserError(f"{path} cannot be read as a volume ({cause}). Copy or export it again.") from error
