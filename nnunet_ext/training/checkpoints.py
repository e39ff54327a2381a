"""A fold's checkpoint files: written whole or not at all, and often enough."""

import os
import pickle
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nnunet_ext.errors import UserError
from nnunet_ext.files import atomic_path
from nnunet_ext.training.budget import RunState

LATEST, BEST, FINAL = "checkpoint_latest.pth", "checkpoint_best.pth", "checkpoint_final.pth"
MOST_SECONDS_UNSAVED = 300
SHARE_OF_TIME_FOR_SAVING = 0.02
TRUST_REMEDY = "If you trust its author, `nnunet-ext predict --trust` loads it."

_NUMPY_SCALAR = np.float64(0).__reduce__()[0]
_NUMPY_TYPES = (np.float16, np.float32, np.float64, np.int16, np.int32, np.int64, np.bool_)
HARMLESS_GLOBALS: list[Any] = [
    (_NUMPY_SCALAR, "numpy._core.multiarray.scalar"),
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(scalar)) for scalar in _NUMPY_TYPES),
]


def read_checkpoint(path: Path, *, trust: bool = False) -> dict[str, Any]:
    """A checkpoint of ours or of nnU-Net's, on CPU. Unless it is trusted, it cannot run code."""
    try:
        with torch.serialization.safe_globals(HARMLESS_GLOBALS):
            return torch.load(path, map_location="cpu", weights_only=not trust, mmap=True)
    except pickle.UnpicklingError:
        raise UserError(
            f"{path} holds more than weights and numbers, so loading it could run code. {TRUST_REMEDY}"
        ) from None
    except RuntimeError as error:
        raise UserError(f"{path} is damaged or is no checkpoint ({error}). Restore it from a copy.") from None


def bare_network(network: nn.Module) -> nn.Module:
    """The network inside DDP's and `torch.compile`'s wrappers."""
    network = network.module if isinstance(network, nn.parallel.DistributedDataParallel) else network
    return getattr(network, "_orig_mod", network)


class Checkpoints:
    """The checkpoints in one fold's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._saved_at = perf_counter()
        self._seconds_to_save = 0.0

    def path(self, name: str) -> str:
        """As text, which nnU-Net's methods expect."""
        return str(self.folder / name)

    def exist(self, pattern: str = "checkpoint_*.pth") -> bool:
        """Whether a run has saved here."""
        return any(self.folder.glob(pattern))

    def remove_fragments(self) -> None:
        """Delete what a kill in the middle of a write left behind."""
        for fragment in self.folder.glob(".partial-*"):
            fragment.unlink()

    def overdue(self) -> bool:
        """Whether to save now, even in the middle of an epoch."""
        return perf_counter() - self._saved_at > MOST_SECONDS_UNSAVED

    def affordable(self) -> bool:
        """Whether saving again now would keep it to a small share of the run's time."""
        return (perf_counter() - self._saved_at) * SHARE_OF_TIME_FOR_SAVING >= self._seconds_to_save

    def postpone(self) -> None:
        """Count as saved, for a process that writes nothing."""
        self._saved_at = perf_counter()

    def write(self, path: Path, checkpoint: dict[str, Any]) -> None:
        """The old file stays until the new one is on the disk."""
        began = perf_counter()
        with atomic_path(path) as partial, partial.open("wb") as stream:
            torch.save(checkpoint, stream)
            stream.flush()
            os.fsync(stream.fileno())
        if path.name == LATEST:
            self._saved_at = perf_counter()
            self._seconds_to_save = self._saved_at - began

    def weights(self, name: str) -> dict[str, Tensor]:
        """The network's weights in one of the files."""
        return read_checkpoint(self.folder / name, trust=True)["network_weights"]

    @staticmethod
    def run_state(path: Path) -> RunState:
        """Where the run that wrote `path` stood."""
        return RunState(**read_checkpoint(path, trust=True)["run_state"])
