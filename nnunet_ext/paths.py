"""nnU-Net's environment variables, the three folders that they name, and the datasets in those."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from nnunet_ext.errors import UserError

Root = Literal["nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"]


def root_folder(root: Root) -> Path:
    """The folder that one of nnU-Net's environment variables names."""
    if not os.environ.get(root):
        raise UserError(f"The variable {root} is not set. Name a folder for it, as in: export {root}=~/{root}")
    return Path(os.environ[root])


def datasets_numbered(root: Root, number: int) -> list[Path]:
    """Every `DatasetNNN_Name` folder with this number."""
    return sorted(path for path in root_folder(root).glob(f"Dataset{number:03d}_*") if path.is_dir())


def dataset_folder(root: Root, number: int) -> Path:
    """The one dataset with this number."""
    found = datasets_numbered(root, number)
    if not found:
        raise UserError(f"{root_folder(root)} ({root}) holds no dataset {number}. Check -d, or create the dataset.")
    if len(found) > 1:
        raise UserError(f"{' and '.join(map(str, found))} share the number {number}. Renumber or remove one.")
    return found[0]


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set environment variables for the length of a block."""
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(previous)
