import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.losses import DiceLoss
from monai.losses import TverskyLoss as MonaiTversky
from nnunetv2.training.loss.compound_losses import DC_and_CE_loss
from nnunetv2.training.loss.dice import MemoryEfficientSoftDiceLoss
from nnunetv2.utilities.label_handling.label_handling import LabelManager

from nnunet_ext.training.losses import TverskyLoss, build_loss
from nnunet_ext.training.recipe import Loss


def tversky(a=0.7, b=0.3, **options):
    return TverskyLoss(false_positive_weight=a, false_negative_weight=b, **options)


def sample(seed, classes=3):
    torch.manual_seed(seed)
    return torch.randn(2, classes, 4, 5, 6), torch.randint(classes, (2, 1, 4, 5, 6))


def test_false_positives_weigh_0_7_as_in_equation_25():
    truth = torch.tensor([1] * 8 + [0] * 4).view(1, 1, 12)
    predicted = torch.tensor([1] * 5 + [0] * 3 + [1] * 2 + [0] * 2).view(1, 1, 12)
    logits = 50.0 * torch.cat([1 - predicted, predicted], dim=1)
    assert tversky()(logits, truth).item() == pytest.approx(1 - 5 / (5 + 0.7 * 2 + 0.3 * 3), abs=1e-5)


@given(st.integers(0, 999), st.integers(2, 4), st.booleans())
def test_both_losses_equal_monais(seed, classes, pool):
    logits, target = sample(seed, classes)
    options = {"include_background": False, "to_onehot_y": True, "softmax": True, "batch": pool}
    for ours, theirs in [
        (tversky(pool_batch=pool), MonaiTversky(alpha=0.7, beta=0.3, **options)),
        (tversky(0.5, 0.5, pool_batch=pool), DiceLoss(**options)),
    ]:
        assert ours(logits, target).item() == pytest.approx(theirs(logits, target).item(), abs=1e-5)


def test_regions_use_a_sigmoid():
    logits, labels = sample(0)
    target = torch.cat([labels > 0, labels > 1], dim=1)
    expected = MonaiTversky(alpha=0.7, beta=0.3, sigmoid=True)(logits[:, :2], target.float())
    assert tversky(regions=True)(logits[:, :2], target).item() == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize("regions", [False, True])
def test_ignored_voxels_count_for_nothing(regions):
    logits, labels = sample(0)
    labels[:, :, 2:] = 3
    target = torch.cat([labels == value for value in range(4)], dim=1) if regions else labels
    whole = tversky(regions=regions, ignore_label=3)(logits, target)
    np.testing.assert_allclose(whole, tversky(regions=regions)(logits[:, :, :2], target[:, :, :2]), atol=1e-6)


def label_manager(**more):
    return LabelManager({"background": 0, "liver": 1, "tumor": 2} | more, None)


@pytest.mark.parametrize("pool_batch", [False, True])
@pytest.mark.parametrize("ignore", [{}, {"ignore": 3}])
def test_the_fused_loss_and_its_gradient_are_nnunets(pool_batch, ignore):
    torch.manual_seed(0)
    logits = (3 * torch.randn(2, 3, 5, 6, 7)).requires_grad_()
    target = torch.randint(3 + len(ignore), (2, 1, 5, 6, 7), dtype=torch.int16)
    target[0][target[0] == 2] = 0
    dice = {"batch_dice": pool_batch, "do_bg": False, "smooth": 1e-5, "ddp": False}
    stock = DC_and_CE_loss(dice, {}, ignore_label=ignore.get("ignore"), dice_class=MemoryEfficientSoftDiceLoss)
    ours = build_loss(Loss(), label_manager(**ignore), pool_batch=pool_batch, ddp=False)
    values = ours(logits, target), stock(logits, target)
    torch.testing.assert_close(*values)
    torch.testing.assert_close(*(torch.autograd.grad(value, logits) for value in values), atol=1e-7, rtol=1e-4)


def test_the_nested_loss_counts_tumour_as_liver():
    torch.manual_seed(0)
    logits, target = torch.randn(2, 3, 4, 5, 6), torch.randint(3, (2, 1, 4, 5, 6))
    chances = logits.softmax(1)
    pairs = [(1 - chances[:, 0], target[:, 0] > 0), (chances[:, 2], target[:, 0] == 2)]
    dice = sum(2 * (chance * truth).sum() / (chance.sum() + truth.sum()) for chance, truth in pairs) / 2
    loss = build_loss(Loss(type="nested"), label_manager(), pool_batch=False, ddp=False)
    torch.testing.assert_close(loss(logits, target), torch.nn.functional.cross_entropy(logits, target[:, 0]) - dice)
