"""The papers' losses, and the choice between them and nnU-Net's."""

import torch
from nnunetv2.training.loss.compound_losses import DC_and_BCE_loss, DC_and_CE_loss
from nnunetv2.training.loss.dice import MemoryEfficientSoftDiceLoss
from nnunetv2.utilities.label_handling.label_handling import LabelManager
from torch import Tensor, nn

from nnunet_ext.training.recipe import Loss

SMOOTH = 1e-5


class TverskyLoss(nn.Module):
    """1 - TP / (TP + a FP + b FN) on probabilities, averaged over the foreground classes or the regions.

    This is eq. 25 of the dual-attention paper; with a = b = 0.5 it is RMCNet's Dice loss (its eq. 4-5). The counts
    are pooled over the batch if `pool_batch`, and otherwise each patch has its own. Targets are as nnU-Net gives
    them: one channel of labels, or one channel for each region and a last one for the voxels to ignore.
    """

    def __init__(
        self,
        *,
        false_positive_weight: float,
        false_negative_weight: float,
        regions: bool = False,
        ignore_label: int | None = None,
        pool_batch: bool = False,
    ) -> None:
        super().__init__()
        self.false_positive_weight, self.false_negative_weight = false_positive_weight, false_negative_weight
        self.regions, self.ignore_label, self.pool_batch = regions, ignore_label, pool_batch

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        logits, target = logits.float().flatten(2), target.flatten(2)
        if self.regions:
            predicted, truth = logits.sigmoid(), target[:, : logits.shape[1]].bool()
        else:
            predicted = logits.softmax(1)[:, 1:]
            truth = target == torch.arange(1, logits.shape[1], device=target.device)[:, None]
        if self.ignore_label is not None:
            counted = ~target[:, -1:].bool() if self.regions else target != self.ignore_label
            predicted, truth = predicted * counted, truth & counted
        axes = (0, 2) if self.pool_batch else (2,)
        hits = (predicted * truth).sum(axes)
        errors = self.false_positive_weight * (predicted.sum(axes) - hits)
        errors = errors + self.false_negative_weight * (truth.sum(axes) - hits)
        return 1 - ((hits + SMOOTH) / (hits + errors + SMOOTH)).mean()


def build_loss(settings: Loss, labels: LabelManager, *, pool_batch: bool, ddp: bool) -> nn.Module:
    """The loss of one output."""
    if settings.type == "nnunet":
        dice = {"batch_dice": pool_batch, "do_bg": labels.has_regions, "smooth": SMOOTH, "ddp": ddp}
        if labels.has_regions:
            return DC_and_BCE_loss(
                {}, dice, use_ignore_label=labels.has_ignore_label, dice_class=MemoryEfficientSoftDiceLoss
            )
        return DC_and_CE_loss(dice, {}, ignore_label=labels.ignore_label, dice_class=MemoryEfficientSoftDiceLoss)
    tversky = settings.type == "tversky"
    return TverskyLoss(
        false_positive_weight=settings.false_positive_weight if tversky else 0.5,
        false_negative_weight=settings.false_negative_weight if tversky else 0.5,
        regions=labels.has_regions,
        ignore_label=labels.ignore_label,
        pool_batch=pool_batch,
    )
