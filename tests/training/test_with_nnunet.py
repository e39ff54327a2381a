"""The rest of nnU-Net, used with our trainers."""

import json
import os
import shutil
import subprocess
import sys
from copy import deepcopy

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from nnunetv2.ensembling.ensemble import ensemble_folders
from nnunetv2.evaluation.evaluate_predictions import compute_metrics_on_folder2
from nnunetv2.evaluation.find_best_configuration import find_best_configuration
from nnunetv2.experiment_planning.experiment_planners.residual_unets.residual_encoder_unet_planners import (
    nnUNetPlannerResEncM,
)
from nnunetv2.model_sharing.model_export import export_pretrained_model
from nnunetv2.model_sharing.model_import import install_model_from_zip_file
from nnunetv2.postprocessing.remove_connected_components import apply_postprocessing_to_folder
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from tiny_dataset import DATASET, FULLRES, PLANS, checkpoint, steps, tool

from nnunet_ext.paths import environment
from nnunet_ext.registration import TRAINER_FOLDER

BOTH = ["DAUNetTrainer_2steps", "RMCNetTrainer_2steps"]


def labels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


@pytest.fixture
def threads_for_processes(monkeypatch):
    """nnU-Net's tools start a dozen pools, each of whose processes takes seconds to import torch."""
    from multiprocessing.context import SpawnContext
    from multiprocessing.pool import ThreadPool

    monkeypatch.setattr(SpawnContext, "Pool", lambda _self, _processes=None: ThreadPool(1))


def test_the_real_commands_train_and_predict_and_the_model_learns(lab):
    name = "RMCNetTrainer_150steps_seed0"
    process = lab.start(name)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    fold = lab.model(name) / "fold_0"
    assert json.loads((fold / "validation" / "summary.json").read_text())["mean"]["1"]["Dice"] > 0.7
    options = f"-d 1 -c {FULLRES} -f 0 -tr {name} -p {PLANS} -device cpu -npp 0 -nps 0".split()
    subprocess.run([tool("nnUNetv2_predict"), "-i", lab.raw / "imagesTr", "-o", lab.root / "out", *options], check=True)
    predicted, validated = (labels(folder / "lits_000.nii.gz") for folder in (lab.root / "out", fold / "validation"))
    assert (predicted != validated).sum() <= 10  # their inputs are resampled apart, and differ in the last bit


def test_a_users_subclass_in_their_own_folder_is_found_beside_ours(lab, monkeypatch):
    (lab.root / "mine").mkdir()
    (lab.root / "mine" / "my_trainers.py").write_text(
        "import torch\n"
        "from nnunet_ext.training.trainers import DAUNetTrainer\n"
        "class MyTrainer(DAUNetTrainer):\n"
        "    def __init__(self, plans, configuration, fold, dataset_json, device=torch.device('cuda')):\n"
        "        super().__init__(plans, configuration, fold, dataset_json, device)\n"
        "        self.num_epochs, self.num_iterations_per_epoch, self.num_val_iterations_per_epoch = 2, 3, 1\n"
        "        self.initial_lr, self.enable_deep_supervision = 0.003, False\n"
    )
    monkeypatch.setenv("nnUNet_extTrainer", str(lab.root / "mine"))
    script = "import os, sys; print(os.environ['nnUNet_extTrainer']); assert not {'numpy', 'torch'} & set(sys.modules)"
    folders = subprocess.run([sys.executable, "-c", script], cwd=lab.root, capture_output=True, text=True, check=True)
    assert folders.stdout.strip().split(os.pathsep) == [str(lab.root / "mine"), TRAINER_FOLDER]
    monkeypatch.setenv("nnUNet_extTrainer", folders.stdout.strip())
    fold = lab.run("MyTrainer")
    assert len(steps(fold)) == 6
    assert checkpoint(fold)["logging"]["lrs"][0] == 0.003
    assert type(lab.predict(fold.parent, lab.raw / "imagesTr", lab.root / "out").network).__name__ == "DAUNet"
    assert lab.train("RMCNetTrainer_1steps").run_state.finished


@pytest.mark.usefixtures("threads_for_processes")
def test_the_final_validation_writes_what_nnunets_own_does(lab):
    trainer = lab.train("nnUNetTrainer_3steps")
    folder = lab.model("nnUNetTrainer_3steps") / "fold_0" / "validation"
    trainer.perform_actual_validation(True)
    ours = shutil.move(folder, lab.root / "ours")
    nnUNetTrainer.perform_actual_validation(trainer, True)
    assert sorted(path.name for path in ours.iterdir()) == sorted(path.name for path in folder.iterdir())
    assert json.loads((ours / "summary.json").read_text()) == json.loads((folder / "summary.json").read_text())
    np.testing.assert_allclose(*(np.load(side / "lits_001.npz")["probabilities"] for side in (ours, folder)), atol=1e-6)


@pytest.mark.usefixtures("threads_for_processes")
def test_npz_best_configuration_ensembling_and_postprocessing(lab):
    for name in BOTH:
        for fold in (0, 1):
            assert len(list(lab.run(name, fold, export_validation_probabilities=True).glob("validation/*.npz"))) == 3
        lab.predict(lab.model(name), lab.raw / "imagesTr", lab.root / name, (0, 1), save_probabilities=True)
    models = [{"plans": PLANS, "configuration": FULLRES, "trainer": name} for name in BOTH]
    best = find_best_configuration(1, models, allow_ensembling=True, num_processes=1, folds=(0, 1))
    assert len(best["all_results"]) == 3
    ensemble_folders([str(lab.root / name) for name in BOTH], str(lab.root / "ensemble"), num_processes=1)
    mean = np.mean([np.load(lab.root / name / "lits_000.npz")["probabilities"] for name in BOTH], axis=0)
    assert np.mean(labels(lab.root / "ensemble" / "lits_000.nii.gz") == mean.argmax(0)) > 0.9999
    functions, arguments = np.load(best["best_model_or_ensemble"]["postprocessing_file"], allow_pickle=True)
    files = [str(lab.model(BOTH[0]) / name) for name in ("plans.json", "dataset.json")]
    apply_postprocessing_to_folder(str(lab.root / "ensemble"), str(lab.root / "final"), functions, arguments, *files, 1)
    compute_metrics_on_folder2(str(lab.raw / "labelsTr"), str(lab.root / "final"), *files[::-1], num_processes=1)
    assert len(json.loads((lab.root / "final" / "summary.json").read_text())["metric_per_case"]) == 6


def test_export_to_and_install_from_a_zip(lab, monkeypatch):
    fold = lab.run(BOTH[0])
    lab.predict(fold.parent, lab.raw / "imagesTr", lab.root / "before")
    export_pretrained_model(1, str(lab.root / "model.zip"), (FULLRES,), BOTH[0], PLANS, (0,))
    (lab.root / "other").mkdir()
    monkeypatch.setenv("nnUNet_results", str(lab.root / "other"))
    install_model_from_zip_file(str(lab.root / "model.zip"))
    lab.predict(lab.root / "other" / DATASET / fold.parent.name, lab.raw / "imagesTr", lab.root / "after")
    assert np.array_equal(*(labels(lab.root / name / "lits_000.nii.gz") for name in ("before", "after")))


@pytest.mark.parametrize("family", ["DAUNetTrainer", "RMCNetTrainer"])
def test_pretrained_weights(lab, family):
    source = lab.train(f"{family}_2steps").output_folder
    lab.recipe(f"{family}_still", "optimizer: {learning_rate: 1e-12}")
    fold = lab.run(f"{family}_still_1steps", pretrained_weights=f"{source}/checkpoint_final.pth")
    old, new = (checkpoint(folder)["network_weights"] for folder in (source, fold))
    for key in (key for key in old if old[key].ndim == 5):
        assert torch.allclose(old[key], new[key], atol=1e-6) == (".seg_layers." not in key)


def test_fast_unets_weights_load_into_nnunets_own_network(lab):
    fast = lab.train("FastUNetTrainer_2steps")
    stock = nnUNetTrainer.build_network_architecture(fast.plans_manager, fast.configuration_manager, 1, 3)
    stock.load_state_dict(checkpoint(fast.output_folder)["network_weights"])
    x = torch.randn(1, 1, 12, 16, 20)
    torch.testing.assert_close(stock(x), fast.network(x), atol=0.1 if fast.network.in_bfloat16 else 1e-3, rtol=0.05)


@pytest.mark.parametrize("name", [*BOTH, "FastUNetTrainer_2steps"])
def test_the_resenc_planner(lab, name):
    with environment(nnUNet_n_proc_DA="1"):
        nnUNetPlannerResEncM(1, overwrite_target_spacing=[16.0] * 3).plan_experiment()
    lab.preprocess(plans="nnUNetResEncUNetMPlans")
    assert len(list(lab.run(name, plans="nnUNetResEncUNetMPlans").glob("validation/*.nii.gz"))) == 3


@pytest.mark.parametrize("name", ["DAUNetTrainer_2steps", "RMCNetTrainer_paper_2steps"])
def test_the_cascade(lab, name):
    def add_stages(plans):
        low = {
            "inherits_from": FULLRES,
            "data_identifier": "low",
            "spacing": [24.0] * 3,
            "next_stage": "3d_cascade_fullres",
        }
        plans["configurations"] |= {
            "3d_lowres": low,
            "3d_cascade_fullres": {"inherits_from": FULLRES, "previous_stage": "3d_lowres"},
        }

    lab.edit(f"{PLANS}.json", add_stages)
    lab.preprocess("3d_lowres")
    lab.run(name, "all", "3d_lowres")
    fold = lab.run(name, 0, "3d_cascade_fullres")
    assert next(iter(checkpoint(fold)["network_weights"].values())).shape[1] == 3
    assert len(list(fold.glob("validation/*.nii.gz"))) == 3


@pytest.mark.parametrize("name", [*BOTH, "DAUNetTrainer_paper_2steps", "RMCNetTrainer_paper_2steps"])
@pytest.mark.parametrize("regions", [False, True])
def test_anisotropy_two_channels_regions_and_an_ignore_label(lab, name, regions):
    for image in list((lab.raw / "imagesTr").iterdir()):
        shutil.copy(image, str(image).replace("_0000", "_0001"))
    for path in (lab.raw / "labelsTr").iterdir():
        mask = sitk.ReadImage(path)
        mask[:, :, :3] = 3
        sitk.WriteImage(mask, path)
    names = {"background": 0, "liver": [1, 2] if regions else 1, "tumor": 2, "ignore": 3}
    changes = {"channel_names": {"0": "CT", "1": "CT"}, "labels": names, "regions_class_order": [1, 2]}
    lab.edit("dataset.json", lambda dataset: dataset.update(changes))
    key = "foreground_intensity_properties_per_channel"
    lab.edit(f"{PLANS}.json", lambda plans: plans[key].update({"1": plans[key]["0"]}))
    lab.edit_configuration(
        {"strides": [[1, 1, 1], [1, 2, 2], [2, 2, 2]], "kernel_sizes": [[1, 3, 3], [3, 3, 3], [3, 3, 3]]},
        patch_size=[20, 48, 56],
        normalization_schemes=["CTNormalization"] * 2,
        use_mask_for_norm=[False] * 2,
    )
    lab.preprocess()
    lab.edit("splits_final.json", lambda splits: splits[0].update(val=["lits_000"]))
    fold = lab.run(name, export_validation_probabilities=True)
    assert np.isfinite([row["loss"] for row in steps(fold)]).all()
    assert np.load(fold / "validation" / "lits_000.npz")["probabilities"].shape == (2 if regions else 3, 24, 32, 40)


def test_2d_works_with_the_plans_network_and_is_refused_for_the_papers(lab):
    def add_2d(plans):
        flat = deepcopy(plans["configurations"][FULLRES]) | {"patch_size": [16, 20], "spacing": [16.0] * 2}
        flat["architecture"]["arch_kwargs"].update(
            conv_op="torch.nn.Conv2d",
            norm_op="torch.nn.InstanceNorm2d",
            kernel_sizes=[[3, 3]] * 3,
            strides=[[1, 1], [2, 2], [2, 2]],
        )
        plans["configurations"]["2d"] = flat | {"data_identifier": "flat"}

    lab.edit(f"{PLANS}.json", add_2d)
    lab.preprocess("2d")
    for name in BOTH:
        with pytest.raises(SystemExit, match="Use 3d_fullres"):
            lab.trainer(name, configuration="2d")
    assert len(list(lab.run("FastUNetTrainer_2steps", 0, "2d").glob("validation/*.nii.gz"))) == 3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("name", [*BOTH, "RMCNetTrainer_paper_2steps", "nnUNetTrainer_2steps"])
def test_a_model_trained_on_cuda_predicts_on_the_cpu(lab, monkeypatch, name):
    monkeypatch.setenv("nnUNet_n_proc_DA", "2")
    fold = lab.run(name, device=torch.device("cuda"))
    lab.predict(fold.parent, lab.raw / "imagesTr", lab.root / "out")
    assert (
        np.mean(labels(lab.root / "out" / "lits_000.nii.gz") == labels(fold / "validation" / "lits_000.nii.gz")) > 0.98
    )
