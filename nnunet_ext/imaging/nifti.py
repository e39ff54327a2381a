"""NIfTI-1 as a stream of slabs, so that a scan passes from an archive to a file without ever being whole in memory.

A slab is a run of slices, indexed [k, j, i]. Compression is ISA-L's, which is several times as fast as zlib's.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from isal import igzip
from nibabel import Nifti1Header

from nnunet_ext.files import atomic_path
from nnunet_ext.imaging.slabs import bytes_of, open_slabs, scaled
from nnunet_ext.imaging.volume import Volume


@dataclass(frozen=True)
class VolumeStream:
    """A volume whose stored values arrive once, slab by slab. `scaling` is their slope and intercept."""

    shape: tuple[int, ...]
    affine: np.ndarray
    dtype: np.dtype
    slabs: Iterable[np.ndarray]
    scaling: tuple[float, float] = (1.0, 0.0)

    @classmethod
    def of(cls, volume: Volume) -> VolumeStream:
        """Stream a volume that is already in memory."""
        return cls(volume.array.shape, volume.affine, volume.array.dtype, np.expand_dims(volume.array.T, 1))

    def values(self) -> Iterator[np.ndarray]:
        """The slabs with their scaling applied."""
        return (scaled(slab, self.scaling) for slab in self.slabs)

    def drain(self) -> None:
        """Read to the end and keep nothing, so that any damage is raised."""
        deque(self.slabs, maxlen=0)


def read_header(stream: BufferedIOBase) -> Nifti1Header:
    """The header at the start of an uncompressed stream. Raises ValueError if it is not NIfTI-1's."""
    block = stream.read(Nifti1Header.sizeof_hdr)
    if not block.endswith(b"n+1\0") or len(block) != Nifti1Header.sizeof_hdr:
        raise ValueError("it does not start with a NIfTI-1 header")
    return Nifti1Header(block, check=False)


def scaling_of(header: Nifti1Header) -> tuple[float, float]:
    """The slope and intercept that turn stored values into real ones."""
    slope, intercept = header.get_slope_inter()
    return (1.0, 0.0) if slope is None else (slope, intercept)


def read_slabs(stream: BufferedIOBase) -> Iterator[np.ndarray]:
    """The stored values of a whole uncompressed stream. Each slab is valid only until the next is asked for."""
    yield from open_slabs(stream)[1]


def write_stream(volume: VolumeStream, path: Path) -> None:
    """Write a `.nii.gz` file whose two transforms agree and which has no free text. An interruption leaves no file."""
    dtype = volume.dtype.newbyteorder("=")
    header = Nifti1Header()
    header.set_data_shape(volume.shape)
    header.set_data_dtype(dtype)
    header.set_slope_inter(*volume.scaling)
    header.set_qform(volume.affine, code="scanner")
    header.set_sform(volume.affine, code="scanner")
    header.set_xyzt_units("mm")
    with (
        atomic_path(path) as partial,
        partial.open("wb") as file,
        igzip.IGzipFile(filename="", mode="wb", compresslevel=1, fileobj=file, mtime=0) as stream,
    ):
        header.write_to(stream)
        for slab in volume.slabs:
            stream.write(bytes_of(np.ascontiguousarray(slab, dtype)))
