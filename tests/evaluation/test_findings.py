import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from skimage.measure import find_contours

from nnunet_ext.evaluation.findings import longest_diameter, measure
from nnunet_ext.evaluation.labels import LITS_LABELS
from nnunet_ext.imaging.geometry import reoriented
from nnunet_ext.imaging.volume import Volume


@given(st.integers(0, 999), st.floats(0.5, 2), st.floats(0.5, 2))
def test_a_diameter_is_the_longest_chord_of_the_marching_squares_outline(seed, height, width):
    plane = np.random.default_rng(seed).random((7, 9)) < 0.3
    outline = np.concatenate(find_contours(np.pad(plane, 1), 0.5)) * (height, width)
    assert longest_diameter(plane, (height, width)) == pytest.approx(pdist(outline).max())


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 1, 3)])
def test_volumes_burden_and_axial_diameters_in_any_axis_order(order):
    labels = np.zeros((20, 20, 20), np.uint8)
    labels[2:12, 2:12, 2:12] = 1
    labels[3:9, 4, 3] = labels[10, 10, 3:11] = 2
    found = measure(reoriented(Volume(labels, np.diag([2.0, 1, 5, 1])), -np.eye(4)[:, order]), LITS_LABELS.structures)
    assert (found.liver_ml, found.tumor_ml, found.tumor_burden) == pytest.approx((10, 0.14, 0.014))
    assert [(one.volume_ml, one.diameter_mm) for one in found.lesions] == [(0.08, 2), (0.06, 12)]
    assert found.lesions[1].centre_mm == (11, 4, 15)


def test_what_a_model_cannot_tell_is_left_open():
    found = measure(Volume(np.ones((2, 2, 2), np.uint8), np.eye(4)), {"tumor": frozenset([1])})
    assert (found.liver_ml, found.tumor_ml, found.tumor_burden) == (None, 0.008, None)
