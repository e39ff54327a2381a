"""What a model folder says about itself, and the checks that keep two experiments out of one folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext.errors import UserError
from nnunet_ext.files import read_json
from nnunet_ext.paths import root_folder
from nnunet_ext.training.architecture import Architecture
from nnunet_ext.training.recipe import Recipe

PLANS_KEY = "nnunet_ext"
FORMAT_VERSION = 1

Plans = dict[str, Any]


@dataclass(frozen=True)
class ModelRecord:
    """The resolved recipe and network, stored in a model's plans.json so that it outlives the YAML that made it."""

    recipe: Recipe
    architecture: Architecture

    @classmethod
    def from_plans(cls, plans: Plans) -> Self | None:
        """None for plans that no trainer of ours has stored."""
        if (record := plans.get(PLANS_KEY)) is None:
            return None
        if record["format_version"] > FORMAT_VERSION:
            raise UserError("This model was trained with a newer nnunet-ext. Upgrade nnunet-ext to use it.")
        return cls(Recipe.model_validate(record["recipe"]), record["architecture"])

    def edits_in(self, recipe: Recipe) -> list[str]:
        """How `recipe` would train otherwise than the stored one."""
        old, new = (one.model_dump(mode="json", exclude={"description"}) for one in (self.recipe, recipe))
        return differences(old, new)

    def added_to(self, plans: Plans) -> Plans:
        """A copy of `plans` that holds this record."""
        recipe = self.recipe.model_dump(mode="json")
        record = {"format_version": FORMAT_VERSION, "recipe": recipe, "architecture": self.architecture}
        return plans | {PLANS_KEY: json.loads(json.dumps(record))}


def model_folder(trainer: str, plans: Plans, configuration: str) -> Path:
    """Where nnU-Net keeps this trainer's folds."""
    return root_folder("nnUNet_results") / plans["dataset_name"] / f"{trainer}__{plans['plans_name']}__{configuration}"


def begun_folds(folder: Path) -> set[Path]:
    """The folds of a model folder that have begun to train."""
    return {path.parent for pattern in ("checkpoint_*.pth", "steps.csv") for path in folder.glob(f"fold_*/{pattern}")}


def earlier_plans(folder: Path) -> Plans | None:
    """The plans of the folds in a model folder, if any fold has begun to train."""
    return read_json(folder / "plans.json") if begun_folds(folder) and (folder / "plans.json").is_file() else None


def differences(old: Any, new: Any, path: str = "") -> list[str]:
    """Each setting that differs between two nested mappings, as `key.subkey: old -> new`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [line for key in old | new for line in differences(old.get(key), new.get(key), f"{path}.{key}")]
    return [] if old == new else [f"{path[1:]}: {old} -> {new}"]


def plans_differences(old: Plans, new: Plans, configuration: str) -> list[str]:
    """The changes that would make `new` preprocess or train otherwise than `old`."""

    def essence(plans: Plans) -> Any:
        shared = ("transpose_forward", "image_reader_writer", "foreground_intensity_properties_per_channel")
        settings = PlansManager(plans).get_configuration(configuration).configuration
        return json.loads(json.dumps(settings | {key: plans.get(key) for key in shared}))

    return differences(essence(old), essence(new))
