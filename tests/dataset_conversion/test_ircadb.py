import gzip

import numpy as np
import pytest
from downloads import contents, dicom_series, load, phantom, record, refusal, under, write, zipped

from dataset_conversion.ircadb import convert_ircadb
from dataset_conversion.ircadb_layout import is_tumor_mask

pytest_plugins = ["raw_folder"]

IMAGE, LABELS = (np.concatenate([array, array[..., :4]], axis=2) for array in phantom())  # image_10 sorts before _2.
FIRST = np.arange(12) < 8


def mask(where, value=255, **options):
    return dicom_series(where.astype(np.uint8) * np.uint8(value), **options)


SCAN = under("PATIENT_DICOM", dicom_series(IMAGE))
MASKS = under(
    "MASKS_DICOM",
    # The liver mask holds the first tumour and leaves out the second.
    under("liver", mask((LABELS == 1) | (LABELS == 2) & FIRST))
    | under("livertumor01", mask((LABELS == 2) & FIRST, 1))
    | under("livertumor02", mask((LABELS == 2) & ~FIRST, order=range(11, -1, -1)))
    | under("liverkyst", mask(LABELS == 1))
    | under("tumor", mask(LABELS == 0)),
)
UNNEEDED = {"LABELLED_DICOM.zip": b"never opened", "MESHES_VTK.zip": b"never opened"}
ZIPS = {"PATIENT_DICOM.zip": zipped(SCAN), "MASKS_DICOM.zip": zipped(MASKS)} | UNNEEDED
PATIENT = "3Dircadb1/3Dircadb1.12"
LAYOUTS = {
    "outer zip": {"3Dircadb1.zip": zipped(under(PATIENT, ZIPS))},
    "one patient's zip": {"3Dircadb1.12 (1).zip": zipped(ZIPS)},
    "outer zip unpacked": under(PATIENT, ZIPS),
    "half unpacked": under(PATIENT, SCAN | {"MASKS_DICOM.zip": ZIPS["MASKS_DICOM.zip"]}),
    "unpacked": under(PATIENT, SCAN | MASKS),
    "doubled folders": under(PATIENT, under("PATIENT_DICOM", SCAN) | under("MASKS_DICOM", MASKS)),
    "unpacked beside the zips": under(PATIENT, ZIPS | SCAN | MASKS),
    "unzip stopped early": under(PATIENT, ZIPS | dict(list(SCAN.items())[:5])),
    "unzip stopped in the last file": under(PATIENT, ZIPS | SCAN | {"PATIENT_DICOM/image_9": b""}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_case_and_is_left_unchanged(layout, tmp_path, raw):
    source = write(tmp_path / "in", LAYOUTS[layout])
    folder = convert_ircadb(source, 4).folder
    assert folder == raw / "Dataset004_IRCADb"
    for path, expected in (("imagesTr/ircadb_12_0000.nii.gz", IMAGE), ("labelsTr/ircadb_12.nii.gz", LABELS)):
        array, affine = load(folder / path)
        np.testing.assert_array_equal(array, expected, strict=True)
        np.testing.assert_allclose(affine[:3], [[-0.75, 0, 0, -5], [0, -0.875, 0, 0], [0, 0, 2.5, -20]])
    assert record(folder)["ircadb_patients_in_training"] == [12]
    assert contents(source) == LAYOUTS[layout]


def test_several_patients_with_and_without_tumours(tmp_path, raw):
    healthy = {name: content for name, content in MASKS.items() if "livertumor" not in name}
    files = under("3Dircadb1.1", ZIPS) | under("3Dircadb1.11", SCAN | healthy) | under("3Dircadb1.2", SCAN)
    conversion = convert_ircadb(write(tmp_path / "in", files), 4, task="tumor", exclude=[2])
    tumors = {name: load(conversion.folder / f"labelsTr/{name}.nii.gz")[0].sum() for name in conversion.training}
    assert tumors == {"ircadb_01": (LABELS == 2).sum(), "ircadb_11": 0}


def test_a_patients_folder_can_be_the_working_directory(tmp_path, raw, monkeypatch):
    monkeypatch.chdir(write(tmp_path / PATIENT, ZIPS))
    assert convert_ircadb(".", 4).training == ["ircadb_12"]


def test_tumour_folders_are_told_from_their_look_alikes():
    tumors = ["livertumor", "livertumors", "livertumor1", "livertumor07"]
    others = ["liver", "liverkyst", "liverkyste", "livercyst", "tumor", "leftsurretumor", "metastasectomie"]
    assert list(filter(is_tumor_mask, tumors + others)) == tumors


def test_no_patient_tag_reaches_the_dataset(tmp_path, raw):
    assert b"Doe^Jane" in SCAN["PATIENT_DICOM/image_0"]
    for name, content in contents(convert_ircadb(write(tmp_path / PATIENT, ZIPS), 4).folder).items():
        plain = content + (gzip.decompress(content) if name.endswith(".gz") else b"")
        assert b"Doe" not in plain
        assert b"19510203" not in plain


def without(files, part):
    return {name: content for name, content in files.items() if part not in name}


BOTH = SCAN | MASKS
FAULTS = {
    "a middle slice": (without(BOTH, "PATIENT_DICOM/image_5"), "missing slice"),
    "the last slice": (without(BOTH, "PATIENT_DICOM/image_11"), "PATIENT_DICOM has 11"),
    "a mask's first slice": (without(BOTH, "livertumor01/image_0"), "the mask livertumor01 has 11"),
    "no masks": (SCAN, "MASKS_DICOM/liver is missing"),
    "no image": (MASKS, "PATIENT_DICOM is missing"),
    "a cut slice": (BOTH | {"PATIENT_DICOM/image_3": SCAN["PATIENT_DICOM/image_3"][:-9]}, "image_3 cannot be read"),
    "a mask value": (BOTH | under("MASKS_DICOM/liver", mask(LABELS > 0, 7)), "unknown value 7"),
    "another grid": (BOTH | under("MASKS_DICOM/liver", mask(LABELS > 0, spacing=(1, 1, 1))), "not on the image's grid"),
    "two contents": (ZIPS | under("PATIENT_DICOM", dicom_series(IMAGE + LABELS)), "found twice with different content"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_patient_is_named_and_leaves_no_dataset(fault, tmp_path, raw):
    files, words = FAULTS[fault]
    message = refusal(convert_ircadb, write(tmp_path / PATIENT, files), 4)
    assert "ircadb_12: " in message
    assert words in message
    assert not list(raw.glob("Dataset*"))


@pytest.mark.parametrize(
    ("slices", "words"), [(73, "73 of this patient's 74"), (74, "0 of this patient's 1 livertumor")]
)
def test_a_full_size_patient_is_checked_against_the_fact_table(slices, words, tmp_path, raw):
    series = dicom_series(np.zeros((512, 512, slices), np.uint8), spacing=(0.742188, 0.742188, 2.5))
    source = write(tmp_path / "3Dircadb1.18", under("PATIENT_DICOM", series) | under("MASKS_DICOM/liver", series))
    assert words in refusal(convert_ircadb, source, 4)


def test_a_renamed_or_empty_folder_gets_a_remedy(tmp_path, raw):
    assert "3Dircadb1.1 to 3Dircadb1.20" in refusal(convert_ircadb, write(tmp_path / "patient", ZIPS), 4)
    assert "No 3D-IRCADb-01 patient" in refusal(convert_ircadb, write(tmp_path / "other", {"notes.txt": b""}), 4)


def test_real_patient_17(real_data, raw):
    folder = convert_ircadb(real_data / "ircadb", 4).folder
    image, affine = load(folder / "imagesTr/ircadb_17_0000.nii.gz")
    labels, _ = load(folder / "labelsTr/ircadb_17.nii.gz")
    assert np.count_nonzero(labels == 2) == 185_990
    np.testing.assert_allclose(np.diag(affine), (-0.743, -0.743, 1.6, 1), rtol=1e-5)

    def share_of_soft_tissue(mask):
        return np.mean(np.abs(image[mask] - 100) < 100)

    assert share_of_soft_tissue(labels == 1) > 0.95
    assert all(share_of_soft_tissue(np.flip(labels, axis) == 1) < 0.85 for axis in range(3))
