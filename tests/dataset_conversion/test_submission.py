import json

import nibabel
import numpy as np
import pytest
from downloads import LAS, lits_files, load, nifti, phantom, refusal, write

from dataset_conversion.lits import convert_lits
from dataset_conversion.submission import export_submission

pytest_plugins = ["raw_folder"]

IMAGE, LABELS = phantom()
SWAPPED = [[0, 1], [2, 1], [1, 1]]  # As in test case 59.


def swapped(array):
    return nibabel.Nifti1Image(array, LAS).as_reoriented(SWAPPED)


@pytest.fixture
def predictions(tmp_path, raw):
    test_set = {"test-volume-7.nii": nifti(IMAGE), "test-volume-59.nii": swapped(IMAGE).to_bytes()}
    convert_lits(write(tmp_path / "in", lits_files(7, 28) | test_set), 3, hold_out_ircadb=True)
    return write(
        tmp_path / "predicted", {f"lits_{name}.nii": nifti(LABELS) for name in ("test_007", "test_059", "028")}
    )


def test_files_get_the_challenges_names_and_the_original_grids(predictions, tmp_path):
    submission = export_submission(predictions, 3, tmp_path / "out")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {f"test-segmentation-{n}.nii" for n in (7, 59)}
    for path, expected in zip(submission.files, (nibabel.Nifti1Image(LABELS, LAS), swapped(LABELS)), strict=True):
        array, affine = load(path)
        np.testing.assert_array_equal(array, np.asarray(expected.dataobj), strict=True)
        np.testing.assert_allclose(affine, expected.affine, atol=1e-5)
    assert "the dataset has 7, 59" in submission.warnings[0]


def test_a_tumour_only_model_is_exported_as_tumour(predictions, tmp_path):
    files = {f"lits_test_{name}.nii": nifti(LABELS // 2) for name in ("007", "059")}
    write(predictions, files | {"dataset.json": json.dumps({"labels": {"background": 0, "tumor": 1}}).encode()})
    np.testing.assert_array_equal(load(export_submission(predictions, 3, tmp_path / "out").files[0])[0], LABELS & 2)


def test_problems_come_together_and_nothing_is_written(predictions, tmp_path):
    (predictions / "lits_test_007.nii").unlink()
    write(predictions, {"lits_test_059.nii": nifti(LABELS[1:])})
    message = refusal(export_submission, predictions, 3, tmp_path / "out")
    assert "no prediction for test case 7" in message
    assert "lits_test_059.nii is not on the grid" in message
    assert not list((tmp_path / "out").iterdir())


def test_an_unknown_value_is_refused(predictions, tmp_path):
    write(predictions, {"lits_test_059.nii": nifti(LABELS * 5)})
    assert "holds the value 10" in refusal(export_submission, predictions, 3, tmp_path / "out")


def test_a_dataset_without_the_test_set_is_refused(predictions, tmp_path):
    convert_lits(write(tmp_path / "training", lits_files(1)), 5)
    assert "test-volume-N.nii" in refusal(export_submission, predictions, 5, tmp_path / "out")
