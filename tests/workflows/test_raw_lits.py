from pathlib import Path

import numpy as np
import pytest
from label_maps import AFFINE, folder_of, liver, save

from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.cases import Case
from nnunet_ext.evaluation.scoring import Pair
from nnunet_ext.imaging.volume import Volume
from nnunet_ext.workflows.compare import evaluate
from nnunet_ext.workflows.raw_lits import repair_headers

FALSE = np.eye(4)
TRUE = np.diag([-0.742188, 0.742188, 2.5, 1])
PLACEHOLDER = np.eye(4) + np.pad(np.ones((3, 1)), ((0, 1), (3, 0)))


def case_45(shift):
    labels = np.zeros((512, 512, 74), np.uint8, order="F")
    labels[100:120, 200:220, 10 + shift : 20 + shift] = 1
    return labels


def only_case(result):
    return next(iter(result.methods[result.baseline].cases.values())).structures["liver"]


@pytest.mark.parametrize(("reference", "prediction"), [(FALSE, FALSE), (FALSE, TRUE), (TRUE, FALSE)])
def test_the_false_spacing_is_replaced_and_reported(tmp_path, reference, prediction):
    save(tmp_path / "a" / "segmentation-45.nii", case_45(0), reference)
    save(tmp_path / "b" / "lits_045.nii", case_45(2), prediction)
    result = evaluate(tmp_path / "a", tmp_path / "b")
    assert (only_case(result).hd, only_case(result).reference_ml) == pytest.approx((5, 4 * 0.742188**2 * 2.5))
    assert "true spacing was used: segmentation-45" in result.warnings[0]


@pytest.mark.parametrize("affine", [FALSE, np.diag([-1.0, 1, 1, 1])])
def test_the_liver_ends_up_on_the_patients_right(affine):
    volume = Volume(case_45(0), affine)
    repaired = repair_headers(Case("liver_45", Path(), ()), Pair(volume, volume))
    assert np.allclose(repaired.reference.affine, TRUE)


def test_a_millimetre_grid_of_another_shape_is_left_alone_with_a_warning(tmp_path):
    folder = folder_of(tmp_path / "a", {"segmentation-45": liver()}, FALSE)
    result = evaluate(folder, folder)
    assert only_case(result).reference_ml == 0.84
    assert "used as it is" in result.warnings[0]


def test_a_converted_prediction_in_another_orientation_against_the_raw_reference(tmp_path):
    save(tmp_path / "a" / "segmentation-45.nii", case_45(0), FALSE)
    save(tmp_path / "b" / "lits_045.nii", case_45(2)[::-1, ::-1], TRUE * [-1, -1, 1, 1])
    assert only_case(evaluate(tmp_path / "a", tmp_path / "b")).hd == 5


def test_a_placeholder_label_takes_the_predictions_geometry_without_being_mirrored(tmp_path):
    reference = folder_of(tmp_path / "a", {"segmentation-48": liver()}, PLACEHOLDER)
    result = evaluate(reference, folder_of(tmp_path / "b", {"volume-48": liver(3)}))
    assert (only_case(result).dice, only_case(result).hd) == pytest.approx((0.75, 2.4))
    assert "placeholder" in result.warnings[0]


def test_two_placeholders_need_the_scan(tmp_path):
    reference = folder_of(tmp_path / "a", {"segmentation-48": liver()}, PLACEHOLDER)
    ours = folder_of(tmp_path / "b", {"segmentation-48": liver(3)}, PLACEHOLDER)
    with pytest.raises(UserError, match=r"Case segmentation-48: .*--images"):
        evaluate(reference, ours)
    save(reference / "volume-48.nii", liver().astype(np.int16), AFFINE)
    assert only_case(evaluate(reference, ours)).hd == pytest.approx(2.4)
