"""Turning the cases that a converter found into an nnU-Net dataset."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from dataset_conversion.cases import Case, Receipt, check_case, convert_case
from dataset_conversion.destination import Destination
from dataset_conversion.parallel import for_each_case
from dataset_conversion.problems import Problems
from dataset_conversion.tasks import LABELS, Task, check_task

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Request:
    """A dataset to build. `options` holds the converter's own, which are only recorded."""

    source: str
    reference: str
    sources: Sequence[Path]
    destination: Destination
    task: Task
    min_lesion_voxels: int
    options: dict[str, Any]
    validation: Sequence[str] = ()


@dataclass(frozen=True)
class Conversion:
    """A finished dataset. `repairs` lists, by case, every change to a header."""

    folder: Path
    training: list[str]
    test: list[str]
    ircadb_patients_in_training: list[int]
    repairs: dict[str, list[str]]
    lesions_removed: dict[str, int]
    warnings: list[str]


def build_dataset(request: Request, cases: Sequence[Case], problems: Problems, workers: int | None) -> Conversion:
    """Write the dataset, or raise UserError with `problems` and all those that the cases' contents add."""
    destination, by_name = request.destination, {case.name: case for case in cases}
    with problems.noted():
        check_task(request.task)
    with problems.noted():
        destination.check({*request.sources, *(file.path for case in cases for file in case.files)})
    if problems:
        with suppress(KeyboardInterrupt):
            description = "Cannot convert; looking for further problems (Ctrl-C lists those found)"
            for_each_case(check_case, by_name, problems, description, workers)
        problems.raise_if_any()

    with destination.claimed():
        convert = partial(
            convert_case,
            folder=destination.unfinished,
            receipts=destination.receipts,
            task=request.task,
            min_lesion_voxels=request.min_lesion_voxels,
        )
        receipts = for_each_case(convert, by_name, problems, "Converting", workers)
        problems.raise_if_any()
        destination.keep_only({Path(name) for receipt in receipts.values() for name in receipt.sizes})
        conversion = _summary(destination, cases, receipts)
        _write_json(destination.unfinished / "dataset.json", _description(request, conversion, receipts))
        if request.validation:
            training = [name for name in conversion.training if name not in request.validation]
            _write_json(destination.unfinished / "splits_final.json", [{"train": training, "val": request.validation}])
        destination.publish()
    return conversion


def _summary(destination: Destination, cases: Sequence[Case], receipts: dict[str, Receipt]) -> Conversion:
    warnings = [f"{name}: {warning}" for name, receipt in receipts.items() for warning in receipt.warnings]
    for stale in destination.derived_folders():
        warnings.append(f"{stale} was made from an earlier dataset. Move it away, then plan and train again.")
    training = [case for case in cases if case.in_training]
    return Conversion(
        folder=destination.folder,
        training=[case.name for case in training],
        test=[case.name for case in cases if not case.in_training],
        ircadb_patients_in_training=[case.ircadb_patient for case in training if case.ircadb_patient],
        repairs={name: receipt.repairs for name, receipt in receipts.items() if receipt.repairs},
        lesions_removed={
            name: receipt.lesions_removed for name, receipt in receipts.items() if receipt.lesions_removed
        },
        warnings=warnings,
    )


def _description(request: Request, conversion: Conversion, receipts: dict[str, Receipt]) -> dict[str, Any]:
    """dataset.json. nnU-Net copies it into models, which people share, so it names no local folder."""
    return {
        "name": request.destination.name,
        "reference": request.reference,
        "channel_names": {"0": "CT"},
        **LABELS[request.task],
        "numTraining": len(conversion.training),
        "file_ending": ".nii.gz",
        "overwrite_image_reader_writer": "SimpleITKIOWithReorient",
        "nnunet_ext": {
            "format_version": FORMAT_VERSION,
            "source": request.source,
            "source_names": sorted({source.name for source in request.sources}),
            "options": {"task": request.task, "min_lesion_voxels": request.min_lesion_voxels, **request.options},
            "repairs": conversion.repairs,
            "lesions_removed": conversion.lesions_removed,
            "ircadb_patients_in_training": conversion.ircadb_patients_in_training,
            "test_cases": conversion.test,
            "liver_slices": {name: receipt.liver_slices for name, receipt in receipts.items() if receipt.liver_slices},
        },
    }


def _write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")
