"""Scoring files: each prediction is put on its reference's grid, and cases run side by side."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.cases import Case
from nnunet_ext.evaluation.labels import Labels
from nnunet_ext.evaluation.metrics import CaseMasks, CaseScores
from nnunet_ext.evaluation.settings import MetricSettings
from nnunet_ext.imaging.geometry import grid_difference, reoriented
from nnunet_ext.imaging.io import read_labels
from nnunet_ext.imaging.volume import Volume
from nnunet_ext.progress import track

_MOST_DEFAULT_WORKERS = 4
_MOST_PROBLEMS = 10


@dataclass(frozen=True)
class Pair:
    """A case's reference and another of its volumes. `repair` says what was done to their headers, if anything."""

    reference: Volume
    other: Volume
    repair: str | None = None


HeaderRepair = Callable[[Case, Pair], Pair]


def on_one_grid(case: Case, pair: Pair, other_path: Path, repair: HeaderRepair) -> Pair:
    """The pair with true headers, and with the other volume in the reference's orientation."""
    pair = repair(case, pair)
    other = reoriented(pair.other, pair.reference.affine)
    if difference := grid_difference(other, pair.reference):
        raise UserError(
            f"{other_path} is not on the grid of {case.reference}: it has {difference}. "
            "Check that both are of the same scan, and export it on that scan's own grid."
        )
    return Pair(pair.reference, other, pair.repair)


def score_cases(
    cases: Sequence[Case],
    labels: Sequence[tuple[Labels, Labels]],
    repair: HeaderRepair,
    settings: MetricSettings,
    workers: int | None,
) -> tuple[list[dict[str, CaseScores]], dict[str, set[str]]]:
    """Each method's scores by case, and the cases that each header repair touched. All bad files are named at once.

    `labels` holds the reference's and the prediction's for each method. Workers are threads, since the time is spent in
    libraries that release the interpreter.
    """

    def pack(case: Case, method: int) -> tuple[CaseMasks, str | None]:
        path = case.predictions[method]
        pair = on_one_grid(case, Pair(read_labels(case.reference), read_labels(path)), path, repair)
        try:
            masks = CaseMasks.of(pair.reference.array, pair.other.array, pair.reference.spacing, labels[method])
        except UserError as error:
            raise UserError(f"{path} against {case.reference}: {error}") from error
        return masks, pair.repair

    def score(case: Case, method: int) -> tuple[CaseScores, str | None]:
        masks, repaired = pack(case, method)
        return masks.score(settings), repaired

    scores: list[dict[str, CaseScores]] = [{} for _ in labels]
    repairs: dict[str, set[str]] = {}
    problems: dict[str, None] = {}
    pool = ThreadPoolExecutor(workers or min(_MOST_DEFAULT_WORKERS, os.process_cpu_count() or 1))
    try:
        jobs = [(case, index, pool.submit(score, case, index)) for case in cases for index in range(len(labels))]
        for case, index, job in track(jobs, "Scoring", len(jobs)):
            try:
                scores[index][case.name], repaired = job.result()
            except UserError as error:
                problems[f"Case {case.name}: {error}"] = None
                if len(problems) == _MOST_PROBLEMS:
                    problems[f"Stopped after {_MOST_PROBLEMS} problems."] = None
                    break
            else:
                if repaired:
                    repairs.setdefault(repaired, set()).add(case.name)
    finally:
        pool.shutdown(cancel_futures=True)
    if problems:
        raise UserError("\n".join(problems))
    return scores, repairs
