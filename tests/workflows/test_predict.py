import csv
import json
import shutil
import subprocess
import zipfile

import highdicom
import numpy as np
import pydicom
import pytest
from downloads import contents, dicom_series, refusal, under, write
from nnunetv2.ensembling.ensemble import merge_files
from pydicom.uid import generate_uid
from tiny_dataset import tool

from dataset_conversion import facts
from nnunet_ext.imaging.geometry import reoriented
from nnunet_ext.imaging.io import read_labels, write_volume
from nnunet_ext.imaging.phantom import make_phantom
from nnunet_ext.imaging.scans import find_scans
from nnunet_ext.imaging.volume import Volume
from nnunet_ext.inference.predictor import Predictor
from nnunet_ext.workflows.predict import predict
from nnunet_ext.workflows.raw_lits import true_scan

SCAN = make_phantom(9, spacing=8)[0]
LPS = reoriented(SCAN, np.diag([-1, -1, 1, 1])).array


@pytest.fixture(scope="module")
def predictor(model_folder):
    return Predictor(model_folder, [0], mirror=False)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def series(number, array=LPS, **tags):
    shared = {"StudyInstanceUID": generate_uid(), "FrameOfReferenceUID": generate_uid(), "SeriesNumber": number}
    order = np.random.default_rng(number).permutation(array.shape[2]).tolist()
    files = dicom_series(array, (8, 8, 8), order, RescaleSlope=1, RescaleIntercept=0, **shared | tags)
    return {f"{number}_{name}": content for name, content in files.items()}


def test_every_format_gives_the_same_mask_and_a_report(predictor, source, tmp_path):
    for name in ("a_0000.nii.gz", "=b <i>.nii", "c.nrrd", "d.v2.mha"):
        write_volume(SCAN, source / name)
    outcome = predict(source, tmp_path / "out", predictor)
    expected = predictor.predict(SCAN).mask.array
    assert {path.name for path in outcome.predicted.values()} == {f"{n}.nii.gz" for n in ("a", "=b <i>", "c", "d.v2")}
    for path in outcome.predicted.values():
        np.testing.assert_array_equal(read_labels(path).array, expected)
        np.testing.assert_allclose(read_labels(path).affine, SCAN.affine)
    for name in ("dataset.json", "plans.json"):
        assert json.loads((tmp_path / "out" / name).read_text()) == json.loads(
            (predictor.model.folder / name).read_text()
        )
    rows = list(csv.DictReader((tmp_path / "out/reports/scans.csv").read_text().splitlines()))
    assert [row["scan"] for row in rows] == ["'=b <i>", "a", "c", "d.v2"]
    assert float(rows[0]["liver_ml"]) == pytest.approx(np.count_nonzero(expected) * 0.512)
    page = (tmp_path / "out/predictions.html").read_text()
    assert "research use" in page
    assert "<i>" not in page
    assert (tmp_path / "out/reports/a.png").is_file()


def test_a_messy_dicom_folder_gives_masks_and_segs_that_agree(predictor, source, tmp_path):
    good, scout = series(2), series(1, LPS[..., :5], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    gapped = {name: content for index, (name, content) in enumerate(series(3).items()) if index != 7}
    copy = {"copy": next(iter(good.values())), "notes.txt": b"hello", ".DS_Store": b""}
    write(source, under("doe", good | scout | gapped | series(4, Modality="MR") | copy) | under("roe/ct", series(5)))
    lines = []
    outcome = predict(source, source / "out", predictor, announce=lines.append)
    assert outcome.predicted.keys() == {"doe_series2", "roe_ct"}
    assert "missing slice" in outcome.failed["doe_series3"]
    assert "modality is MR" in outcome.failed["doe_series4"]
    assert any("scout" in line for line in lines)

    mask = read_labels(outcome.predicted["doe_series2"])
    np.testing.assert_array_equal(reoriented(mask, SCAN.affine).array, predictor.predict(SCAN).mask.array)
    instances = [pydicom.dcmread(source / "doe" / name).SOPInstanceUID for name in good]
    stored = highdicom.seg.segread(source / "out/doe_series2.seg.dcm").get_pixels_by_source_instance(
        instances, combine_segments=True, assert_missing_frames_are_empty=True
    )
    assert stored.any()
    np.testing.assert_array_equal(stored.T, mask.array)
    assert predict(source, source / "out", predictor).skipped.keys() == outcome.predicted.keys()


def test_a_series_that_allows_no_seg_keeps_its_mask_and_fails_each_time(predictor, source, tmp_path):
    write(source, dicom_series(LPS, (8, 8, 8)))  # it belongs to no study
    for _ in range(2):
        assert "No DICOM SEG" in predict(source, tmp_path / "out", predictor).failed["in"]
        assert read_labels(tmp_path / "out/in.nii.gz").array.any()


@pytest.mark.parametrize("length", [0, 200, 400, -10])
def test_a_series_whose_last_slice_is_cut_is_refused(predictor, source, tmp_path, length):
    files = series(2)
    last = list(files)[-1]
    write(source, files | {last: files[last][:length]})
    assert last in predict(source, tmp_path / "out", predictor).failed["in"]


def test_finished_scans_are_skipped_and_nothing_else_is_overwritten(predictor, model_folder, source, tmp_path):
    out = tmp_path / "out"
    write_volume(SCAN, source / "a.nii.gz")
    predict(source, out, predictor)
    write_volume(SCAN, source / "b.nii.gz")
    (out / "b.nii.gz").write_bytes(b"mine")
    before = contents(out)
    outcome = predict(source, out, predictor)
    assert list(outcome.skipped) == ["a"]
    assert "not written by this command" in outcome.failed["b"]
    assert "other weights" in predict(source, out, Predictor(model_folder, [1], mirror=False)).failed["a"]
    write_volume(make_phantom(1, spacing=8)[0], source / "a.nii.gz")
    assert "another scan" in predict(source, out, predictor).failed["a"]
    assert contents(out) == before
    assert list(predict(source, out, predictor, overwrite=True).predicted) == ["a", "b"]


def test_no_input_is_ever_overwritten(predictor, source):
    for name in ("a.nii.gz", "b_0000.nii.gz", "c.nrrd", "c_0000.mha"):
        write_volume(SCAN, source / name)
    before = contents(source)
    for _ in range(2):
        outcome = predict(source, source, predictor, overwrite=True)
        assert list(outcome.predicted) == ["b"]
        assert "overwrite the input" in outcome.failed["a"]
        assert "would share" in outcome.failed["c"]
    assert before.items() <= contents(source).items()


def test_another_datasets_description_is_kept(predictor, source, tmp_path):
    write_volume(SCAN, source / "a.nii.gz")
    out = write(tmp_path / "out", {"dataset.json": b"{}"})
    assert "would be overwritten" in refusal(predict, source, out, predictor, overwrite=True)
    assert "holds no scan" in refusal(predict, out, tmp_path / "other", predictor)


def test_probabilities_are_nnunets_and_can_be_ensembled(lab, model_folder, source, tmp_path):
    write_volume(reoriented(SCAN, np.eye(4)[:, [2, 0, 1, 3]] * [1, -1, 1, 1]), source / "a_0000.nii.gz")
    stock = lab.predict(model_folder, source, tmp_path / "stock", save_probabilities=True)
    predict(source, tmp_path / "out", Predictor(model_folder, [0]), probabilities=True)
    files = [str(tmp_path / folder / "a.npz") for folder in ("out", "stock")]
    ours, theirs = (np.load(file)["probabilities"] for file in files)
    assert np.quantile(np.abs(ours - theirs), 0.999) < 0.02
    reader = stock.plans_manager.image_reader_writer_class()
    merge_files(files, str(tmp_path / "merged"), ".nii.gz", reader, stock.label_manager)
    merged, mask = read_labels(tmp_path / "merged.nii.gz"), read_labels(tmp_path / "out/a.nii.gz")
    assert np.mean(merged.array != mask.array) < 1e-3


@pytest.mark.parametrize(("name", "side"), [("volume-44", 1), ("liver_44", -1)])
def test_a_raw_lits_scan_gets_its_true_geometry(name, side):
    patient = facts.IRCADB_PATIENTS[17]
    raw = Volume(np.broadcast_to(np.int16(0), patient.shape), np.diag([-1.0, 1, 1, 1]))
    scan, notes = true_scan(name, raw)
    np.testing.assert_allclose(np.diag(scan.affine)[:3], np.multiply(patient.spacing, (side, 1, 1)))
    assert "false" in notes[0]
    assert true_scan("volume-3", raw) == (raw, [])


def test_the_command_goes_on_after_a_bad_scan_and_its_status_tells(model_folder, source, tmp_path):
    write_volume(SCAN, source / "b.nii.gz")
    (source / "a.nii.gz").write_bytes((source / "b.nii.gz").read_bytes()[:5000])
    model = shutil.copytree(model_folder, tmp_path / "a model")
    command = [tool("nnunet-ext"), "predict", "-i", source, "-o", tmp_path / "out", "-m", model, "-f", "1", "0"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "1 predicted, 0 already finished, 1 failed" in result.stdout
    assert "Traceback" not in result.stderr
    assert json.loads((tmp_path / "out/reports/b.json").read_text())["settings"]["folds"] == ["fold_1", "fold_0"]


def test_ircadbs_own_dicom_gives_a_seg(real_data, predictor, source, tmp_path):
    zipfile.ZipFile(real_data / "ircadb/3Dircadb1.17/PATIENT_DICOM.zip").extractall(source)
    (path,) = predict(source, tmp_path / "out", predictor).predicted.values()
    volume = highdicom.seg.segread(tmp_path / "out/PATIENT_DICOM.seg.dcm").get_volume(combine_segments=True)
    assert np.bincount(volume.array.ravel())[1:].tolist() == np.bincount(read_labels(path).array.ravel())[1:].tolist()


@pytest.mark.parametrize("suffix", ["", "_0000"])
def test_lits_masks_beside_their_scans_are_no_scans(tmp_path, suffix):
    for name in (f"volume-3{suffix}.nii", "segmentation-3.nii"):
        (tmp_path / name).touch()
    assert [scan.name for scan in find_scans(tmp_path)[0]] == ["volume-3"]
