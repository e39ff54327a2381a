"""Loads a model folder, ours or nnU-Net's, without letting it run code."""

import pydoc
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from nnunetv2.utilities.label_handling.label_handling import LabelManager, determine_num_input_channels
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import nn

from nnunet_ext.acceleration.network import accelerate
from nnunet_ext.errors import UserError
from nnunet_ext.files import read_json
from nnunet_ext.training.architecture import DAUNET, EXTERNAL, RMCNET, Architecture, build_network
from nnunet_ext.training.checkpoints import FINAL, TRUST_REMEDY, read_checkpoint
from nnunet_ext.training.model_folder import ModelRecord
from nnunet_ext.training.names import TrainerName

_KNOWN_CLASS = re.compile(
    r"dynamic_network_architectures\.architectures\.\w+\.\w+|torch\.nn\.(modules\.\w+\.)?\w+"
    r"|monai\.networks\.nets\.(UNet|VNet|UNETR)"
)


@dataclass(frozen=True)
class Model:
    """One network for each fold, on CPU and in evaluation mode, with what nnU-Net stored beside them."""

    folder: Path
    checkpoints: list[Path]
    plans: PlansManager
    configuration: ConfigurationManager
    dataset: dict[str, Any]
    labels: LabelManager
    input_channels: int
    mirror_axes: tuple[int, ...]
    networks: list[nn.Module]


def choose_device(name: str | None = None) -> torch.device:
    """The device asked for, or else a CUDA GPU if there is one."""
    if name not in (None, "cpu", "cuda"):
        raise UserError(f"There is no device {name!r}. Choose cpu or cuda.")
    if name == "cuda" and not torch.cuda.is_available():
        raise UserError("PyTorch finds no CUDA GPU here. Leave out the device, or install a CUDA build of PyTorch.")
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))


def _checkpoint_files(folder: Path, folds: Sequence[int | str], name: str) -> list[Path]:
    if not (folder / "plans.json").is_file() or not (folder / "dataset.json").is_file():
        raise UserError(
            f"{folder} is no model folder: it lacks plans.json or dataset.json. Give the folder that holds fold_0, "
            "such as nnUNet_results/Dataset003_LiTS/DAUNetTrainer__nnUNetPlans__3d_fullres."
        )
    trained = {path.parent.name.removeprefix("fold_"): path for path in sorted(folder.glob(f"fold_*/{name}"))}
    if not trained:
        raise UserError(f"No fold of {folder} has a {name}. Finish its training with --c.")
    wanted = [str(fold) for fold in folds] or [fold for fold in trained if fold.isdigit()] or list(trained)
    if missing := [fold for fold in wanted if fold not in trained]:
        raise UserError(f"{folder} has no {name} for fold {', '.join(missing)}. It has: {', '.join(trained)}.")
    return [trained[fold] for fold in dict.fromkeys(wanted)]


def _unknown_class(name: str, folder: Path) -> UserError:
    return UserError(
        f"{folder / 'plans.json'} names {name}, which is no known class and could run any code. {TRUST_REMEDY}"
    )


def _refuse_unknown_classes(architecture: Architecture, folder: Path) -> None:
    arguments, network = architecture["arch_kwargs"], architecture["network_class_name"]
    names = [network, *(arguments[key] for key in architecture["_kw_requires_import"])]
    for name in [*names, arguments["name"]] if network == EXTERNAL else names:
        if name is None or name in (DAUNET, RMCNET, EXTERNAL):
            continue
        found = pydoc.locate(name) if _KNOWN_CLASS.fullmatch(name) else object
        if found is not None and not (isinstance(found, type) and issubclass(found, nn.Module)):
            raise _unknown_class(name, folder)


def load_model(
    folder: Path,
    folds: Sequence[int | str] = (),
    *,
    checkpoint: str = FINAL,
    trust: bool = False,
    first_fold_only: bool = False,
    stock_precision: bool = False,
) -> Model:
    """Load `folds`, or every trained fold. Only with `trust` may the folder name classes that are not known.

    With `stock_precision`, a network that `nnUNetv2_predict` would run in float32 on CPU stays so.
    """
    files = _checkpoint_files(folder, folds, checkpoint)[: 1 if first_fold_only else None]
    checkpoints = [read_checkpoint(file, trust=trust) for file in files]
    plans, dataset = PlansManager(read_json(folder / "plans.json")), read_json(folder / "dataset.json")
    configuration = plans.get_configuration(checkpoints[0]["init_args"]["configuration"])
    if not trust and (manager := plans.plans.get("label_manager", "LabelManager")) != "LabelManager":
        raise _unknown_class(manager, folder)
    labels, channels = plans.get_label_manager(dataset), determine_num_input_channels(plans, configuration, dataset)
    heads, record = labels.num_segmentation_heads, ModelRecord.from_plans(plans.plans)
    architecture = record.architecture if record else configuration.configuration["architecture"]
    if not trust:
        _refuse_unknown_classes(architecture, folder)

    def build(trainer: str) -> nn.Module:
        bfloat16 = False if stock_precision and not record else None
        if TrainerName.split(trainer).is_ours:
            return build_network(architecture, channels, heads, deep_supervision=False, bfloat16=bfloat16)
        # Any other trainer may define its own network. The search finds only trainers that are installed here.
        from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name

        try:
            trainer_class = recursive_find_trainer_class_by_name(trainer)
        except RuntimeError:
            raise UserError(f"{folder} needs the trainer {trainer}. Add its folder to nnUNet_extTrainer.") from None
        network = trainer_class.build_network_architecture(plans, configuration, channels, heads, False)
        known = type(network).__module__.startswith("dynamic_network_architectures")
        return accelerate(network, bfloat16=bfloat16) if known else network

    networks = []
    for file, stored in zip(files, checkpoints, strict=True):
        networks.append(build(stored["trainer_name"]).eval())
        try:
            networks[-1].load_state_dict(stored["network_weights"])
        except RuntimeError:
            raise UserError(
                f"{file} does not fit the network in {folder / 'plans.json'}. Copy the model again."
            ) from None
    mirror_axes = tuple(checkpoints[0].get("inference_allowed_mirroring_axes") or ())
    return Model(folder, files, plans, configuration, dataset, labels, channels, mirror_axes, networks)
