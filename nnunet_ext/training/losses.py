"""The losses that a recipe can choose."""

import torch
from nnunetv2.training.loss.compound_losses import DC_and_BCE_loss
from nnunetv2.training.loss.dice import MemoryEfficientSoftDiceLoss
from nnunetv2.utilities.ddp_allgather import AllGatherGrad
from nnunetv2.utilities.label_handling.label_handling import LabelManager
from torch import Tensor, nn

from nnunet_ext.evaluation.labels import LIVER, healthy_liver, structures_in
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


class DiceAndCrossEntropy(nn.Module):
    """nnU-Net's loss for classes, from one softmax where it takes two.

    `groups[i, c]` is 1 where the i-th Dice counts class c. With one foreground class to a row it is nnU-Net's.
    """

    groups: Tensor

    def __init__(self, groups: Tensor, *, pool_batch: bool, ddp: bool) -> None:
        super().__init__()
        self.register_buffer("groups", groups.float())
        self.pool_batch, self.ddp = pool_batch, ddp

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        with torch.autocast(logits.device.type, enabled=False):
            logs, target = logits.float().flatten(2).log_softmax(1), target.flatten(2)
            truth = (target == torch.arange(logs.shape[1], device=target.device, dtype=target.dtype)[:, None]).float()
            # The ignore label is no class, so its voxels drop out of every product with `truth`.
            confusion, sizes = truth @ logs.exp().mT, truth.sum(2)
            entropy = -(truth * logs).sum() / sizes.sum().clamp(min=1)
            if self.pool_batch:
                confusion = confusion.sum(0, keepdim=True)
                confusion = AllGatherGrad.apply(confusion).sum(0) if self.ddp else confusion
            hits = ((self.groups @ confusion) * self.groups).sum(2)
            both = (confusion.sum(1) + confusion.sum(2)) @ self.groups.T
            return entropy - ((2 * hits + SMOOTH) / (both + SMOOTH)).mean()


def build_loss(settings: Loss, labels: LabelManager, *, pool_batch: bool, ddp: bool) -> nn.Module:
    """The loss of one output."""
    if settings.type in ("nnunet", "nested"):
        pool_batch |= settings.type == "nested"  # or a patch with no tumour has nothing to say about false ones
        if labels.has_regions:
            dice = {"batch_dice": pool_batch, "do_bg": True, "smooth": SMOOTH, "ddp": ddp}
            return DC_and_BCE_loss(
                {}, dice, use_ignore_label=labels.has_ignore_label, dice_class=MemoryEfficientSoftDiceLoss
            )
        groups = torch.eye(labels.num_segmentation_heads)[1:]
        if settings.type == "nested":
            structures = structures_in({"labels": labels.label_dict})
            for healthy in healthy_liver(structures):
                groups[healthy - 1, list(structures[LIVER])] = 1
        return DiceAndCrossEntropy(groups, pool_batch=pool_batch, ddp=ddp)
    tversky = settings.type == "tversky"
    return TverskyLoss(
        false_positive_weight=settings.false_positive_weight if tversky else 0.5,
        false_negative_weight=settings.false_negative_weight if tversky else 0.5,
        regions=labels.has_regions,
        ignore_label=labels.ignore_label,
        pool_batch=pool_batch,
    )
