"""Six coarse phantoms, really converted and planned, and a bench on which to train them in a second or two."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.run.run_training import get_trainer_from_args, maybe_load_checkpoint, run_training
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from nnunetv2.utilities.utils import get_filenames_of_train_images_and_targets

from dataset_conversion.lits import convert_lits
from nnunet_ext.imaging.io import write_volume
from nnunet_ext.imaging.phantom import make_phantom
from nnunet_ext.paths import environment
from nnunet_ext.training.presets import Preset
from nnunet_ext.workflows.plan import plan

DATASET, PLANS, FULLRES = "Dataset001_LiTS", "tinyPlans", "3d_fullres"
CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]
PRESET = Preset(plans_name=PLANS, spacing=lambda _: (16.0,) * 3, patch=(12, 16, 20), batch_size=2, fast_resampling=True)


def prepare(root):
    for name in ("source", "raw", "preprocessed"):
        (root / name).mkdir()
    for number in range(6):
        for volume, name in zip(make_phantom(number, spacing=8), ("volume", "segmentation"), strict=True):
            write_volume(volume, root / "source" / f"{name}-{number}.nii.gz")
    with environment(**{f"nnUNet_{name}": str(root / name) for name in ("raw", "preprocessed", "results")}):
        convert_lits([root / "source"], 1, workers=1)
        file = plan(1, PRESET, workers=1)
    plans = json.loads(file.read_text())
    plans["configurations"][FULLRES]["architecture"]["arch_kwargs"].update(
        n_stages=3,
        features_per_stage=[8, 16, 32],
        kernel_sizes=[[3, 3, 3]] * 3,
        strides=[[1, 1, 1], [2, 2, 2], [2, 2, 2]],
        n_conv_per_stage=[2] * 3,
        n_conv_per_stage_decoder=[2] * 2,
    )
    file.write_text(json.dumps(plans))
    cases = [f"lits_{number:03d}" for number in range(6)]
    splits = [{"train": [case for case in cases if case not in val], "val": val} for val in (cases[:3], cases[3:])]
    (file.parent / "splits_final.json").write_text(json.dumps(splits))
    return root


class Lab:
    """A private copy of the tiny dataset, with nnU-Net's variables pointing at it."""

    def __init__(self, source, root, monkeypatch):
        self.root = root
        for name in ("raw", "preprocessed"):
            shutil.copytree(source / name, root / name)
        for name in ("results", "recipes"):
            (root / name).mkdir()
        for name in ("raw", "preprocessed", "results"):
            monkeypatch.setenv(f"nnUNet_{name}", str(root / name))
        monkeypatch.setenv("NNUNET_EXT_RECIPES", str(root / "recipes"))
        monkeypatch.setenv("nnUNet_n_proc_DA", "0")
        monkeypatch.setenv("nnUNet_compile", "false")
        self.raw, self.prepared = root / "raw" / DATASET, root / "preprocessed" / DATASET

    def recipe(self, name, text):
        path = self.root / "recipes" / f"{name}.yaml"
        path.write_text(text)
        return path

    def edit(self, name, change):
        content = json.loads((self.prepared / name).read_text())
        change(content)
        (self.prepared / name).write_text(json.dumps(content))

    def edit_configuration(self, architecture=(), **settings):
        def change(plans):
            plans["configurations"][FULLRES].update(settings)
            plans["configurations"][FULLRES]["architecture"]["arch_kwargs"].update(architecture)

        self.edit(f"{PLANS}.json", change)

    def preprocess(self, configuration=FULLRES, plans=PLANS):
        """What nnUNetv2_preprocess does, without starting processes."""
        manager = PlansManager(str(self.prepared / f"{plans}.json"))
        dataset = json.loads((self.prepared / "dataset.json").read_text())
        settings = manager.get_configuration(configuration)
        folder = self.prepared / settings.data_identifier
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for case, files in get_filenames_of_train_images_and_targets(str(self.raw), dataset).items():
            DefaultPreprocessor(verbose=False).run_case_save(
                str(folder / case), files["images"], files["label"], manager, settings, dataset
            )

    def model(self, name, configuration=FULLRES, plans=PLANS):
        return self.root / "results" / DATASET / f"{name}__{plans}__{configuration}"

    def trainer(self, name, fold=0, *, resume=False, configuration=FULLRES, plans=PLANS, device=CPU):
        trainer = get_trainer_from_args("1", configuration, fold, name, plans, resume, device)
        maybe_load_checkpoint(trainer, resume, False)
        return trainer

    def train(self, name, fold=0, **options):
        """Training without the final validation."""
        trainer = self.trainer(name, fold, **options)
        trainer.run_training()
        return trainer

    def run(self, name, fold=0, configuration=FULLRES, plans=PLANS, device=CPU, **options):
        """All of nnUNetv2_train. Returns the fold's folder."""
        run_training("1", configuration, fold, name, plans, device=device, **options)
        return self.model(name, configuration, plans) / f"fold_{fold}"

    def start(self, name, *flags, **options):
        """The real command, in a process group of its own."""
        command = [tool("nnUNetv2_train"), "1", FULLRES, "0", "-tr", name, "-p", PLANS, "-device", "cpu", *flags]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        return subprocess.Popen(command, cwd=self.root, start_new_session=True, **options)

    def images(self):
        return sorted((self.raw / "imagesTr").iterdir())

    def predict(self, model, images, output, folds=(0,), **options):
        predictor = nnUNetPredictor(device=CPU, allow_tqdm=False)
        predictor.initialize_from_trained_model_folder(str(model), folds)
        output.mkdir()
        predictor.predict_from_files_sequential(str(images), str(output), **options)
        return predictor


def tool(name):
    return str(Path(sys.executable).with_name(name))


def steps(fold):
    with (Path(fold) / "steps.csv").open() as stream:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(stream)]


def checkpoint(fold, name="final"):
    return torch.load(Path(fold) / f"checkpoint_{name}.pth", weights_only=False)


def same_weights(first, second):
    first, second = first["network_weights"], second["network_weights"]
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def after_each_step(trainer, action):
    """Call `action(step_number, output)` when each training step has run."""
    step = trainer.train_step

    def train_step(batch):
        output = step(batch)
        action(trainer.run_state.steps + 1, output)
        return output

    trainer.train_step = train_step
