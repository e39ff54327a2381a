import nibabel
import numpy as np
import pytest
from downloads import LAS, lits_files, load, nifti, phantom, record, refusal, write

from dataset_conversion import facts
from dataset_conversion.lits import convert_lits

pytest_plugins = ["raw_folder"]

TRUE_SPACING = (0.742188, 0.742188, 2.5)  # Of case 45, the smallest of 28-47.
PLACEHOLDER = nibabel.affines.from_matvec(np.eye(3), (1, 1, 1))


def convert_full_size(folder, number, spacing, slices=74):
    """A case whose liver lies at low indices of its first axis: on the right if that axis runs to the left."""
    labels = np.zeros((512, 512, slices), np.uint8, order="F")
    labels[60:300, 150:350, 10:60] = 1
    content = nifti(labels, np.diag([*spacing, 1.0]))
    conversion = convert_lits(
        write(folder, {f"volume-{number}.nii": content, f"segmentation-{number}.nii": content}), 3
    )
    image, label = (nibabel.load(path) for path in sorted(conversion.folder.rglob("*.nii.gz")))
    np.testing.assert_array_equal(image.affine, label.affine)
    assert np.array_equal(image.dataobj, labels)
    assert np.array_equal(label.dataobj, labels)
    return conversion, label


@pytest.mark.parametrize(
    ("spacing", "repairs"),
    [
        pytest.param((1, 1, 1), ["spacing", "mirroring"], id="as in LiTS"),
        pytest.param((-1, 1, 1), ["spacing"], id="as in MSD"),
        pytest.param(TRUE_SPACING, ["mirroring"], id="spacing already repaired"),
        pytest.param(np.multiply(TRUE_SPACING, (-1, 1, 1)), [], id="already repaired"),
    ],
)
def test_spacing_and_mirroring_are_each_repaired_only_where_present(spacing, repairs, tmp_path, raw):
    conversion, label = convert_full_size(tmp_path / "in", 45, spacing)
    np.testing.assert_allclose(label.header.get_zooms(), TRUE_SPACING, rtol=1e-6)
    assert nibabel.aff2axcodes(label.affine) == ("L", "A", "S")
    assert [repair.split(":")[0] for repair in conversion.repairs.get("lits_045", [])] == repairs
    assert record(conversion.folder)["repairs"] == conversion.repairs


@pytest.mark.parametrize(("number", "slices", "warnings"), [(45, 73, 1), (60, 74, 0)])
def test_another_shape_or_number_is_left_alone(number, slices, warnings, tmp_path, raw):
    conversion, label = convert_full_size(tmp_path / "in", number, (1, 1, 1), slices)
    np.testing.assert_array_equal(label.affine, np.eye(4))
    assert (conversion.repairs, len(conversion.warnings)) == ({}, warnings)


def test_the_table_gives_case_39_its_published_tumour_volume():
    assert 349 * np.prod(facts.true_spacing(39, (512, 512, 260), (1, 1, 1))) == pytest.approx(161, abs=0.5)


@pytest.mark.parametrize("placeholder", [PLACEHOLDER, np.diag([-1, -1, 1, 1]) @ PLACEHOLDER], ids=["RAS", "LPS"])
def test_a_placeholder_label_takes_the_images_geometry_without_moving(placeholder, tmp_path, raw):
    files = lits_files(48, 49) | {"segmentation-48.nii": nifti(phantom()[1], placeholder)}
    conversion = convert_lits(write(tmp_path / "in", files), 3)
    array, affine = load(conversion.folder / "labelsTr/lits_048.nii.gz")
    np.testing.assert_array_equal(array, phantom()[1])
    np.testing.assert_allclose(affine, LAS)
    assert list(conversion.repairs) == ["lits_048"]


def test_a_placeholder_in_another_case_is_not_guessed_at(tmp_path, raw):
    files = lits_files(53) | {"segmentation-53.nii": nifti(phantom()[1], PLACEHOLDER)}
    assert "not on the image's grid" in refusal(convert_lits, write(tmp_path / "in", files), 3)


def test_a_label_saved_in_another_orientation_is_turned_to_its_image(tmp_path, raw):
    turned = nibabel.Nifti1Image(phantom()[1], LAS).as_reoriented([[1, -1], [2, 1], [0, -1]])
    conversion = convert_lits(write(tmp_path / "in", lits_files(50) | {"segmentation-50.nii": turned.to_bytes()}), 3)
    np.testing.assert_array_equal(load(conversion.folder / "labelsTr/lits_050.nii.gz")[0], phantom()[1])
    assert len(conversion.repairs["lits_050"]) == 1


def test_an_empty_label_is_converted_with_a_warning(tmp_path, raw):
    conversion = convert_lits(
        write(tmp_path / "in", lits_files(2) | {"segmentation-2.nii": nifti(phantom()[1] * 0)}), 3
    )
    assert conversion.warnings[0].startswith("lits_002: its label is empty")
    assert record(conversion.folder)["liver_slices"] == {"lits_002": [0, 1]}
