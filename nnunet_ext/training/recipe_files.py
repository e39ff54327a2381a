"""Finds recipe files, ours and the user's, and merges each with those it extends."""

import os
from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

import trainer_configs
from nnunet_ext.errors import UserError
from nnunet_ext.training.names import FAMILIES, TrainerName, nearest
from nnunet_ext.training.recipe import Recipe

USER_FOLDERS = "NNUNET_EXT_RECIPES"
MAX_BYTES = 100_000


class _Loader(yaml.SafeLoader):
    """Refuses a key that is given twice, where YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        counts = Counter(str(key.value) for key, _ in node.value)
        if repeated := [key for key, count in counts.items() if count > 1]:
            raise yaml.MarkedYAMLError(problem=f"the key {repeated[0]!r} is given twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


def read_settings(path: Path) -> dict[str, Any]:
    """The mapping in a YAML file."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES:,} bytes, so it cannot be a file of settings.")
    try:
        with path.open("rb") as stream:
            settings = yaml.load(stream, _Loader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML (UTF-8, indented with spaces): {error}") from None
    if not isinstance(settings, dict):
        raise UserError(f"{path} must hold lines of the form `key: value`.")
    return settings


def explain(error: ValidationError) -> str:
    """One line for each problem, led by its key."""
    lines = []
    for problem in error.errors():
        given = "" if isinstance(problem["input"], dict | list) else f" (got {problem['input']!r})"
        key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
        lines.append(f"  {key}{': ' if key else ''}{problem['msg'].removeprefix('Value error, ')}{given}")
    return "\n".join(lines)


def recipe_files() -> dict[str, Path]:
    """Every recipe's file by its name, ours first."""
    folders = [Path(folder).expanduser() for folder in os.environ.get(USER_FOLDERS, "").split(os.pathsep) if folder]
    found: dict[str, Path] = {}
    for folder in [Path(trainer_configs.__file__).parent, *folders]:
        if not folder.is_dir():
            raise UserError(f"{USER_FOLDERS} names {folder}, which is not a folder. Correct the variable.")
        for path in sorted(folder.iterdir(), key=lambda path: path.stem):
            name = TrainerName.split(path.stem)
            if path.suffix.lower() not in (".yaml", ".yml") or name.family not in FAMILIES or not name.is_ours:
                continue
            if name.suffixes:
                raise UserError(f"{path} ends like a budget or a seed. Rename it, and set those inside the file.")
            if not found.setdefault(path.stem, path).samefile(path):
                raise UserError(f"{found[path.stem]} and {path} both define {path.stem}. Rename the second.")
    return found


def unknown_recipe(name: str) -> str:
    """What to tell a user who asked for a recipe that no file defines."""
    return (
        f"There is no recipe {name}. Did you mean {nearest(name, recipe_files())}? `nnunet-ext trainers` lists them "
        f"all. A recipe of your own is a file such as {FAMILIES[0]}_mine.yaml, in a folder that {USER_FOLDERS} names."
    )


def _lineage(name: str, files: dict[str, Path], children: tuple[str, ...] = ()) -> dict[str, dict[str, Any]]:
    """The settings of `name` and of all that it extends, each once, parents first."""
    if name not in files:
        raise UserError((f"{files[children[-1]]}: " if children else "") + unknown_recipe(name))
    if name in children:
        raise UserError(f"{files[name]} extends itself: {' -> '.join([*children, name])}. Change one `extends`.")
    settings = read_settings(files[name])
    family = TrainerName.split(name).family
    parents = settings.pop("extends", None) or ([] if name == family else family)
    lineage: dict[str, dict[str, Any]] = {}
    for parent in parents if isinstance(parents, list) else [parents]:
        lineage |= _lineage(str(parent).removesuffix(".yaml").removesuffix(".yml"), files, (*children, name))
    return lineage | {name: settings}


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        old = merged.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            another_network = key == "network" and any(value.get(k, old.get(k)) != old.get(k) for k in ("type", "name"))
            value = {"type": old.get("type")} | value if another_network else _merged(old, value)
        merged[key] = value
    return merged


def load_recipe(name: str) -> Recipe:
    """The recipe in the file `name`.yaml, validated."""
    files = recipe_files()
    settings: dict[str, Any] = {}
    for ancestor, changes in _lineage(name, files).items():
        settings = _merged(settings, {"description": f"Defined in {files[ancestor].name}"} | changes)
        try:
            recipe = Recipe.model_validate(settings)
        except ValidationError as error:
            raise UserError(f"{files[ancestor]} is not a valid recipe:\n{explain(error)}") from None
    return recipe
