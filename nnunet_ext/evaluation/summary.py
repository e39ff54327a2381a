"""From per-case scores to a method's summary. Missing a structure never improves a figure."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from nnunet_ext.evaluation.detection import IOU_THRESHOLDS, Detection
from nnunet_ext.evaluation.lesions import SIZE_CLASSES
from nnunet_ext.evaluation.metrics import CaseScores


@dataclass(frozen=True)
class Metric:
    """A field of `StructureScores`. `better` is 1 where higher is better, -1 where lower is, and 0 where neither."""

    key: str
    title: str
    unit: str
    better: int

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.unit})"

    @property
    def scale(self) -> int:
        return 100 if self.unit == "%" else 1


METRICS = {
    metric.key: metric
    for metric in (
        Metric("dice", "Dice", "%", 1),
        Metric("jaccard", "Jaccard", "%", 1),
        Metric("voe", "VOE", "%", -1),
        Metric("hd", "HD", "mm", -1),
        Metric("hd95", "HD95", "mm", -1),
        Metric("hd95_max", "HD95 max", "mm", -1),
        Metric("assd", "ASSD", "mm", -1),
        Metric("rmsd", "RMSD", "mm", -1),
        Metric("nsd", "NSD", "%", 1),
        Metric("precision", "Precision", "%", 1),
        Metric("recall", "Recall", "%", 1),
        Metric("rvd", "RVD", "%", 0),
    )
}


@dataclass(frozen=True)
class Spread:
    """Of `n` values. `sd` is the sample's."""

    n: int
    mean: float | None
    sd: float | None
    median: float | None

    @classmethod
    def of(cls, values: Iterable[float]) -> Spread:
        array = np.fromiter(values, float)
        if not len(array):
            return cls(0, None, None, None)
        sd = float(array.std(ddof=1)) if len(array) > 1 else None
        return cls(len(array), float(array.mean()), sd, float(np.median(array)))


@dataclass(frozen=True)
class StructureSummary:
    """`metrics` leaves out the cases where both masks are empty; `metrics_where_present` all with an empty reference.

    `missed` cases have the structure only in the reference, and `false_positive` ones only in the prediction.
    """

    metrics: dict[str, Spread]
    metrics_where_present: dict[str, Spread]
    dice_lits: float
    dice_global: float | None
    cases_present: int
    cases_missed: int
    cases_false_positive: int
    cases_both_empty: int
    false_positive_ml: float


@dataclass(frozen=True)
class SizeSummary:
    """The reference lesions of one size class. A missed lesion scores 0. `recall` is by IoU threshold."""

    dice: Spread
    jaccard: Spread
    recall: dict[str, float | None]


@dataclass(frozen=True)
class DetectionSummary:
    """All cases' lesions at one IoU threshold."""

    counts: Detection
    precision: float | None
    recall: float | None
    f1: float | None
    false_positives_per_case: float


@dataclass(frozen=True)
class Summary:
    """One method over all cases. `detection` and `by_size` are empty where tumours are not scored."""

    structures: dict[str, StructureSummary]
    detection: dict[str, DetectionSummary]
    by_size: dict[str, SizeSummary]
    tumor_burden_rmse: float | None


def case_values(cases: Mapping[str, CaseScores], structure: str, metric: str, *, present: bool) -> dict[str, float]:
    """The values that enter a mean or a test, by case; with `present`, only where the reference has the structure.

    Where just one mask is empty, a distance counts as the image's diagonal and an undefined precision as 0.
    """
    values = {}
    for name, case in cases.items():
        scores = case.structures[structure]
        if not (scores.reference_voxels or (scores.prediction_voxels and not present)):
            continue
        worst = case.diagonal_mm if METRICS[metric].unit == "mm" else 0.0 if metric == "precision" else None
        value = getattr(scores, metric)
        if (value := worst if value is None else value) is not None:
            values[name] = value
    return values


def summarize(cases: Mapping[str, CaseScores]) -> Summary:
    """Summarise one or more cases that were scored on the same structures."""
    lesions = [case.lesions for case in cases.values() if case.lesions]
    detection, by_size = {}, {}
    for name in IOU_THRESHOLDS if lesions else ():
        total = Detection.total(case.detection[name] for case in lesions)
        per_case = total.false_positives / len(lesions)
        detection[name] = DetectionSummary(total, total.precision, total.recall, total.f1, per_case)
    for size in SIZE_CLASSES if lesions else ():
        members = [lesion for case in lesions for lesion in case.references if lesion.size == size]
        by_size[size] = SizeSummary(
            Spread.of(lesion.dice for lesion in members),
            Spread.of(lesion.jaccard for lesion in members),
            {name: Spread.of(one.jaccard > iou for one in members).mean for name, iou in IOU_THRESHOLDS.items()},
        )
    burdens = [case.tumor_burden for case in cases.values() if case.tumor_burden]
    mean_square = Spread.of((predicted - true) ** 2 for true, predicted in burdens).mean
    structures = {name: _summarize_structure(cases, name) for name in next(iter(cases.values())).structures}
    return Summary(structures, detection, by_size, None if mean_square is None else math.sqrt(mean_square))


def _summarize_structure(cases: Mapping[str, CaseScores], structure: str) -> StructureSummary:
    def spreads(present: bool) -> dict[str, Spread]:
        return {key: Spread.of(case_values(cases, structure, key, present=present).values()) for key in METRICS}

    scores = [case.structures[structure] for case in cases.values()]
    voxels = sum(one.reference_voxels + one.prediction_voxels for one in scores)
    absent = [one for one in scores if not one.reference_voxels]
    return StructureSummary(
        metrics=spreads(present=False),
        metrics_where_present=spreads(present=True),
        dice_lits=float(np.mean([1.0 if one.dice is None else one.dice for one in scores])),
        dice_global=2 * sum(one.overlap_voxels for one in scores) / voxels if voxels else None,
        cases_present=len(scores) - len(absent),
        cases_missed=sum(one.recall is not None and not one.prediction_voxels for one in scores),
        cases_false_positive=sum(one.prediction_voxels > 0 for one in absent),
        cases_both_empty=sum(one.prediction_voxels == 0 for one in absent),
        false_positive_ml=sum((one.prediction_ml for one in absent), 0.0),
    )
