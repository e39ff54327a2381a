"""What a reference, prediction or model folder holds, and what the `dataset.json` near it says."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.cases import in_order, label_files
from nnunet_ext.evaluation.labels import LITS_LABELS, Labels
from nnunet_ext.files import read_json
from nnunet_ext.imaging.io import volume_name

ASSUMED_LABELS = "assumed to be the reference's, since no dataset.json was found"
_PARENTS_SEARCHED = 3
_RECORD_VERSION = 1
# Where nnU-Net puts the predictions that each fold made of its own validation cases.
_CROSS_VALIDATION = re.compile(
    r".*/(fold_\d+/validation[^/]*|crossval_results_folds_[\d_]+|ensembles/ensemble___[^/]+)(/postprocessed)?"
)
_TRAINING_CASES = re.compile(r".*/fold_all/validation[^/]*(/postprocessed)?")


@dataclass(frozen=True)
class Reference:
    """`labels_origin` says in words where the labels' meaning came from."""

    folder: Path
    files: dict[str, Path]
    labels: Labels
    labels_origin: str


@dataclass(frozen=True)
class TrainingData:
    """What this project's converters recorded of the dataset that a model was trained on."""

    source: str
    ircadb_patients: frozenset[int]


@dataclass(frozen=True)
class Method:
    """One method's predictions.

    `folds` are the fold folders that made them, where known. `cross_validated` predictions are of cases that their fold
    held out; those of `fold_all` are `of_training_cases`.
    """

    name: str
    folder: Path
    files: dict[str, Path]
    labels: Labels
    labels_origin: str
    training_data: TrainingData | None
    model: Path | None
    folds: tuple[Path, ...]
    cross_validated: bool
    of_training_cases: bool


def find_reference(folder: Path, labels: Labels | None = None) -> Reference:
    """A folder of reference label maps. Their labels are LiTS's unless given or named by a `dataset.json`."""
    files = label_files(folder)
    if labels:
        return Reference(folder, files, labels, "as given")
    if dataset := _nearest_dataset_json(folder):
        return Reference(folder, files, _labels_in(dataset), f"from {_short(dataset)}")
    return Reference(folder, files, LITS_LABELS, "assumed as in LiTS, since no dataset.json was found")


def find_method(
    name: str,
    folder: Path,
    reference: Reference,
    model: Path | None = None,
    labels: Labels | None = None,
    only_folds: Collection[str] = (),
) -> Method:
    """A folder of predictions, a model folder or one of its folds. `model` names the model, or its `dataset.json`."""
    folders = _validation_folders(folder, only_folds) or [folder]
    files: dict[str, Path] = {}
    for part in folders:
        for case, path in label_files(part).items():
            if files.setdefault(case, path) != path:
                raise UserError(f"{files[case]} and {path}: two folds validated {case}. Give one fold's folder.")

    dataset = _named_dataset_json(model) if model else _nearest_dataset_json(folders[0])
    if labels:
        origin = "as given"
    elif dataset:
        labels, origin = _labels_in(dataset), f"from {_short(dataset)}"
    else:
        labels, origin = reference.labels, ASSUMED_LABELS

    # A dataset.json further up with no plans beside it is a raw dataset's, and says nothing about the model.
    home = dataset.parent if dataset else None
    is_models = home and (model or home == folders[0].resolve() or (home / "plans.json").is_file())
    trained = home if home and is_models and _folds(home) else None
    places = [part.resolve() for part in folders]
    own_folds = [place.parent for place in places if place.parent.name.startswith("fold_")]
    return Method(
        name=name,
        folder=folder,
        files=files,
        labels=labels,
        labels_origin=origin,
        training_data=training_data(dataset) if dataset and is_models else None,
        model=trained,
        folds=tuple(own_folds or (_folds(trained, only_folds) if trained else ())),
        cross_validated=bool(_CROSS_VALIDATION.fullmatch(places[0].as_posix())),
        of_training_cases=bool(_TRAINING_CASES.fullmatch(places[0].as_posix())),
    )


def _folds(model: Path, only: Collection[str] = ()) -> list[Path]:
    names = in_order(path.name for path in model.glob("fold_*") if path.is_dir())
    return [model / name for name in names if not only or name.removeprefix("fold_") in only]


def _validation_folders(folder: Path, only: Collection[str]) -> list[Path]:
    """Those of a model or fold folder, and none for any other. `fold_all` counts only when it is the only one."""
    if any(map(volume_name, folder.glob("*"))):
        return []
    folds = [folder] if folder.resolve().name.startswith("fold_") else _folds(folder, only)
    finished = [fold / "validation" for fold in folds if any(map(volume_name, fold.glob("validation/*")))]
    if folds and not finished:
        raise UserError(
            f"{folder} has no validation predictions yet. Let the training finish, or run nnUNetv2_train with --val."
        )
    return [path for path in finished if path.parent.name != "fold_all"] or finished


def _nearest_dataset_json(folder: Path) -> Path | None:
    folder = folder.resolve()
    candidates = (place / "dataset.json" for place in (folder, *folder.parents[:_PARENTS_SEARCHED]))
    return next((path for path in candidates if path.is_file()), None)


def _named_dataset_json(model: Path) -> Path:
    path = model.resolve()
    if path.is_dir():
        path = (path.parent if path.name.startswith("fold_") else path) / "dataset.json"
    if not path.is_file():
        raise UserError(f"--model: {path} does not exist. Give the trained model's folder, or its dataset.json.")
    return path


def _labels_in(dataset: Path) -> Labels:
    try:
        labels = read_json(dataset)["labels"]
        if all(key.isdecimal() for key in labels):  # The Medical Segmentation Decathlon maps values to names.
            labels = {name: key for key, name in labels.items()}
        named = {
            name: [*map(int, value)] if isinstance(value, list) else [int(value)] for name, value in labels.items()
        }
        return Labels.named(named, str(dataset))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f'{dataset} has no "labels" that map names to numbers. Repair it, or give --reference-labels and '
            "--prediction-labels."
        ) from error


def training_data(dataset: Path) -> TrainingData | None:
    """What a `dataset.json` says of its training cases, if one of our converters wrote it."""
    match read_json(dataset).get("nnunet_ext"):
        case None:
            return None
        case {"format_version": version, "source": source, "ircadb_patients_in_training": [*patients]} if (
            version == _RECORD_VERSION
        ):
            return TrainingData(source, frozenset(patients))
    raise UserError(f'{dataset}: its "nnunet_ext" record is damaged or from a newer version. Upgrade nnunet-ext.')


def _short(path: Path) -> str:
    """Enough of a path to recognise it, for a report that is sent to others."""
    return f"{path.parent.name}/{path.name}"
