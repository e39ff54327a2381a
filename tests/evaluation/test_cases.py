from pathlib import Path

import pytest

from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.cases import image_files, label_files, matched


def files(*names):
    return {name: Path(name) for name in names}


@pytest.mark.parametrize("other", ["volume-7", "lits_007", "liver_7", "lits_007_0000", "segmentation-7"])
def test_a_lits_case_under_any_of_its_names(other):
    found = matched(["segmentation-7"], files(other, "test-volume-7", "lits_test_007", "volume-70", "ircadb_07"))
    assert found == {"segmentation-7": Path(other)}


def test_the_very_name_comes_before_an_alias():
    assert matched(["liver_1", "lits_001"], files("lits_001")) == files("lits_001")


@pytest.mark.parametrize(
    ("names", "others"), [(["segmentation-7"], ["volume-7", "lits_007"]), (["liver_7", "lits_007"], ["volume-7"])]
)
def test_an_ambiguous_match_is_refused(names, others):
    with pytest.raises(UserError, match="could"):
        matched(names, files(*others))


def test_scans_masks_and_stray_files_in_one_folder(tmp_path):
    for name in ("volume-7.nii", "segmentation-7.nii", "._segmentation-8.nii.gz", "summary.json", "a.npz"):
        (tmp_path / name).touch()
    assert (list(label_files(tmp_path)), list(image_files(tmp_path))) == (["segmentation-7"], ["volume-7"])
    (tmp_path / "segmentation-7.nii.gz").touch()
    with pytest.raises(UserError, match="both the case segmentation-7"):
        label_files(tmp_path)
