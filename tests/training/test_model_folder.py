import json
import shutil
from collections import namedtuple

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from nnunetv2.run.run_training import get_trainer_from_args
from tiny_dataset import FULLRES, PLANS, checkpoint

from nnunet_ext.training import preflight

NAME = "RMCNetTrainer_mine_2steps"


@pytest.fixture
def recipe(lab):
    path = lab.recipe("RMCNetTrainer_mine", "network: {widths: [4, 8, 8]}\naugmentation: {mirror: false}")
    lab.train(NAME)
    return path


@pytest.mark.parametrize("fate", ["edited", "broken", "gone"])
def test_a_model_outlives_its_recipe(lab, recipe, fate):
    if fate == "gone":
        recipe.unlink()
    else:
        recipe.write_text("network: {widths: [8, 8]}" if fate == "edited" else "netwrok: [")
    assert (lab.run(NAME, only_run_validation=True) / "validation" / "summary.json").is_file()
    moved = shutil.move(lab.model(NAME), lab.root / "elsewhere")
    predictor = lab.predict(moved, lab.raw / "imagesTr", lab.root / "out")
    assert len(predictor.network.encoder.stages) == 3
    assert predictor.allowed_mirroring_axes is None


def test_a_changed_recipe_is_not_mixed_into_other_folds(lab, recipe):
    plans, original = (lab.model(NAME) / "plans.json").read_bytes(), recipe.read_text()
    recipe.write_text(original + "\noptimizer: {learning_rate: 0.02}")
    with pytest.raises(SystemExit, match=r"optimizer.learning_rate: 0.01 -> 0.02"):
        lab.train(NAME, 1)
    assert (lab.model(NAME) / "plans.json").read_bytes() == plans
    recipe.write_text(original + "\ndescription: only the words changed")
    assert checkpoint(lab.train(NAME, 1).output_folder)["run_state"]["finished"]


def test_changed_plans_are_not_mixed_into_other_folds(lab):
    lab.train("nnUNetTrainer_1steps")
    lab.edit_configuration(batch_size=3)
    with pytest.raises(SystemExit, match="batch_size: 2 -> 3"):
        lab.train("nnUNetTrainer_1steps", 1)


def test_a_model_from_a_newer_release_says_so(lab, recipe):
    file = lab.model(NAME) / "plans.json"
    plans = json.loads(file.read_text())
    plans["nnunet_ext"]["format_version"] += 1
    file.write_text(json.dumps(plans))
    with pytest.raises(SystemExit, match="Upgrade nnunet-ext"):
        lab.predict(lab.model(NAME), lab.raw / "imagesTr", lab.root / "out")


def test_any_orientation_of_a_scan_gives_the_same_mask(lab):
    lab.train("RMCNetTrainer_paper_1steps_seed0")
    scan, folder = sitk.ReadImage(lab.raw / "imagesTr" / "lits_000_0000.nii.gz"), lab.root / "in"
    folder.mkdir()
    orientations = ["RAS", "LAS", "LPS", "SPR"]
    for code in orientations:
        sitk.WriteImage(sitk.DICOMOrient(scan, code), folder / f"{code}_0000.nii.gz")
    lab.predict(lab.model("RMCNetTrainer_paper_1steps_seed0"), folder, lab.root / "out")
    masks = [sitk.DICOMOrient(sitk.ReadImage(lab.root / "out" / f"{code}.nii.gz"), "RAS") for code in orientations]
    first, *others = map(sitk.GetArrayFromImage, masks)
    assert len(np.unique(first)) > 1
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("name", ["nnUNetTrainer_1steps", "DAUNetTrainer"])
@pytest.mark.parametrize(
    ("options", "message"),
    [({"fold": 2}, "no fold 2.*from 0 to 1"), ({"configuration": "3d_fulres"}, "Did you mean 3d_fullres")],
)
def test_mistakes_are_refused_before_any_folder_is_made(lab, name, options, message):
    with pytest.raises(SystemExit, match=message):
        lab.trainer(name, **options)
    assert not any((lab.root / "results").iterdir())


def test_cuda_without_a_gpu_names_the_remedy(lab, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="-device cpu"):
        get_trainer_from_args("1", FULLRES, 0, "DAUNetTrainer", PLANS)


def test_too_little_shared_memory_is_named_unless_no_worker_needs_it(lab, monkeypatch):
    monkeypatch.setenv("nnUNet_n_proc_DA", "2")
    monkeypatch.setattr(preflight, "SHARED_MEMORY", lab.root)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    with pytest.raises(SystemExit, match=r"shared memory.*--shm-size"):
        lab.train("nnUNetTrainer_1steps")
    assert lab.train("DAUNetTrainer_1steps").run_state.finished
