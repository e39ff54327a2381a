import random

import numpy as np
import pytest
import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from scipy.ndimage import zoom
from tiny_dataset import DEVICES, steps

from nnunet_ext.training.device_transforms import AugmentedOnDevice, Blur, RotateAndScale, on_device, opening_geometry
from nnunet_ext.training.loading import make_repeatable

CASES = {
    "3d": ((12, 16, 20), (21, 22, 25), False, None),
    "thick slices": ((5, 16, 20), (5, 27, 26), True, None),
    "regions": ((12, 16, 20), (21, 22, 25), False, [(1, 2), (2,)]),
    "2d": ((16, 20), (27, 26), False, None),
}


def pipeline(patch, slice_by_slice, regions):
    scales = [[1] * len(patch), [0.5] * len(patch)]
    stock = nnUNetTrainer.get_training_transforms(patch, (-0.5, 0.5), scales, (0, 1), slice_by_slice, regions=regions)
    make_repeatable(stock)
    return stock


def sample(shape, seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    blobs = zoom(np.random.randint(-1, 3, [4] * len(shape)), np.array(shape) / 4, order=0)
    return {"image": torch.randn(2, *shape), "segmentation": torch.from_numpy(blobs[None]).short()}


@pytest.mark.parametrize("case", CASES)
def test_the_same_draws_give_batchgenerators_patches(case):
    patch, source, *options = CASES[case]
    stock = pipeline(patch, *options)
    ours = on_device(stock, torch.device("cpu"))
    assert {RotateAndScale, Blur} <= {type(getattr(step, "transform", step)) for step in ours.transforms}
    for seed in range(40):
        expected, found = stock(**sample(source, seed)), ours(**sample(source, seed))
        torch.testing.assert_close(found["image"], expected["image"], atol=2e-3, rtol=0)
        for level, truth in zip(found["segmentation"], expected["segmentation"], strict=True):
            assert level.dtype == truth.dtype
            assert (level != truth).float().mean() < 0.004  # nnU-Net counts its votes in float16


@pytest.mark.parametrize("case", CASES)
def test_the_needed_part_of_a_crop_gives_the_same_patch_as_all_of_it(case):
    patch, source, *options = CASES[case]
    transforms = on_device(pipeline(patch, *options), torch.device("cpu"))
    geometry, read = opening_geometry(transforms), []
    for seed in range(40):
        affine = geometry.draw()
        box = (slice(None), *(slice(*ends) for ends in geometry.needed([[0, size] for size in source], affine)))
        expected = transforms(**sample(source, seed), affine=affine)
        part = {key: values[box] for key, values in sample(source, seed).items()}
        read.append(part["segmentation"].numel() / np.prod(source))
        found = transforms(**part, affine=affine)
        torch.testing.assert_close(found["image"], expected["image"], atol=2e-3, rtol=0)
        assert (found["segmentation"][0] != expected["segmentation"][0]).float().mean() < 0.004
    assert np.mean(read) < 0.7


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_batches_are_augmented_where_they_are_trained_on(case, device):
    patch, source, *options = CASES[case]
    bare = {"crops": [sample(source, seed) for seed in range(20)]}
    batch = next(AugmentedOnDevice(iter([bare]), pipeline(patch, *options), torch.device(device)))
    assert batch["data"].shape == (20, 2, *patch)
    assert {batch["data"].device.type, *(level.device.type for level in batch["target"])} == {device}
    assert 0.5 < batch["data"].std() < 1.2
    assert set(batch["target"][0].unique().tolist()) == ({0, 1} if case == "regions" else {0, 1, 2})


@pytest.mark.parametrize("device", DEVICES)
def test_a_trainer_can_be_asked_to_augment_on_its_device(lab, monkeypatch, device):
    monkeypatch.setenv("NNUNET_EXT_AUGMENT", "device")
    trainer = lab.train("FastUNetTrainer_20steps_seed1", device=torch.device(device))
    assert isinstance(trainer.dataloader_train, AugmentedOnDevice)
    losses = [row["loss"] for row in steps(trainer.output_folder)]
    assert np.mean(losses[-5:]) < np.mean(losses[:5])
