from collections import Counter

import numpy as np
import pytest
import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from nnunet_ext.training.augmentation import QuarterTurn
from nnunet_ext.training.loading import make_repeatable
from nnunet_ext.training.sampling import lesion_locations, liver_slice_range


def loader(lab, name):
    trainer = lab.trainer(name)
    trainer.on_train_start()
    return trainer.dataloader_train


def test_the_default_protocol_draws_exactly_nnunets_batches(lab):
    trainer = lab.trainer("FastUNetTrainer_seed1")
    trainer.on_train_start()
    stock = nnUNetTrainer.get_dataloaders(trainer)[0].data_loader
    make_repeatable(stock.transforms)
    for seed in range(20):
        batches = []
        for source in (trainer.dataloader_train, stock):
            trainer._reseed(seed)
            batch = next(source)
            batches.append([batch["data"], *batch["target"]])
        (image, *levels), (stock_image, *stock_levels) = batches
        torch.testing.assert_close(image, stock_image, atol=2e-3, rtol=0)
        assert all((ours != theirs).float().mean() < 0.005 for ours, theirs in zip(levels, stock_levels, strict=True))


def test_an_epoch_of_cases_takes_each_once(lab):
    source = loader(lab, "DAUNetTrainer_paper")
    epochs = [[next(source)["keys"][0] for _ in range(3)] for _ in range(8)]
    assert {tuple(sorted(epoch)) for epoch in epochs} == {("lits_003", "lits_004", "lits_005")}
    assert len({tuple(epoch) for epoch in epochs}) > 1


@pytest.mark.parametrize("recorded", [True, False])
def test_patches_stay_in_the_livers_slices(lab, recorded):
    lab.edit_configuration(patch_size=[4, 16, 20])
    if not recorded:
        lab.edit("dataset.json", lambda dataset: dataset.pop("nnunet_ext"))
    settings = (
        "augmentation: {type: none}\ndeep_supervision: false\nsampling: {foreground_fraction: 0, liver_slices_only: %s}"
    )
    share = {}
    for confined in ("true", "false"):
        lab.recipe(f"FastUNetTrainer_{confined}", settings % confined)
        source = loader(lab, f"FastUNetTrainer_{confined}_seed0")
        targets = torch.cat([next(source)["target"] for _ in range(30)])
        # A recorded extent rounds outwards, to a slice in which resampling may have lost the liver's tip.
        share[confined] = (targets[:, 0, 1:-1] > 0).any(-1).any(-1).float().mean()
    assert share["true"] == 1 > share["false"]


def test_liver_extent_follows_cropping_and_resampling():
    properties = {"shape_before_cropping": (200, 9, 9), "bbox_used_for_cropping": [[40, 140], [0, 9], [0, 9]]}
    assert liver_slice_range((0.3, 0.5), properties, 0, 50) == (10, 30)
    assert liver_slice_range((0.0, 1.0), properties, 0, 50) == (0, 50)


def test_body_crop_leaves_out_the_air(lab):
    source = loader(lab, "RMCNetTrainer_paper")
    image = np.zeros((1, 10, 20, 30), np.float32)
    image[:, :, 4:15, 6:21] = 1
    assert source._region("other", image, image, {}) == [(0, 10), (4, 15), (6, 21)]


def test_half_of_the_patches_turn_in_the_axial_plane_with_their_labels():
    np.random.seed(0)
    image, turns = torch.arange(2 * 3 * 3.0).view(1, 2, 3, 3), Counter()
    for _ in range(600):
        sample = QuarterTurn(0)(image=image, segmentation=image.long())
        assert torch.equal(sample["image"].long(), sample["segmentation"])
        turns.update(k for k in range(4) if torch.equal(sample["image"], image.rot90(k, (2, 3))))
    assert [turns[k] / 600 for k in range(4)] == pytest.approx([1 / 2, 1 / 6, 1 / 6, 1 / 6], abs=0.06)


@pytest.mark.parametrize("name", ["DAUNetTrainer_paper", "RMCNetTrainer_paper"])
def test_the_papers_change_no_intensity_and_never_mirror(lab, name):
    used = {type(transform).__name__ for transform in loader(lab, name).transforms.transforms}
    assert used - {"QuarterTurn"} == {"RotateAndScale", "RemoveLabelTransform"}
    assert ("QuarterTurn" in used) == name.startswith("RMCNet")


def test_each_lesion_is_as_likely_as_any_other():
    lesions = np.zeros((20, 20, 20), bool)
    lesions[1:9, 1:9, 1:9] = lesions[15, 16, 17] = True
    locations = lesion_locations(lesions)
    assert lesions[tuple(locations[:, 1:].T)].all()
    assert np.mean((locations == (0, 15, 16, 17)).all(1)) == 0.5


def test_the_recommended_recipe_samples_by_lesion(lab):
    lab.preprocess()
    source = loader(lab, "LiverTrainer")
    for _ in range(10):
        next(source)
    assert source._lesions
    for name, locations in source._lesions.items():
        assert (source._case(name)[1][tuple(locations.T)] == 2).all()
