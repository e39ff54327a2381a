"""The output folder: `cases.csv`, `lesions.csv`, `summary.json`, `report.html` and `tables/`."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple, fields
from pathlib import Path
from typing import Any

from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.detection import IOU_THRESHOLDS, Detection
from nnunet_ext.evaluation.labels import TUMOR
from nnunet_ext.evaluation.metrics import StructureScores
from nnunet_ext.evaluation.report.formats import FORMATS, csv_text
from nnunet_ext.evaluation.report.overlays import Overlay
from nnunet_ext.evaluation.report.page import render_page
from nnunet_ext.evaluation.report.tables import build_tables
from nnunet_ext.evaluation.result import Result
from nnunet_ext.files import read_json, write_text

FORMAT_VERSION = 1
_SUMMARY = "summary.json"


def prepare_output(folder: Path) -> None:
    """Fail before any work if the folder cannot be written, or if it would lose a summary such as nnU-Net's."""
    if (folder / _SUMMARY).exists() and not {"format_version", "tables"} <= read_json(folder / _SUMMARY).keys():
        raise UserError(f"{folder / _SUMMARY} is another program's, and would be overwritten. Choose another -o.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"Cannot write into the folder {folder} ({error.strerror}). Choose another -o.") from error


def write_output(
    result: Result, folder: Path, overlays: Sequence[Overlay], title: str | None, notice: str | None
) -> None:
    """Replace an earlier run's files, and remove its tables that this one does not have."""
    tables = build_tables(result)
    files = {f"tables/{key}{end}": write(table) for key, table in tables.items() for end, write in FORMATS.items()}
    files["cases.csv"] = csv_text(_case_rows(result))
    files["lesions.csv"] = csv_text(_lesion_rows(result))
    files["report.html"] = render_page(result, tables, overlays, title, notice)
    summary = _summary(result) | {"notice": notice, "tables": list(tables)}
    files[_SUMMARY] = json.dumps(summary, indent=2, allow_nan=False) + "\n"

    (folder / "tables").mkdir(exist_ok=True)
    earlier = read_json(folder / _SUMMARY)["tables"] if (folder / _SUMMARY).exists() else []
    for path in list((folder / "tables").iterdir()):
        if path.stem in earlier and path.stem not in tables and path.suffix in FORMATS:
            path.unlink()
    for name, text in files.items():
        write_text(folder / name, text)


def _case_rows(result: Result) -> Iterator[list[object]]:
    rates = ["precision", "recall", "f1"]
    per_threshold = [field.name for field in fields(Detection)] + rates
    tumor_columns = [f"lesion_{column}_{key}" for key in IOU_THRESHOLDS for column in per_threshold]
    tumor_columns += ["reference_burden", "prediction_burden"]
    metrics = [field.name for field in fields(StructureScores)]
    yield ["case", "structure", *metrics, "diagonal_mm", *tumor_columns, "method"]
    for name, method in result.methods.items():
        for case, scores in method.cases.items():
            for structure, values in scores.structures.items():
                tumor: list[object] = [None] * len(tumor_columns)
                if structure == TUMOR and scores.lesions:
                    tumor = [
                        getattr(one, column) for one in scores.lesions.detection.values() for column in per_threshold
                    ]
                    tumor += scores.tumor_burden or (None, None)
                yield [case, structure, *astuple(values), scores.diagonal_mm, *tumor, name]


def _lesion_rows(result: Result) -> Iterator[list[object]]:
    yield ["case", "kind", "lesion", "voxels", "volume_mm3", "size", "dice", "jaccard", "pieces", "merged", "method"]
    for name, method in result.methods.items():
        for case, scores in method.cases.items():
            if not scores.lesions:
                continue
            kinds = {"reference": scores.lesions.references, "false_positive": scores.lesions.false_positives}
            for kind, lesions in kinds.items():
                for number, lesion in enumerate(lesions, start=1):
                    match = [lesion.dice, lesion.jaccard, lesion.pieces, int(lesion.merged)]
                    size = [lesion.voxels, lesion.volume_mm3, lesion.size]
                    yield [case, kind, number, *size, *(match if kind == "reference" else [None] * len(match)), name]


def _summary(result: Result) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "baseline": result.baseline,
        "cases": result.cases,
        "settings": asdict(result.settings),
        "verdicts": [asdict(verdict) | {"sentence": verdict.sentence} for verdict in result.verdicts],
        "warnings": result.warnings,
        "assumptions": result.assumptions,
        "methods": {
            name: asdict(method.summary)
            | {"cost": method.cost and asdict(method.cost)}
            | {"training": [{k: v for k, v in asdict(fold).items() if k != "curve"} for fold in method.training]}
            for name, method in result.methods.items()
        },
        "differences": {
            structure: {key: {name: asdict(one) for name, one in methods.items()} for key, methods in metrics.items()}
            for structure, metrics in result.differences.items()
        },
    }
