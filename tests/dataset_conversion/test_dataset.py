import errno
import multiprocessing.pool
import subprocess
import sys
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest
from downloads import LAS, contents, dicom_series, lits_files, load, nifti, phantom, refusal, under, write

from dataset_conversion import cases
from dataset_conversion.destination import Destination
from dataset_conversion.ircadb import convert_ircadb
from dataset_conversion.lits import convert_lits

pytest_plugins = ["raw_folder"]


@pytest.fixture
def source(tmp_path, raw):
    return write(tmp_path / "in", lits_files(1, 2, 3))


@pytest.fixture
def writes(monkeypatch):
    """Lists the images written. While `failure` is set, writing case 3 raises it."""
    spy, write_stream = SimpleNamespace(images=[], failure=None), cases.write_stream

    def watched(stream, path):
        if spy.failure and "003" in path.name:
            raise spy.failure
        spy.images += [path.name[:8]] * ("images" in path.parent.name)
        write_stream(stream, path)

    monkeypatch.setattr(cases, "write_stream", watched)
    return spy


def interrupt(source, writes, failure=KeyboardInterrupt, **options):
    writes.failure = failure
    with pytest.raises((KeyboardInterrupt, OSError)):
        convert_lits(source, 3, workers=1, **options)
    writes.failure, writes.images = None, []


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError(errno.ENOSPC, "No space left on device")])
def test_an_interrupted_run_looks_unfinished_and_resumes(failure, source, raw, writes):
    interrupt(source, writes, failure)
    assert not [*raw.glob("Dataset*"), *raw.rglob("dataset.json")]
    resumed = convert_lits(source, 3).folder
    assert writes.images == ["lits_003"]
    assert contents(resumed) == contents(convert_lits(source, 4).folder)


def test_resuming_redoes_a_changed_source_and_a_damaged_output(source, raw, writes):
    interrupt(source, writes)
    write(source, {"volume-1.nii": nifti(phantom(9)[0].astype(np.float32))})
    next(raw.rglob("lits_002.nii.gz")).write_bytes(b"")
    folder = convert_lits(source, 3).folder
    np.testing.assert_array_equal(load(folder / "imagesTr/lits_001_0000.nii.gz")[0], phantom(9)[0])
    np.testing.assert_array_equal(load(folder / "labelsTr/lits_002.nii.gz")[0], phantom()[1])


def test_resuming_with_other_options_keeps_nothing_stale(source, writes):
    interrupt(source, writes)
    options = {"task": "liver", "exclude": [2]}
    assert contents(convert_lits(source, 3, **options).folder) == contents(convert_lits(source, 4, **options).folder)


def test_an_existing_dataset_is_replaced_only_when_asked_and_only_by_a_whole_one(source, writes):
    folder = convert_lits(source, 3).folder
    before = contents(folder)
    assert "--overwrite" in refusal(convert_lits, source, 3, task="liver")
    interrupt(source, writes, task="liver", overwrite=True)
    assert contents(folder) == before
    convert_lits(source, 3, task="liver", overwrite=True)
    assert load(folder / "labelsTr/lits_001.nii.gz")[0].max() == 1
    assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.parametrize("root", ["nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"])
def test_another_datasets_number_is_refused_even_with_overwrite(root, source, tmp_path):
    (tmp_path / root / "Dataset003_Kidney").mkdir(parents=True)
    assert f"{root}/Dataset003_Kidney" in refusal(convert_lits, source, 3, overwrite=True)


@pytest.mark.parametrize("given", ["Dataset003_LiTS/download", "."])
def test_overwrite_never_deletes_a_source(given, raw):
    download = write(raw / "Dataset003_LiTS/download", lits_files(1))
    assert "would delete the source" in refusal(convert_lits, raw / given, 3, overwrite=True)
    assert contents(download) == lits_files(1)


def test_stale_preprocessing_is_pointed_out(source, tmp_path):
    (tmp_path / "nnUNet_preprocessed/Dataset003_LiTS").mkdir(parents=True)
    assert "made from an earlier dataset" in convert_lits(source, 3).warnings[0]


def test_two_runs_do_not_share_a_dataset(source):
    with Destination(3, "LiTS", overwrite=False).claimed():
        assert "Another run" in refusal(convert_lits, source, 3)


def test_dataset_json_names_no_local_folder(source, tmp_path):
    assert tmp_path.name not in (convert_lits(source, 3).folder / "dataset.json").read_text()


def test_nnunet_accepts_every_task_and_reads_mixed_orientations_alike(tmp_path, raw, monkeypatch, capsys):
    from nnunetv2.experiment_planning import verify_dataset_integrity as integrity
    from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIOWithReorient

    in_threads = SimpleNamespace(get_context=lambda _: SimpleNamespace(Pool=multiprocessing.pool.ThreadPool))
    monkeypatch.setattr(integrity, "multiprocessing", in_threads)
    image, labels = phantom()
    files = lits_files(48) | {"segmentation-48.nii": nifti(labels, nibabel.affines.from_matvec(np.eye(3), (1, 1, 1)))}
    for number, signs in enumerate([(1, 1, 1), (-1, 1, 1), (1, -1, 1)]):  # LAS, RAS and LPS.
        for kind, array in (("volume", image), ("segmentation", labels)):
            turned = nibabel.Nifti1Image(array, LAS).as_reoriented(np.column_stack([range(3), signs]))
            files[f"{kind}-{number}.nii"] = turned.to_bytes()
    files |= under("3Dircadb1.1/PATIENT_DICOM", dicom_series(image))
    files |= under("3Dircadb1.1/MASKS_DICOM/liver", dicom_series(labels.clip(0, 1)))
    source = write(tmp_path / "in", files)

    tasks = ("liver-tumor", "liver", "tumor", "regions")
    folders = [convert_lits(source, number, task=task).folder for number, task in enumerate(tasks, start=1)]
    for folder in [*folders, convert_ircadb(source, 9).folder]:
        integrity.verify_dataset_integrity(str(folder), 1)
    assert "Warning" not in capsys.readouterr().out
    for number in range(3):
        seen, _ = SimpleITKIOWithReorient().read_images([str(folders[0] / f"imagesTr/lits_00{number}_0000.nii.gz")])
        np.testing.assert_array_equal(seen[0].T, image[::-1])


def test_converting_imports_no_torch():
    modules = "dataset_conversion.lits, dataset_conversion.ircadb, dataset_conversion.submission"
    code = f"import sys, {modules}, nnunet_ext.workflows.stats; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
