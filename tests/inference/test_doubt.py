"""On a stand-in network that sees tissue by its value, and errs differently on each mirroring and tile."""

from dataclasses import replace

import pytest
import torch
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager
from torch.nn.functional import avg_pool3d, interpolate

from nnunet_ext.inference.blend import Blend, mirrorings
from nnunet_ext.inference.doubt import settle
from nnunet_ext.inference.scores import to_labels

PATCH, SHAPE = 16, (72, 64, 64)


class Fallible(torch.nn.Module):
    def __init__(self, seed, *, blind_at_edges=False):
        super().__init__()
        noise = torch.randn(1, 3, 4, 4, 4, generator=torch.Generator().manual_seed(seed))
        self.error = 0.5 * interpolate(noise, PATCH, mode="trilinear")
        self.sight = torch.nn.functional.pad(torch.ones([PATCH - 6] * 3), [3] * 6, value=not blind_at_edges)

    def forward(self, x):
        organ, lesion = avg_pool3d((x > 0).float(), 3, 1, 1, count_include_pad=False), (x > 1) * self.sight
        return torch.cat([0 * x, 16 * organ - 8, 22 * lesion - 9], dim=1) + self.error


class UnsureOfLesions(torch.nn.Module):
    """The image is the lesion's margin over the liver. Both beat the background by far."""

    def __init__(self, seed):
        super().__init__()
        self.bias = seed - 0.5
        self.tilt = torch.linspace(-0.4, 0.4, PATCH)

    def forward(self, x):
        return torch.cat([0 * x, 0 * x + 20, 20 + x + self.bias + self.tilt], dim=1)


def blend_of(image, trained, network=Fallible, **options):
    settings = trained.configuration.configuration | {"patch_size": [PATCH] * 3, "spacing": [4, 4, 4]}
    networks = [network(seed, **options) for seed in (0, 1)]
    return Blend(image, replace(trained, configuration=ConfigurationManager(settings), networks=networks), mirror=True)


def compared(image, trained, liver, **options):
    quick, full = blend_of(image, trained, **options), blend_of(image, trained, **options)
    settle(quick, liver)
    full.extend(torch.full_like(full.views, full.all_views))
    return quick, *(to_labels(blend.scores, trained.labels) for blend in (quick, full))


def organ():
    offsets = torch.stack(torch.meshgrid(*map(torch.arange, SHAPE), indexing="ij")) - 20.0
    return (offsets.norm(dim=0) < 13).float()


def test_mirrorings_are_all_subsets_in_opposite_pairs():
    assert mirrorings((0, 2)) == [(), (0, 2), (0,), (2,)]
    assert len(set(mirrorings((0, 1, 2)))) == 8
    assert mirrorings(()) == [()]


def test_most_work_is_left_out_and_the_mask_stays(trained):
    image = organ()
    image[15:17, 15:17, 15:17] = 2
    blend, found, expected = compared(image, trained, liver=0, blind_at_edges=True)
    assert blend.views.float().mean() < 0.1 * blend.all_views
    assert (blend.views == 0).any()
    assert (found != expected).sum() < 0.01 * (expected > 0).sum()
    assert (expected == 2).sum() == 8
    assert torch.equal(found == 2, expected == 2)


@pytest.mark.parametrize(("liver", "image"), [(None, organ()), (0, torch.zeros(SHAPE))], ids=["no label", "none found"])
def test_without_a_liver_to_go_by_no_tile_is_skipped(trained, liver, image):
    image = image.clone()
    image[47:49, 47:49, 47:49] = 2
    blend = blend_of(image, trained, blind_at_edges=True)
    settle(blend, liver)
    assert blend.views.min() >= 1
    assert (to_labels(blend.scores, trained.labels)[47:49, 47:49, 47:49] == 2).all()


def test_disagreement_is_measured_between_the_labels_that_compete(trained):
    blend = blend_of(torch.zeros([PATCH] * 3), trained, UnsureOfLesions)
    blend.extend(torch.full_like(blend.views, 2))
    tilt = blend.model.networks[0].tilt
    squares, freedom = blend.scatter[0, 0, 0, :, 1]
    torch.testing.assert_close(squares / freedom, torch.stack([tilt - 0.5, 0.5 - tilt]).var(0).mean())


@pytest.mark.parametrize("place", [(60, 50, 9), (55, 12, 41), (64, 30, 30)])
def test_a_large_lesion_buys_no_leeway_for_a_faint_one(trained, place):
    image = torch.full(SHAPE, -9.0)
    image[:40], image[place] = 9, 0.05
    blend, found, expected = compared(image, trained, liver=0, network=UnsureOfLesions)
    assert found[place] == expected[place] == 2
    assert blend.views.float().mean() < 0.2 * blend.all_views


def test_the_order_of_the_work_does_not_change_its_end(trained):
    image = organ()[:30, :30, :12]
    stepwise, at_once = blend_of(image, trained), blend_of(image, trained)
    for seed in range(3):
        stepwise.extend(
            torch.randint(5 * seed + 2, stepwise.views.shape, generator=torch.Generator().manual_seed(seed))
        )
    for blend in (stepwise, at_once):
        blend.extend(torch.full_like(blend.views, blend.all_views))
    torch.testing.assert_close(stepwise.scores, at_once.scores, atol=1e-3, rtol=0)
