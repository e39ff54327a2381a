"""A NIfTI-1 stream's voxels as slabs: runs of slices, indexed [k, j, i].

The few header fields are read directly, since importing nibabel for them takes longer than reading a label map.
"""

import math
import struct
from collections.abc import Iterator
from io import BufferedIOBase

import numpy as np

Scaling = tuple[float, float]

_HEADER_BYTES = 348
_FIRST_VOXEL = 352
_SLAB_VOXELS = 1 << 19
_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}


def open_slabs(stream: BufferedIOBase) -> tuple[Scaling, Iterator[np.ndarray]]:
    """The slope and intercept, and the stored values. Each slab is valid only until the next is asked for."""
    header = stream.read(_HEADER_BYTES).ljust(_HEADER_BYTES, b"\0")
    order = "<" if header.startswith(struct.pack("<i", _HEADER_BYTES)) else ">"
    size, columns, rows, slices, code, offset, *scaling = struct.unpack_from(f"{order}i38x3h22xh36x3f", header)
    if size != _HEADER_BYTES or code not in _TYPES:
        raise ValueError("it is not NIfTI-1 with integer or float voxels")
    slope, intercept = (value if math.isfinite(value) else 0.0 for value in scaling)
    stream.read(max(int(offset), _FIRST_VOXEL) - _HEADER_BYTES)

    def slabs() -> Iterator[np.ndarray]:
        buffer = np.empty((max(1, _SLAB_VOXELS // (rows * columns)), rows, columns), order + _TYPES[code])
        for start in range(0, slices, len(buffer)):
            slab = buffer[: slices - start]
            if stream.readinto(bytes_of(slab)) != slab.nbytes:
                raise EOFError("it ends before its last slice")
            yield slab
        stream.read(1)  # Reaching the end verifies the checksum of a gzip or zip stream.

    return (slope, intercept) if slope else (1.0, 0.0), slabs()


def scaled(slab: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Real values: the slab itself, or float32 where there is a slope or an intercept."""
    return slab if scaling == (1, 0) else slab.astype(np.float32) * np.float32(scaling[0]) + np.float32(scaling[1])


def bytes_of(slab: np.ndarray) -> memoryview:
    """A contiguous slab's memory."""
    return slab.reshape(-1).view(np.uint8).data
