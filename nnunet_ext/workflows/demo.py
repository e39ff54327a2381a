"""The whole pipeline on generated phantoms, in a few minutes of CPU."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.run.run_training import run_training

from dataset_conversion.lits import convert_lits
from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.result import Result
from nnunet_ext.imaging.io import write_volume
from nnunet_ext.imaging.phantom import make_phantom
from nnunet_ext.paths import environment
from nnunet_ext.registration import register
from nnunet_ext.training.loading import loading_in_process
from nnunet_ext.training.presets import CONFIGURATION, Preset
from nnunet_ext.workflows.compare import compare
from nnunet_ext.workflows.plan import plan

DATASET = 1
TRAINING_CASES, VALIDATION_CASES, UNSEEN_CASES = 20, 2, 8
PRESET = Preset(
    plans_name="demoPlans", spacing=lambda _: (8.0, 8.0, 8.0), patch=(24, 32, 40), batch_size=2, fast_resampling=True
)
# Vanilla comes first: our trainers change how the process allocates memory, which would speed it up too.
TRAINERS = {"nnU-Net": "nnUNetTrainer", "DAUNet": "DAUNetTrainer", "RMCNet": "RMCNetTrainer"}
MARKER = "made-by-nnunet-ext-demo"
NOTICE = (
    "The data is synthetic: generated phantoms, not patients. The scores show that the pipeline works and that the "
    "models learn. They say nothing about which network is better on real CT."
)


def _fresh_work_folder(output: Path) -> Path:
    work = output.resolve() / "work"
    if (work / MARKER).is_file():
        shutil.rmtree(work)
    elif output.exists() and any(output.iterdir()):
        raise UserError(f"{output} holds files that no demo made. Choose a new or empty folder with -o.")
    for name in ("raw", "preprocessed", "results", "phantoms", "unseen/images", "unseen/labels"):
        (work / name).mkdir(parents=True)
    (work / MARKER).touch()
    return work


def _write_phantoms(work: Path) -> None:
    for number in range(TRAINING_CASES + VALIDATION_CASES + UNSEEN_CASES):
        names = (f"phantoms/volume-{number}", f"phantoms/segmentation-{number}")
        if number >= TRAINING_CASES + VALIDATION_CASES:
            names = (f"unseen/images/phantom_{number}_0000", f"unseen/labels/phantom_{number}")
        for volume, name in zip(make_phantom(number), names, strict=True):
            write_volume(volume, work / f"{name}.nii.gz")


@contextmanager
def _inside(work: Path) -> Iterator[None]:
    """Point nnU-Net at the demo's own folders, and its printing at a log."""
    folders = {f"nnUNet_{name}": str(work / name) for name in ("raw", "preprocessed", "results")}
    with environment(**folders), (work / "nnunet.log").open("a") as log, redirect_stdout(log):
        yield


def demo(output: Path, *, minutes: float = 0.9, announce: Callable[[str], None] = lambda _: None) -> Result:
    """Generate, convert, plan, train three models for `minutes` each, predict unseen phantoms and compare.

    Everything is written under `output`, the report as `report.html`. `announce` is told each stage as it begins.
    """
    register()
    work, device = _fresh_work_folder(output), torch.device("cpu")
    announce("Generating synthetic CT phantoms")
    _write_phantoms(work)
    announce("Converting them to an nnU-Net dataset, planning and preprocessing")
    with _inside(work):
        convert_lits([work / "phantoms"], DATASET, val_cases=range(VALIDATION_CASES))
        plans = plan(DATASET, PRESET, workers=min(os.process_cpu_count() or 1, 2))
    predictions, models = {}, {}
    for name, family in TRAINERS.items():
        trainer = f"{family}_{minutes:g}min"
        announce(
            f"Training {name} for {60 * minutes:.0f} s ({trainer}), then predicting {UNSEEN_CASES} unseen phantoms"
        )
        models[name] = work / "results" / plans.parent.name / f"{trainer}__{PRESET.plans_name}__{CONFIGURATION}"
        predictions[name] = work / "predictions" / family
        predictions[name].mkdir(parents=True)
        with _inside(work), loading_in_process():
            run_training(str(DATASET), CONFIGURATION, 0, trainer, PRESET.plans_name, device=device)
            predictor = nnUNetPredictor(device=device, allow_tqdm=False)
            predictor.initialize_from_trained_model_folder(str(models[name]), (0,))
            predictor.predict_from_files_sequential(str(work / "unseen/images"), str(predictions[name]))
    announce("Evaluating")
    return compare(
        work / "unseen/labels",
        predictions,
        output,
        work / "unseen/images",
        models=models,
        title="nnunet-ext demo on synthetic phantoms",
        notice=NOTICE,
    )
