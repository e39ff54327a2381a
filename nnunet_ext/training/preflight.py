"""Checks that run before a trainer makes any folder or starts any worker."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import torch
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext.errors import UserError
from nnunet_ext.files import read_json
from nnunet_ext.paths import root_folder
from nnunet_ext.training.model_folder import Plans
from nnunet_ext.training.names import nearest

DEFAULT_FOLDS = 5
SHARED_MEMORY = Path("/dev/shm")


class Refusal(SystemExit, UserError):
    """A `UserError` that ends nnU-Net's own commands with its message alone, and no traceback."""


@contextmanager
def refusing() -> Iterator[None]:
    """Turn a user's mistake into a `Refusal`. Also a decorator."""
    try:
        yield
    except UserError as error:
        raise error if isinstance(error, Refusal) else Refusal(f"Error: {error}") from None


def configuration_of(plans: Plans, name: str) -> dict[str, Any]:
    """One configuration of `plans`, with what it inherits."""
    if name not in plans["configurations"]:
        known = plans["configurations"]
        raise UserError(
            f"{plans['plans_name']} has no configuration {name}. Did you mean {nearest(name, known)}? "
            f"It has: {', '.join(known)}."
        )
    return PlansManager(plans).get_configuration(name).configuration


def check_device(device: torch.device) -> None:
    """nnU-Net's commands assume a GPU unless told otherwise."""
    if device.type == "cuda" and not torch.cuda.is_available():
        raise UserError("PyTorch finds no CUDA GPU here. Add `-device cpu`, or install a CUDA build of PyTorch.")


def check_data(plans: Plans, configuration: str, fold: int | str) -> None:
    """Refuse unprepared data, and a fold beyond the split file, for which nnU-Net would draw a random split."""
    folder = root_folder("nnUNet_preprocessed") / plans["dataset_name"]
    data = folder / configuration_of(plans, configuration)["data_identifier"]
    if not data.is_dir():
        raise UserError(
            f"{data} does not exist. Run nnUNetv2_preprocess with -plans_name {plans['plans_name']} -c {configuration}."
        )
    splits = folder / "splits_final.json"
    folds = len(read_json(splits, list)) if splits.is_file() else DEFAULT_FOLDS
    if fold != "all" and not 0 <= int(fold) < folds:
        raise UserError(f"There is no fold {fold} in {splits}. Choose one from 0 to {folds - 1}, or `all`.")


def check_shared_memory(batch_shape: tuple[int, ...], workers: int) -> None:
    """Loader workers hand over batches through shared memory, and die without a word when it is full."""
    if workers == 0 or not SHARED_MEMORY.is_dir():
        return
    queued_batches = 2 * (max(6, workers // 2) + max(3, workers // 4)) + workers
    needed, free = queued_batches * prod(batch_shape) * 6, shutil.disk_usage(SHARED_MEMORY).free
    if free < needed:
        raise UserError(
            f"The data loaders need about {needed / 1e6:.0f} MB of shared memory, and {SHARED_MEMORY} has "
            f"{free / 1e6:.0f} MB free. Start Docker with --ipc=host or --shm-size=8g, or set nnUNet_n_proc_DA=0."
        )
