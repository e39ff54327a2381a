"""A network's logits as one score for each foreground label or region, positive where it beats the background.

Regions' logits are that already. Classes' logits have the background's subtracted, which saves a channel and changes
neither their softmax nor their order.
"""

import torch
from nnunetv2.utilities.label_handling.label_handling import LabelManager
from torch import Tensor

LARGEST = 3e4  # two of these still add up within float16


def from_logits(logits: Tensor, labels: LabelManager) -> Tensor:
    """The channels come first in both."""
    logits = logits.float()
    return (logits if labels.has_regions else logits[1:] - logits[:1]).clamp(-LARGEST, LARGEST)


def margins(scores: Tensor, labels: LabelManager) -> Tensor:
    """By how much each channel wins, if positive, or loses."""
    if labels.has_regions or len(scores) == 1:
        return scores
    best, second = scores[0].clamp(min=0), scores[0].clamp(max=0)
    for channel in scores[1:]:
        best, second = torch.maximum(best, channel), torch.maximum(second, torch.minimum(best, channel))
    return scores - torch.where(scores == best, second, best)


def to_labels(scores: Tensor, labels: LabelManager) -> Tensor:
    """nnU-Net's decision, as uint8."""
    result, best = torch.zeros_like(scores[0], dtype=torch.uint8), scores.new_zeros(())
    values = labels.regions_class_order if labels.has_regions else range(1, len(scores) + 1)
    for value, channel in zip(values, scores, strict=True):
        result.masked_fill_(channel > best, value)
        if not labels.has_regions:
            best = torch.maximum(best, channel)
    return result


def to_probabilities(scores: Tensor, labels: LabelManager) -> Tensor:
    """With nnU-Net's channels: those of classes start with the background."""
    return scores.sigmoid() if labels.has_regions else torch.cat([torch.zeros_like(scores[:1]), scores]).softmax(0)
