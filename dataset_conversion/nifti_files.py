"""Reading NIfTI source files, which may lie in an archive and may have been found more than once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from isal import igzip
from nibabel import Nifti1Header

from dataset_conversion.facts import TUMOR
from dataset_conversion.sources import Opener, SourceFile, found_twice, reading
from nnunet_ext.errors import UserError
from nnunet_ext.imaging.io import as_labels, read_geometry
from nnunet_ext.imaging.nifti import VolumeStream, read_header, read_slabs, scaling_of
from nnunet_ext.imaging.volume import Volume

MAX_VOXELS = 512 * 512 * 4096


def open_image(copies: Sequence[SourceFile], opener: Opener) -> VolumeStream:
    """The volume that every copy holds. Damage to its voxels is raised while its slabs are read."""
    for other in copies[1:]:
        if not _same_content(_open(copies[0], opener), _open(other, opener)):
            raise found_twice(copies[0], other)
    return _open(copies[0], opener)


def read_segmentation(copies: Sequence[SourceFile], opener: Opener) -> Volume:
    """The map of background, liver and tumour that every copy holds, as uint8."""
    stream = open_image(copies, opener)
    array, start = np.empty(stream.shape[::-1], np.uint8), 0
    for slab in stream.values():
        array[start : start + len(slab)] = as_labels(slab, str(copies[0]))
        start += len(slab)
    if (largest := array.max()) > TUMOR:
        raise UserError(
            f"{copies[0]} holds the unknown label value {largest}; LiTS has 0 (background), 1 (liver) and 2 (tumour). "
            "Use the original file."
        )
    return Volume(array.T, stream.affine)


def _open(file: SourceFile, opener: Opener) -> VolumeStream:
    with _uncompressed(file, opener) as stream:
        header = read_header(stream)
        shape, dtype, scaling = header.get_data_shape(), header.get_data_dtype(), scaling_of(header)
    if len(shape) < 3 or min(shape) < 1 or max(shape[3:], default=1) > 1 or dtype.kind not in "iuf":
        raise UserError(f"{file} is not a 3D volume of numbers: it holds {shape} of {dtype}. Use the original file.")
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        raise UserError(f"{file} claims the shape {shape}, over the limit of {MAX_VOXELS:,} voxels. Is it a CT scan?")
    return VolumeStream(shape[:3], _affine(header, file), dtype, _finite_slabs(file, opener), scaling)


def _affine(header: Nifti1Header, file: SourceFile) -> np.ndarray:
    """The geometry that nnU-Net's reader takes from this header. That reader opens only files on disk."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "header.nii")
        path.write_bytes(header.binaryblock + bytes(4))
        try:
            return read_geometry(path)[1]
        except UserError as error:
            raise UserError(str(error).replace(str(path), str(file))) from error


def _finite_slabs(file: SourceFile, opener: Opener) -> Iterator[np.ndarray]:
    with _uncompressed(file, opener) as stream:
        for slab in read_slabs(stream):
            if slab.dtype.kind == "f" and not np.isfinite(slab).all():
                raise UserError(f"{file} holds NaN or infinite values. Use the original file.")
            yield slab


@contextmanager
def _uncompressed(file: SourceFile, opener: Opener) -> Iterator[BufferedIOBase]:
    """Goes by the content, because browsers and download sites add and drop `.gz` freely."""
    with reading(file), opener.open(file) as stream:
        yield igzip.IGzipFile(fileobj=stream, mode="rb") if stream.peek(2).startswith(b"\x1f\x8b") else stream


def _same_content(one: VolumeStream, other: VolumeStream) -> bool:
    return (
        one.shape == other.shape
        and np.allclose(one.affine, other.affine, atol=1e-3)
        and all(np.array_equal(*slabs) for slabs in zip(one.values(), other.values(), strict=True))
    )
