"""Running a study from start to end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.result import Result
from nnunet_ext.files import read_json
from nnunet_ext.inference.model import choose_device
from nnunet_ext.paths import dataset_folder
from nnunet_ext.registration import register
from nnunet_ext.training import preflight
from nnunet_ext.workflows.compare import Options, compare
from nnunet_ext.workflows.plan import fix_splits, is_prepared, prepare
from nnunet_ext.workflows.study.jobs import Job
from nnunet_ext.workflows.study.layout import Layout, Model, lay_out
from nnunet_ext.workflows.study.runners import log_file, run_locally, run_on_slurm
from nnunet_ext.workflows.study.settings import Study

Announce = Callable[[str], None]

CROSS_VALIDATION = "cross-validation"


@dataclass
class Outcome:
    """Each report's result by its folder, the main one first, and the cause of each job that failed."""

    reports: dict[Path, Result] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)


def _unprepared(layout: Layout) -> list[str]:
    study = layout.study
    used = dict.fromkeys(model.plans for model in layout.models)
    return [plans for plans in used if not is_prepared(study.dataset, plans, study.configuration)]


def _overview(layout: Layout, unprepared: list[str], device: str) -> str:
    rows = [("plan", plans) for plans in unprepared]
    jobs = [job for model in layout.models for job in layout.trainings(model)]
    jobs += [layout.prediction(model, test) for test in layout.tests for model in layout.models]
    rows += [(job.state(), job.name) for job in jobs] + [("compare", str(layout.output / "report.html"))]
    place = "Slurm" if layout.study.slurm is not None else "this machine"
    return "\n".join([f"{layout.study.title}, on {place} ({device}):", *(f"  {a:9} {b}" for a, b in rows)])


def _run(jobs: Sequence[Job], layout: Layout, device: str, outcome: Outcome, announce: Announce) -> None:
    jobs, logs, slurm = [job for job in jobs if job.state() != "finished"], layout.output / "logs", layout.study.slurm
    if not jobs:
        return
    logs.mkdir(exist_ok=True)
    announce(f"Running {len(jobs)} job(s). Their logs are in {logs}")
    gpus = torch.cuda.device_count()
    ended = run_locally(jobs, device, gpus, logs) if slurm is None else run_on_slurm(jobs, device, slurm, logs)
    for number, job in enumerate(ended, start=1):
        if job.state() == "finished":
            announce(f"{job.name}: done ({number} of {len(jobs)})")
        else:
            log = log_file(job, logs)
            lines = log.read_text(errors="replace").strip().splitlines() if log.is_file() else []
            outcome.failed[job.name] = f"Its log, {log}, ends: {lines[-1]}" if lines else "It never started."
            announce(f"{job.name}: FAILED. {outcome.failed[job.name]}")


def _report(layout: Layout, trained: list[Model], outcome: Outcome) -> None:
    """The first test set's report is the main one, and without any the cross-validation's."""
    study, raw = layout.study, dataset_folder("nnUNet_raw", layout.study.dataset)
    parts = []
    for test in layout.tests:
        jobs = {model.name: layout.prediction(model, test) for model in trained}
        methods = {name: job.folder for name, job in jobs.items() if job.state() == "finished"}
        parts.append((test.name, test.labels, test.images, methods))
    if study.folds != ["all"]:
        parts.append((CROSS_VALIDATION, raw / "labelsTr", raw / "imagesTr", {m.name: m.folder for m in trained}))
    for position, (name, labels, images, methods) in enumerate(parts):
        if not methods:
            continue
        folder, notice = layout.output / name if position else layout.output, None
        if missing := [model.name for model in layout.models if model.name not in methods]:
            notice = f"Incomplete: {'; '.join(missing)} failed. The baseline is {next(iter(methods))}."
        outcome.reports[folder] = compare(
            labels,
            methods,
            folder,
            images if images.is_dir() else None,
            models={model.name: model.folder for model in trained if model.name in methods},
            title=f"{study.title}: {name}",
            notice=notice,
            options=Options(folds=tuple(map(str, study.folds))),
        )


def run_study(study: Study, *, dry_run: bool = False, announce: Announce = lambda _: None) -> Outcome:
    """Do what is left of `study`. A job that fails costs only its own model a place in the reports."""
    register()
    layout, outcome = lay_out(study), Outcome()
    device = choose_device(study.device).type if study.slurm is None else study.device or "cuda"
    unprepared = _unprepared(layout)
    announce(_overview(layout, unprepared, device))
    if dry_run:
        return outcome
    layout.output.mkdir(parents=True, exist_ok=True)
    for plans in unprepared:
        announce(f"Planning and preprocessing {plans}")
        prepare(study.dataset, plans, study.configuration)
    prepared = dataset_folder("nnUNet_preprocessed", study.dataset)
    fix_splits(study.dataset)
    for model in layout.models:
        for fold in study.folds:
            preflight.check_data(read_json(prepared / f"{model.plans}.json"), study.configuration, fold)

    _run([job for model in layout.models for job in layout.trainings(model)], layout, device, outcome, announce)
    trained = [model for model in layout.models if all(job.state() == "finished" for job in layout.trainings(model))]
    if not trained:
        raise UserError("No model was trained, so there is no report. Remove the causes above, and run this again.")
    _run([layout.prediction(m, test) for test in layout.tests for m in trained], layout, device, outcome, announce)
    announce("Comparing")
    _report(layout, trained, outcome)
    return outcome
