"""The dataset's folder: built under a hidden name, and given its real one only when it is complete."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from nnunet_ext.errors import UserError
from nnunet_ext.paths import Root, datasets_numbered, root_folder

_DERIVED_ROOTS: tuple[Root, ...] = ("nnUNet_preprocessed", "nnUNet_results")


@dataclass(frozen=True)
class Destination:
    number: int
    name: str
    overwrite: bool

    @property
    def folder(self) -> Path:
        return root_folder("nnUNet_raw") / f"Dataset{self.number:03d}_{self.name}"

    @property
    def workspace(self) -> Path:
        """Holds the unfinished dataset. nnU-Net does not see it."""
        return self.folder.with_name(f".partial-{self.folder.name}")

    @property
    def unfinished(self) -> Path:
        return self.workspace / "dataset"

    @property
    def receipts(self) -> Path:
        return self.workspace / "receipts"

    def derived_folders(self) -> list[Path]:
        """What nnU-Net has made from a dataset with this number."""
        roots = [root for root in _DERIVED_ROOTS if os.environ.get(root)]
        return [found for root in roots for found in datasets_numbered(root, self.number)]

    def check(self, sources: Collection[Path]) -> None:
        """Refuse a number that is in use. Only a dataset of the same name is ever replaced."""
        if not 1 <= self.number <= 999:
            raise UserError(f"-d is {self.number}. Choose a dataset number from 1 to 999.")
        for found in [*datasets_numbered("nnUNet_raw", self.number), *self.derived_folders()]:
            if found.name != self.folder.name:
                raise UserError(f"Dataset number {self.number} is already in use by {found}. Choose another with -d.")
        if not self.folder.exists():
            return
        if not self.overwrite:
            raise UserError(f"{self.folder} already exists. Choose another number with -d, or add --overwrite.")
        for source in sources:
            if source.resolve().is_relative_to(self.folder.resolve()):
                raise UserError(f"--overwrite would delete the source {source}. Move it, or choose another -d.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the workspace, or take over that of an interrupted run, and keep other runs out of it."""
        self.workspace.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.workspace / "lock").acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another run is writing {self.folder}. Wait for it, or choose another -d.") from None
        with lock:
            self.unfinished.mkdir(exist_ok=True)
            self.receipts.mkdir(exist_ok=True)
            yield
        shutil.rmtree(self.workspace)

    def keep_only(self, files: Collection[Path]) -> None:
        """Remove what an earlier run, with other sources or options, left in the unfinished dataset."""
        for path in sorted(self.unfinished.rglob("*"), reverse=True):  # Contents come before their folder.
            if path.is_file() and path.relative_to(self.unfinished) not in files:
                path.unlink()
            elif path.is_dir() and not any(path.iterdir()):
                path.rmdir()

    def publish(self) -> None:
        """Give the finished dataset its name. A dataset that it replaces is deleted with the workspace."""
        if self.overwrite and self.folder.exists():
            shutil.rmtree(self.workspace / "replaced", ignore_errors=True)
            self.folder.rename(self.workspace / "replaced")
        self.unfinished.rename(self.folder)
