import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny_dataset import DEVICES

from nnunet_ext.training import synthetic_lesions
from nnunet_ext.training.synthetic_lesions import SyntheticLesions

INTENSITIES = {"mean": 100.0, "std": 40.0, "percentile_00_5": -20.0}


def painted(seed, spacing, device="cpu", liver_mm=80):
    np.random.seed(seed)
    torch.manual_seed(seed)
    shape = [round(100 / mm) for mm in spacing]
    labels = torch.zeros(1, *shape, dtype=torch.int16)
    labels[(0, *(slice(round(liver_mm / mm)) for mm in spacing))] = 1
    image = 0.1 * torch.randn(1, *shape)
    result = SyntheticLesions(1, 2, spacing, INTENSITIES)(image=image.to(device), segmentation=labels.to(device))
    return image, labels, result["image"].cpu(), result["segmentation"].cpu()


@pytest.mark.parametrize("device", DEVICES)
@given(seed=st.integers(0, 9999), spacing=st.sampled_from([(3, 3, 3), (5, 1.5, 1.5)]))
def test_only_the_liver_changes_and_what_is_labelled_is_darker(device, seed, spacing):
    image, labels, new_image, new_labels = painted(seed, spacing, device)
    assert set(labels.unique().tolist()) == {0, 1}
    assert torch.equal(new_labels > 0, labels > 0)
    assert torch.equal(new_image[labels == 0], image[labels == 0])
    assert (new_image <= image + 1e-2).all()
    assert new_image.min() >= -3
    if (new_labels == 2).any():
        assert 5 < 40 * (image - new_image)[new_labels == 2].mean() < 90


@pytest.mark.parametrize("spacing", [(1, 1, 1), (4, 1, 2)])
def test_a_lesion_has_its_size_in_millimetres_at_any_spacing(monkeypatch, spacing):
    for name, value in {"MOST_LESIONS": 1, "RADIUS_MM": (10, 10), "ELONGATION": 0, "ROUGHNESS": 0}.items():
        monkeypatch.setattr(synthetic_lesions, name, value)
    volumes = [int((painted(seed, spacing)[3] == 2).sum()) * np.prod(spacing) for seed in range(8)]
    assert max(volumes) == pytest.approx(4 / 3 * np.pi * 10**3, rel=0.05)


def test_a_sliver_of_liver_is_left_alone():
    image, labels, new_image, new_labels = painted(0, (3, 3, 3), liver_mm=20)
    assert torch.equal(image, new_image)
    assert torch.equal(labels, new_labels)


@pytest.mark.parametrize("is_ct", [True, False])
def test_a_recipe_paints_the_training_patches_of_ct_and_no_others(lab, monkeypatch, is_ct):
    monkeypatch.setattr(synthetic_lesions, "RADIUS_MM", (40, 40))
    if not is_ct:
        lab.edit_configuration(normalization_schemes=["ZScoreNormalization"])
    voxels = {}
    for share in (0, 1):
        lab.recipe(f"FastUNetTrainer_p{share}", f"augmentation: {{type: none, synthetic_lesions: {share}}}")
        trainer = lab.trainer(f"FastUNetTrainer_p{share}_seed1")
        trainer.on_train_start()
        for part in ("train", "val"):
            trainer._reseed(0)
            voxels[part, share] = int((next(getattr(trainer, f"dataloader_{part}"))["target"][0][0] == 2).sum())
    assert voxels["val", 1] == voxels["val", 0]
    assert (voxels["train", 1] > voxels["train", 0]) == is_ct
