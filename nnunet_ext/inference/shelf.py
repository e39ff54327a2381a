"""What the sliding window needs only a tile at a time. A long scan on fine plans has gigabytes of that."""

from collections.abc import Callable, Hashable
from tempfile import TemporaryFile
from typing import IO
from weakref import finalize

import numpy as np
import torch
from torch import Tensor

from nnunet_ext.imaging.geometry import Box

KEPT_BYTES = 1 << 27


def box_reader(volume: Tensor) -> Callable[[Box], Tensor]:
    """A function for `volume[box]`. Beyond `KEPT_BYTES` it reads from a nameless file, and lets go of `volume`."""
    if not volume.is_cpu or volume.nbytes <= KEPT_BYTES:
        return volume.__getitem__
    file, shape, dtype = TemporaryFile(), tuple(volume.shape), volume.numpy().dtype  # noqa: SIM115
    volume.numpy().tofile(file)

    def read(box: Box) -> Tensor:
        return torch.from_numpy(np.array(np.memmap(file, dtype, "r", shape=shape)[box]))

    finalize(read, file.close)
    return read


class Shelf:
    """Holds tensors of one shape, type and device: `KEPT_BYTES` of them in memory, and the rest in a nameless file."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Tensor] = {}
        self._filed: set[Hashable] = set()
        self._places: dict[Hashable, int] = {}
        self._file: IO[bytes] | None = None

    def __contains__(self, key: Hashable) -> bool:
        return key in self._kept or key in self._filed

    def _opened_at(self, key: Hashable) -> IO[bytes]:
        if self._file is None:
            self._file = TemporaryFile()  # noqa: SIM115 - it lasts as long as the shelf
            finalize(self, self._file.close)
        self._file.seek(self._places.setdefault(key, len(self._places)) * self._example.nbytes)
        return self._file

    def put(self, key: Hashable, values: Tensor) -> None:
        """A GPU has its own memory, and keeps them all."""
        self._example = torch.empty_like(values, device="meta", memory_format=torch.contiguous_format)
        if not values.is_cpu or len(self._kept) * values.nbytes < KEPT_BYTES:
            self._kept[key] = values
        else:
            self._opened_at(key).write(values.contiguous().numpy().data)
            self._filed.add(key)

    def pop(self, key: Hashable) -> Tensor:
        if key in self._kept:
            return self._kept.pop(key)
        self._filed.remove(key)
        values = torch.empty_like(self._example, device="cpu")
        self._opened_at(key).readinto(values.numpy().data)  # type: ignore[attr-defined]
        return values
