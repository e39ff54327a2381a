import pytest

from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.labels import Labels


@pytest.mark.parametrize(
    ("names", "structures"),
    [
        ({"background": 0, "Liver": 1, "cancer": 2}, {"liver": {1, 2}, "tumor": {2}}),
        ({"whole liver": [1, 2], "Liver_Tumour": [2]}, {"liver": {1, 2}, "tumor": {2}}),
        ({"tumor": 1}, {"tumor": {1}}),
        ({"spleen": 1, "liver": 2, "kidney tumor": 3, "liver vessel": 4}, {"liver": {2}}),
    ],
)
def test_structures_are_matched_by_name(names, structures):
    assert Labels.named(names).structures == structures


@pytest.mark.parametrize("text", ["", "liver", "liver=one", "liver=256", "kidney=1", "liver=1;tumor=2"])
def test_unusable_labels_are_refused(text):
    with pytest.raises(UserError, match="labels"):
        Labels.parse(text)
