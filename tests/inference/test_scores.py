import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nnunetv2.utilities.label_handling.label_handling import LabelManager

from nnunet_ext.inference.scores import from_logits, margins, to_labels, to_probabilities

CLASSES = LabelManager({"background": 0, "a": 1, "b": 2, "c": 3}, None)
REGIONS = LabelManager({"background": 0, "liver": [1, 2], "tumor": 2}, [1, 2])


@pytest.mark.parametrize("labels", [CLASSES, REGIONS])
@given(seed=st.integers(0, 999))
def test_labels_and_probabilities_are_nnunets(labels, seed):
    logits = torch.randn(labels.num_segmentation_heads, 3, 4, 5, generator=torch.Generator().manual_seed(seed))
    scores = from_logits(logits, labels)
    assert torch.equal(to_labels(scores, labels).long(), labels.convert_logits_to_segmentation(logits).long())
    torch.testing.assert_close(to_probabilities(scores, labels), labels.apply_inference_nonlin(logits))


def test_a_margin_is_the_lead_over_the_best_other_class():
    logits = torch.randn(4, 200, generator=torch.Generator().manual_seed(0))
    expected = [logits[own] - logits[torch.arange(4) != own].amax(0) for own in (1, 2, 3)]
    torch.testing.assert_close(margins(from_logits(logits, CLASSES), CLASSES), torch.stack(expected))
