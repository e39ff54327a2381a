import gzip
import json

import nibabel
import numpy as np
import pytest
from downloads import LAS, contents, lits_files, load, nifti, phantom, record, refusal, tarred, under, write, zipped

from dataset_conversion.lits import convert_lits
from dataset_conversion.splits import rmcnet_split

pytest_plugins = ["raw_folder"]

BATCH = "media/nas/01_Datasets/CT/LITS/Training Batch"
FILES = lits_files(0, 7, 100)
MASKS = {name: content for name, content in FILES.items() if name.startswith("segmentation")}
MSD = {
    f"Task03_Liver/{name.replace('volume-', 'imagesTr/liver_').replace('segmentation-', 'labelsTr/liver_')}.gz": (
        gzip.compress(content)
    )
    for name, content in FILES.items()
} | {"Task03_Liver/imagesTr/._liver_3.nii.gz": b"resource fork", "Task03_Liver/dataset.json": b"{}"}
CODALAB = under(f"{BATCH} 1", lits_files(0, 7)), under(f"{BATCH} 2", lits_files(100))
KAGGLE = (
    under("segmentations", MASKS) | {"volume_pt1/volume-0.nii": FILES["volume-0.nii"]},
    {"volume_pt6/volume-7.nii": FILES["volume-7.nii"], "volume_pt8/volume-100.nii": FILES["volume-100.nii"]},
)
TORRENT = {f"{name}.zip": zipped({name: content}) for name, content in FILES.items()}
LAYOUTS = {
    "codalab": {"Training_Batch1.zip": zipped(CODALAB[0]), "Training_Batch2.zip": zipped(CODALAB[1])},
    "codalab unpacked": CODALAB[0] | CODALAB[1],
    "codalab, both zipped and unpacked": {"1.zip": zipped(CODALAB[0])} | CODALAB[0] | CODALAB[1],
    "kaggle": {"archive.zip": zipped(KAGGLE[0]), "archive (1).zip": zipped(KAGGLE[1])},
    "kaggle unpacked": under("one", KAGGLE[0]) | under("two", KAGGLE[1]),
    "torrent": TORRENT,
    "torrent, zipped again on a Mac": {"LITS17.ZIP": zipped(TORRENT | {"__MACOSX/._volume-1.nii.zip": b"fork"})},
    "msd": {"Task03_Liver.tar": tarred(under(".", MSD))},
    "msd unpacked": MSD,
    "gz ending without gzip": {f"{name}.gz": content for name, content in FILES.items()},
    "downloaded twice": FILES | {"volume-7 (1).nii.gz": gzip.compress(FILES["volume-7.nii"])},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_dataset_and_is_left_unchanged(layout, tmp_path, raw):
    source = write(tmp_path / "my download", LAYOUTS[layout])
    conversion = convert_lits(sorted(source.iterdir()), 3)
    assert conversion.folder == raw / "Dataset003_LiTS"
    assert conversion.training == ["lits_000", "lits_007", "lits_100"]
    assert (conversion.repairs, conversion.warnings) == ({}, [])
    for number in (0, 7, 100):
        paths = f"imagesTr/lits_{number:03d}_0000.nii.gz", f"labelsTr/lits_{number:03d}.nii.gz"
        for path, expected in zip(paths, phantom(number), strict=True):
            array, affine = load(conversion.folder / path)
            np.testing.assert_array_equal(array, expected, strict=True)
            np.testing.assert_allclose(affine, LAS)
    assert contents(source) == LAYOUTS[layout]
    assert [path.name for path in raw.iterdir()] == ["Dataset003_LiTS"]


def test_test_cases_do_not_collide_with_training_cases(tmp_path, raw):
    test_set = {"test-volume-7.nii": nifti(phantom(50)[0]), "imagesTs/liver_140.nii": nifti(phantom(51)[0])}
    conversion = convert_lits(write(tmp_path / "in", lits_files(7) | test_set), 3)
    assert (conversion.training, conversion.test) == (["lits_007"], ["lits_test_007", "lits_test_140"])
    np.testing.assert_array_equal(load(conversion.folder / "imagesTs/lits_test_007_0000.nii.gz")[0], phantom(50)[0])
    assert not (conversion.folder / "labelsTs").exists()


@pytest.mark.parametrize("dtype", ["<f4", ">f8", ">i2", "<i4"])
def test_stored_type_byte_order_and_a_fourth_axis_do_not_matter(dtype, tmp_path, raw):
    files = {}
    for name, array in zip(("volume-1.nii", "segmentation-1.nii"), phantom(), strict=True):
        header = nibabel.Nifti1Header(endianness=dtype[0])
        header.set_data_dtype(dtype)
        files[name] = nibabel.Nifti1Image(array[..., None].astype(dtype), LAS, header).to_bytes()
    folder = convert_lits(write(tmp_path / "in", files), 3).folder
    np.testing.assert_array_equal(load(folder / "imagesTr/lits_001_0000.nii.gz")[0], phantom()[0])
    np.testing.assert_array_equal(load(folder / "labelsTr/lits_001.nii.gz")[0], phantom()[1], strict=True)


def test_slope_and_intercept_survive(tmp_path, raw):
    image = nibabel.Nifti1Image(phantom()[0], LAS)
    image.header.set_slope_inter(0.5, -40)
    folder = convert_lits(write(tmp_path / "in", lits_files(1) | {"volume-1.nii": image.to_bytes()}), 3).folder
    np.testing.assert_array_equal(load(folder / "imagesTr/lits_001_0000.nii.gz")[0], phantom()[0] * 0.5 - 40)


@pytest.mark.parametrize(("hold_out", "seen", "test"), [(False, [1, 20], []), (True, [], ["lits_028", "lits_047"])])
def test_ircadb_patients_in_training_are_recorded(hold_out, seen, test, tmp_path, raw):
    conversion = convert_lits(write(tmp_path / "in", lits_files(27, 28, 47, 48)), 3, hold_out_ircadb=hold_out)
    assert record(conversion.folder)["ircadb_patients_in_training"] == seen
    assert sorted(path.name[:8] for path in conversion.folder.glob("labelsTs/*")) == conversion.test == test
    assert len(list(conversion.folder.glob("imagesTr/*"))) == 4 - len(test)


def test_rmcnet_split_is_80_20_31_with_ircadb_in_test(tmp_path, raw):
    conversion = convert_lits(write(tmp_path / "in", lits_files(*range(131))), 3, split="rmcnet", seed=5)
    (fold,) = json.loads((conversion.folder / "splits_final.json").read_text())
    assert (len(fold["train"]), len(fold["val"]), len(conversion.test)) == (80, 20, 31)
    assert len({*fold["train"], *fold["val"], *conversion.test}) == 131
    assert {f"lits_{number:03d}" for number in range(28, 48)} < set(conversion.test)
    assert {int(name[5:]) for name in fold["val"]} == rmcnet_split(5).validation != rmcnet_split(6).validation
    assert record(conversion.folder)["ircadb_patients_in_training"] == []


def test_val_cases_make_one_fold(tmp_path, raw):
    folder = convert_lits(write(tmp_path / "in", FILES), 3, val_cases=[7]).folder
    splits = json.loads((folder / "splits_final.json").read_text())
    assert splits == [{"train": ["lits_000", "lits_100"], "val": ["lits_007"]}]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"val_cases": [8, 9]}, "--val-cases names case 8-9"),
        ({"val_cases": [30], "hold_out_ircadb": True}, "--val-cases names case 30"),
        ({"val_cases": [7, 30]}, "no case to train on"),
        ({"val_cases": [7], "split": "rmcnet"}, "Give one of them"),
        ({"split": "half"}, "The only split is rmcnet"),
        ({"task": "kidney"}, "--task is 'kidney'"),
        ({"exclude": [7, 30]}, "No LiTS case"),
    ],
)
def test_impossible_options_are_refused(options, words, tmp_path, raw):
    assert words in refusal(convert_lits, write(tmp_path / "in", lits_files(7, 30)), 3, **options)
    assert not raw.exists()


def damaged(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def claiming(shape):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    return header.binaryblock + bytes(4)


IMAGE, LABELS = phantom(7)
BAD_FILES = {
    "cut": ("volume-7.nii", nifti(IMAGE)[:-10], "volume-7.nii is truncated"),
    "cut gzip": ("volume-7.nii", gzip.compress(nifti(IMAGE))[:-200], "volume-7.nii is truncated"),
    "wrong checksum": ("volume-7.nii", damaged(gzip.compress(nifti(IMAGE)), -6), "truncated or damaged"),
    "empty": ("segmentation-7.nii", b"", "NIfTI-1 header"),
    "a web page": ("volume-7.nii", b"<html>Quota exceeded</html>" * 40, "NIfTI-1 header"),
    "unknown label": ("segmentation-7.nii", nifti(LABELS * 2), "unknown label value 4"),
    "interpolated label": ("segmentation-7.nii", nifti(LABELS / np.float32(2)), "value 0.5"),
    "scan as label": ("segmentation-7.nii", nifti(IMAGE), "not a label map"),
    "missing slice": ("segmentation-7.nii", nifti(LABELS[..., 1:]), "12x10x7 voxels against 12x10x8"),
    "other spacing": ("segmentation-7.nii", nifti(LABELS, LAS @ np.diag([1, 1, 2, 1])), "never resampled"),
    "nan": ("volume-7.nii", nifti(np.where(LABELS, np.nan, IMAGE)), "NaN"),
    "4d": ("volume-7.nii", nifti(np.stack([IMAGE] * 2, -1)), "not a 3D volume"),
    "huge": ("segmentation-7.nii", claiming((30000,) * 3), "over the limit"),
    "twice, other voxels": ("copy/volume-7.nii", nifti(IMAGE + LABELS), "found twice with different content"),
    "twice, other header": ("copy/volume-7.nii", nifti(IMAGE, np.eye(4)), "found twice with different content"),
}


@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_bad_file_is_named_and_leaves_no_dataset(fault, tmp_path, raw):
    name, content, words = BAD_FILES[fault]
    message = refusal(convert_lits, write(tmp_path / "in", lits_files(0, 7) | {name: content}), 3)
    assert message.startswith("lits_007: ")
    assert words in message
    assert not list(raw.glob("Dataset*"))


@pytest.mark.parametrize(("half", "words"), [(0, "without its volume: case 7, 100"), (1, "segmentation: case 7, 100")])
def test_half_a_kaggle_download_names_the_cases_and_the_other_half(half, words, tmp_path, raw):
    message = refusal(convert_lits, write(tmp_path / "in", KAGGLE[half]), 3)
    assert words in message
    assert "Kaggle" in message
    assert message.endswith("--exclude 7,100")


def test_excluded_cases_need_not_be_whole(tmp_path, raw):
    assert convert_lits(write(tmp_path / "in", KAGGLE[0]), 3, exclude=[7, 100]).training == ["lits_000"]


def test_all_problems_are_reported_at_once(tmp_path, raw):
    (raw / "Dataset003_Liver").mkdir(parents=True)
    files = lits_files(1, 2, 3) | {
        "volume-1.nii": nifti(IMAGE)[:500],
        "segmentation-1.nii": nifti(LABELS + 7),
        "again/segmentation-2.nii": nifti(LABELS // 2),
        "volume-4.nii": nifti(IMAGE),
        "more.zip": zipped({"../volume-5.nii": b""}),
    }
    message = refusal(convert_lits, [write(tmp_path / "in", files), tmp_path / "typo"], 3)
    assert message.startswith("7 problems")
    for words in ("truncated", "label value 9", "lits_002: found twice", "case 4", "outside", "typo", "already in use"):
        assert words in message
    assert [path.name for path in raw.iterdir()] == ["Dataset003_Liver"]


def test_real_cases_keep_their_values_and_need_no_repair(real_data, raw):
    sources = [real_data / f"lits-small/{kind}-{n}.nii.gz" for kind in ("volume", "segmentation") for n in (30, 48)]
    conversion = convert_lits(sources, 3)
    assert (conversion.repairs, conversion.warnings) == ({}, [])
    for ours, theirs in zip(load(conversion.folder / "imagesTr/lits_030_0000.nii.gz"), load(sources[0]), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
