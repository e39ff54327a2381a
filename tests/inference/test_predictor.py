import json
import shutil
from itertools import permutations

import numpy as np
import pytest
import torch
from downloads import refusal
from tiny_dataset import DEVICES

from nnunet_ext.imaging.geometry import reoriented
from nnunet_ext.imaging.io import read_labels, read_volume
from nnunet_ext.imaging.phantom import make_phantom
from nnunet_ext.imaging.volume import Volume
from nnunet_ext.inference import resampling, shelf
from nnunet_ext.inference.predictor import Predictor

SCAN, TRUTH = make_phantom(9, spacing=8)


def dice(first, second):
    return 2 * np.sum((first > 0) & (second > 0)) / (np.sum(first > 0) + np.sum(second > 0))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("exact", "half"), [(True, False), (False, False), (True, True)])
def test_two_folds_with_mirroring_agree_with_nnunets_predictor(lab, model_folder, monkeypatch, device, exact, half):
    monkeypatch.setattr(resampling, "FLOAT32_UP_TO", 0 if half else resampling.FLOAT32_UP_TO)
    monkeypatch.setattr(shelf, "KEPT_BYTES", 0 if half else shelf.KEPT_BYTES)
    (lab.root / "in").mkdir()
    scan = shutil.copy(lab.images()[0], lab.root / "in")
    lab.predict(model_folder, lab.root / "in", lab.root / "stock", folds=(0, 1))
    expected = read_labels(lab.root / "stock" / "lits_000.nii.gz").array
    found = Predictor(model_folder, device=device, exact=exact).predict(read_volume(lab.root / scan))
    assert dice(expected, read_labels(lab.raw / "labelsTr" / "lits_000.nii.gz").array) > 0.5
    assert dice(found.mask.array, expected) > 0.995
    assert found.work == 1 or not exact


def test_any_orientation_gives_the_same_mask(model_folder):
    predictor = Predictor(model_folder, [0], mirror=False)
    expected = predictor.predict(SCAN).mask
    for number, order in enumerate(permutations(range(3))):
        turned = reoriented(SCAN, np.eye(4)[:, [*order, 3]] * [(-1) ** number, -1, 1, 1])
        mask = predictor.predict(turned).mask
        assert mask.array.shape == turned.array.shape
        np.testing.assert_array_equal(reoriented(mask, SCAN.affine).array, expected.array)


@pytest.mark.parametrize("half", [False, True])
def test_very_large_logits_give_no_infinity(model_folder, monkeypatch, half):
    monkeypatch.setattr(resampling, "FLOAT32_UP_TO", 0 if half else resampling.FLOAT32_UP_TO)
    predictor = Predictor(model_folder, [0], exact=True)
    expected = predictor.predict(SCAN).mask.array
    with torch.no_grad():
        for parameter in predictor.model.networks[0].decoder.seg_layers.parameters():
            parameter *= 4096
    assert dice(predictor.predict(SCAN).mask.array, expected) > 0.99


@pytest.mark.parametrize(
    ("scan", "words"),
    [
        (TRUTH, "not CT in Hounsfield units"),
        (Volume(SCAN.array / 1000, SCAN.affine), "not CT in Hounsfield units"),
        (Volume(np.where(TRUTH.array, np.nan, SCAN.array), SCAN.affine), "NaN"),
        (Volume(SCAN.array, SCAN.affine / 1000), "too small"),
        (Volume(SCAN.array, SCAN.affine * 1000), "too large"),
    ],
)
def test_what_is_no_ct_is_refused(model_folder, scan, words):
    assert words in refusal(Predictor(model_folder, [0]).predict, scan)


@pytest.mark.parametrize("key", ["preprocessor_name", "resampling_fn_data"])
def test_unknown_preprocessing_is_refused(model_folder, tmp_path, key):
    file = shutil.copytree(model_folder, tmp_path / "model") / "plans.json"
    plans = json.loads(file.read_text())
    plans["configurations"]["3d_fullres"][key] = "Mine"
    file.write_text(json.dumps(plans))
    assert "prepares its images with Mine" in refusal(Predictor, file.parent)


def test_a_model_of_several_channels_is_refused(lab):
    lab.edit("dataset.json", lambda dataset: dataset["channel_names"].update({"1": "CT"}))
    trainer = lab.trainer("nnUNetTrainer_1steps")
    trainer.initialize()
    trainer.save_checkpoint(f"{trainer.output_folder}/checkpoint_final.pth")
    shutil.copy(lab.prepared / "dataset.json", trainer.output_folder_base)
    shutil.copy(lab.prepared / "tinyPlans.json", f"{trainer.output_folder_base}/plans.json")
    assert "takes 2 images" in refusal(Predictor, trainer.output_folder_base)
