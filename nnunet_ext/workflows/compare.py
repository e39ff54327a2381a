"""Evaluating one method and comparing several, from folders to a report."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.cases import listed
from nnunet_ext.evaluation.caveats import assumptions_made, doubts_about
from nnunet_ext.evaluation.history import read_history
from nnunet_ext.evaluation.labels import Labels
from nnunet_ext.evaluation.report.output import prepare_output, write_output
from nnunet_ext.evaluation.report.overlays import draw_overlays
from nnunet_ext.evaluation.result import Cost, MethodResult, Result
from nnunet_ext.evaluation.scoring import score_cases
from nnunet_ext.evaluation.selection import select_cases
from nnunet_ext.evaluation.settings import DEFAULT_SETTINGS, MetricSettings
from nnunet_ext.evaluation.sources import Method, Reference, find_method, find_reference
from nnunet_ext.evaluation.statistics import compare_with_baseline
from nnunet_ext.evaluation.summary import summarize
from nnunet_ext.workflows.leaks import check_unseen
from nnunet_ext.workflows.raw_lits import repair_headers

_NNUNET_SUBFOLDER = re.compile(r"validation|postprocessed|fold_\w+")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What `evaluate` and `compare` share.

    Labels come from the nearest `dataset.json` unless given; `prediction_labels` apply to each method whose model is
    not named. `common_cases` scores only the cases that every method predicted. `allow_seen` turns the refusal of
    training patients into a warning. `folds` limits model folders to those folds.
    """

    metrics: MetricSettings = DEFAULT_SETTINGS
    reference_labels: Labels | None = None
    prediction_labels: Labels | None = None
    common_cases: bool = False
    allow_seen: bool = False
    folds: tuple[str, ...] = ()
    workers: int | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise UserError(f"--workers is {self.workers}. Give 1 or more.")


DEFAULT_OPTIONS = Options()


def evaluate(
    reference: Path,
    prediction: Path,
    output: Path | None = None,
    images: Path | None = None,
    *,
    model: Path | None = None,
    title: str | None = None,
    notice: str | None = None,
    options: Options = DEFAULT_OPTIONS,
) -> Result:
    """Score one folder of predictions, or a model folder's validation cases, without importing torch."""
    folder = prediction.resolve()
    telling = next(part for part in (folder, *folder.parents) if not _NNUNET_SUBFOLDER.fullmatch(part.name))
    name = folder.relative_to(telling.parent).as_posix()
    models = {name: model} if model else {}
    return compare(
        reference,
        {name: prediction},
        output,
        images,
        models=models,
        cost=False,
        title=title,
        notice=notice,
        options=options,
    )


def compare(
    reference: Path,
    methods: Mapping[str, Path],
    output: Path | None = None,
    images: Path | None = None,
    *,
    models: Mapping[str, Path] | None = None,
    cost: bool = True,
    title: str | None = None,
    notice: str | None = None,
    options: Options = DEFAULT_OPTIONS,
) -> Result:
    """Score prediction or model folders on the same cases, and test each against the first.

    The files are written only if `output` is given; `images` then adds overlays, and `title` and `notice` head the
    report. `models` names the model folder behind a method's predictions. `cost` measures each known model's network.
    """
    models = models or {}
    if not methods:
        raise UserError("There is nothing to score. Give at least one NAME=FOLDER.")
    if unknown := models.keys() - methods.keys():
        raise UserError(f"--model names {listed(unknown)}, but the methods are {listed(methods)}. Use one of those.")
    truth = find_reference(reference, options.reference_labels)
    found = [
        find_method(
            name, folder, truth, models.get(name), None if name in models else options.prediction_labels, options.folds
        )
        for name, folder in methods.items()
    ]
    cases, warnings = select_cases(truth, found, images, options.common_cases)
    labels = _shared_labels(truth, found)
    for method in found:
        warnings += check_unseen(method, [case.name for case in cases], options.allow_seen)
    histories = [tuple(map(read_history, method.folds)) for method in found]
    if output:
        prepare_output(output)

    scores, repairs = score_cases(cases, labels, repair_headers, options.metrics, options.workers)
    warnings += [f"{repair}: {listed(names)}." for repair, names in repairs.items()]
    results = {}
    for method, own, history in zip(found, scores, histories, strict=True):
        network = _measure(method.name, method.model, warnings) if cost and method.model else None
        results[method.name] = MethodResult(own, summarize(own), history, network)
        warnings += doubts_about(method, results[method.name])
    differences, verdicts = compare_with_baseline({name: result.cases for name, result in results.items()})
    result = Result(
        results, differences, verdicts, options.metrics, warnings, assumptions_made(truth, found, labels[0][0])
    )

    if output:
        overlays, problems = draw_overlays(result, cases, labels, repair_headers)
        result.warnings.extend(problems)
        write_output(result, output, overlays, title, notice)
    return result


def _shared_labels(reference: Reference, methods: Sequence[Method]) -> list[tuple[Labels, Labels]]:
    """For each method, the reference's labels and its own, with only the structures that all of them have."""
    shared = {
        structure: values
        for structure, values in reference.labels.structures.items()
        if all(structure in method.labels.structures for method in methods)
    }
    if not shared:
        sides = "; ".join(f"{method.name} has {method.labels}" for method in methods)
        raise UserError(
            f"No structure is common to all: the reference has {reference.labels}; {sides}. Score them separately, or "
            "correct the labels with --reference-labels, --prediction-labels or --model."
        )
    return [(Labels(shared, reference.labels.known, reference.labels.ignored), method.labels) for method in methods]


def _measure(name: str, model: Path, warnings: list[str]) -> Cost | None:
    from nnunet_ext.training.cost import measure_cost  # Imports torch.

    try:
        cost = measure_cost(model)
    except UserError as error:
        warnings.append(f"{name}: its network's cost was not measured. {error}")
        return None
    return Cost(cost.parameters, cost.operations, cost.inference_seconds, cost.patch_size, cost.device)
