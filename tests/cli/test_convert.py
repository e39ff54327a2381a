import sys

import nibabel
import numpy as np
import pytest
from downloads import dicom_series, lits_files, nifti, phantom, record, under, write

from nnunet_ext.cli.main import main

pytest_plugins = ["raw_folder"]


@pytest.fixture
def run(raw, monkeypatch, capsys):
    """Runs the command in this process. Returns its exit code or message, and what it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["nnunet-ext", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code, capsys.readouterr().out

    return run


def test_lits_from_conversion_to_statistics_and_submission(run, tmp_path, raw):
    image, labels = phantom()
    placeholder = nifti(labels, nibabel.affines.from_matvec(np.eye(3), (1, 1, 1)))
    files = lits_files(1, 2, 3, 30, 48) | {"segmentation-48.nii": placeholder, "test-volume-0.nii": nifti(image)}
    code, printed = run("convert", "lits", write(tmp_path / "in", files), "-d", 3, "--val-cases", "1-2", "--exclude", 3)
    assert code == 0
    assert "Repaired lits_048: label header" in printed
    assert "4 training and 1 test" in printed
    assert "patient 3 " in printed
    assert record(raw / "Dataset003_LiTS")["options"]["val_cases"] == [1, 2]

    code, printed = run("stats", "-d", 3)
    assert "Lesions: 4 " in printed
    assert "tertiles 13.1 and 13.1" in printed
    assert (raw / "Dataset003_LiTS/stats.png").is_file()

    predictions = write(tmp_path / "predicted", {"lits_test_000.nii": nifti(labels)})
    assert run("convert", "submission", predictions, "-d", 3, "-o", tmp_path / "out")[0] == 0
    assert (tmp_path / "out/test-segmentation-0.nii").is_file()


def test_ircadb(run, tmp_path, raw):
    image, labels = phantom()
    files = under("PATIENT_DICOM", dicom_series(image)) | under("MASKS_DICOM/liver", dicom_series(labels.clip(0, 1)))
    assert run("convert", "ircadb", write(tmp_path / "3Dircadb1.5", files), "-d", 4, "--task", "liver")[0] == 0
    assert record(raw / "Dataset004_IRCADb")["options"]["task"] == "liver"
    assert "no tumour label" in run("stats", "-d", 4, "-o", tmp_path / "out")[1]


@pytest.mark.parametrize("cases", ["seven", "9-7", "1-"])
def test_a_wrong_case_list_names_the_option(cases, run, tmp_path):
    assert run("convert", "lits", tmp_path, "-d", 3, "--val-cases", cases)[0].startswith("Error: --val-cases holds")
