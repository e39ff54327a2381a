import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_maps import AFFINE, liver

from nnunet_ext.imaging.geometry import bounding_box, grid_difference, reoriented
from nnunet_ext.imaging.volume import Volume

turns = given(st.permutations(range(3)), st.tuples(*[st.sampled_from([1, -1])] * 3))


@turns
def test_reorienting_undoes_any_of_nibabels_turns(order, signs):
    turned = nibabel.Nifti1Image(liver(), AFFINE).as_reoriented(np.column_stack([order, signs]))
    back = reoriented(Volume(np.asanyarray(turned.dataobj), turned.affine), AFFINE)
    assert np.array_equal(back.array, liver())
    assert np.allclose(back.affine, AFFINE)


@turns
def test_the_bounding_box_of_any_view(order, signs):
    view = liver().transpose(order)[:: signs[0], :: signs[1], :: signs[2]]
    expected = tuple(slice(indices.min(), indices.max() + 1) for indices in np.nonzero(view))
    assert bounding_box(np.zeros_like(view), view) == expected


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (np.diag([1, 1, 1.2, 1]), "spacing of 0.8x1x3 mm"),
        (nibabel.affines.from_matvec(np.eye(3), [0, 0, 1]), "origin 2.5 mm"),
        (nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.1)), "rotated"),
    ],
)
def test_another_grid_is_explained(change, cause):
    affine = change @ AFFINE if cause == "rotated" else AFFINE @ change
    assert cause in grid_difference(Volume(liver(), affine), Volume(liver(), AFFINE))


def test_a_rounded_header_is_the_same_grid():
    assert grid_difference(Volume(liver(), AFFINE + np.eye(4, k=3) * 0.01), Volume(liver(), AFFINE * 1.0)) is None
