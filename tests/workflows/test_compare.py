import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
from label_maps import AFFINE, SPACING, folder_of, liver, model_of, rows_of, save, write_dataset_json

from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.labels import Labels
from nnunet_ext.evaluation.metrics import score_arrays
from nnunet_ext.evaluation.report.terminal import terminal_text
from nnunet_ext.workflows.compare import Options, compare, evaluate


@pytest.fixture
def reference(tmp_path):
    return folder_of(tmp_path / "raw" / "labelsTr", {"a": liver(), "b": liver(), "healthy": liver(tumor=False)})


def dice(result):
    return {structure: result.spread(result.baseline, structure, "dice").mean for structure in result.structures}


def test_the_files_that_evaluate_writes(tmp_path, reference):
    cases = {"a": liver(3), "b": liver(tumor=False), "healthy": liver(tumor=False), "extra": liver()}
    evaluate(reference, folder_of(tmp_path / "ours", cases), tmp_path / "out")

    rows = rows_of(tmp_path / "out" / "cases.csv")
    columns = ["case", "structure", "dice", "jaccard", "voe", "hd", "hd95", "hd95_max", "assd", "rmsd"]
    assert list(rows[0])[:10] == columns
    assert [(row["case"], row["dice"], row["hd"][:3]) for row in rows if row["structure"] == "tumor"] == [
        ("a", "0.5", "2.4"),
        ("b", "0", ""),
        ("healthy", "", ""),
    ]
    assert (rows[1]["lesion_recall_iou0"], rows[1]["lesion_recall_iou50"]) == ("1", "0")
    lesions = rows_of(tmp_path / "out" / "lesions.csv")
    assert [(row["case"], row["voxels"], row["dice"]) for row in lesions] == [("a", "72", "0.5"), ("b", "72", "0")]
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["format_version"] == 1
    assert summary["methods"]["ours"]["structures"]["tumor"]["dice_lits"] == 0.5
    assert summary["warnings"] == ["ours: not scored, for lack of a reference: extra."]
    assert "assumed as in LiTS" in summary["assumptions"][0]
    assert rows_of(tmp_path / "out" / "tables" / "tumor_rmcnet.csv")[0]["DSC (%)"] == "25.00 ± 35.36"


@pytest.mark.parametrize(
    ("name", "axes", "pixel"),
    [
        ("volume-7.nii.gz", "RAS", sitk.sitkFloat32),
        ("lits_007.nrrd", "SPL", sitk.sitkInt16),
        ("liver_7.mha", "AIR", sitk.sitkFloat64),
        ("segmentation-7.nii", "LPS", sitk.sitkUInt8),
    ],
)
def test_format_type_orientation_and_name_change_nothing(tmp_path, name, axes, pixel):
    save(tmp_path / "reference" / "segmentation-7.nii", liver())
    image = sitk.ReadImage(str(save(tmp_path / "clean.nii", liver(2))), pixel)
    (tmp_path / "ours").mkdir()
    sitk.WriteImage(sitk.DICOMOrient(image, axes), str(tmp_path / "ours" / name))
    scores = evaluate(tmp_path / "reference", tmp_path / "ours").methods["ours"].cases["segmentation-7"]
    for structure, expected in score_arrays(liver(), liver(2), SPACING).structures.items():
        assert vars(scores.structures[structure]) == pytest.approx(vars(expected))


def test_all_bad_files_are_named_at_once_and_nothing_is_written(tmp_path, reference):
    ours = folder_of(tmp_path / "ours", {"a": liver()[1:], "b": liver() * 100})
    save(ours / "healthy.nii", liver(), AFFINE @ np.diag([2, 1, 1, 1]))
    with pytest.raises(UserError, match=r"Case a: .*23x20x12.*\nCase b: .*holds 100, 200.*\nCase healthy: .*spacing"):
        evaluate(reference, ours, tmp_path / "out")
    assert not any((tmp_path / "out").iterdir())


def test_a_missing_prediction_is_an_error_unless_asked_for(tmp_path, reference):
    ours = folder_of(tmp_path / "ours", {"a": liver()})
    with pytest.raises(UserError, match=r"no prediction for b, healthy.*--common-cases"):
        evaluate(reference, ours)
    result = evaluate(reference, ours, options=Options(common_cases=True))
    assert result.cases == ["a"]
    assert "Only 1 of 3 cases" in result.warnings[0]


@pytest.mark.parametrize("part", [".", "fold_0", "fold_0/validation"])
def test_a_tumour_only_models_validation_works_as_it_is(tmp_path, reference, part):
    model = model_of(tmp_path / "model", {0: {"a": liver(3) // 2}}, labels={"background": 0, "tumor": 1})
    result = evaluate(reference, model / part)
    assert dice(result) == {"tumor": 0.5}
    assert result.baseline == f"model/{part}".removesuffix("/.")


def test_an_interrupted_validation_is_flagged(tmp_path, reference):
    model = model_of(tmp_path / "model", {0: {"a": liver()}})
    (model / "fold_0" / "checkpoint_final.pth").touch()
    assert "fold_0 has not finished validating" in evaluate(reference, model).warnings[0]
    (model / "fold_0" / "validation" / "summary.json").touch()
    assert evaluate(reference, model).warnings == []


def test_labels_come_from_the_user_the_model_or_the_references_dataset(tmp_path, reference):
    ours = folder_of(tmp_path / "ours", dict.fromkeys(["a", "b", "healthy"], liver(tumor=False)))
    assert "predicts no tumour at all" in evaluate(reference, ours).warnings[0]
    write_dataset_json(tmp_path / "model", {"liver": 1})
    assert dice(evaluate(reference, ours, model=tmp_path / "model")) == {"liver": 1}
    assert dice(evaluate(reference, ours, options=Options(prediction_labels=Labels.parse("liver=1")))) == {"liver": 1}
    write_dataset_json(reference.parent, {"0": "background", "1": "liver", "2": "vessel"})
    assert list(dice(evaluate(reference, ours))) == ["liver"]


def test_model_folders_gather_their_folds_and_add_their_cost(tmp_path, reference, monkeypatch):
    def measure_cost(model):
        if model.name == "stock":
            raise UserError("Its trainer is not installed.")
        return SimpleNamespace(
            parameters=2_500_000, operations=3 * 10**9, inference_seconds=0.25, patch_size=(4, 8, 8), device="cpu"
        )

    monkeypatch.setitem(sys.modules, "nnunet_ext.training.cost", SimpleNamespace(measure_cost=measure_cost))
    stock = model_of(tmp_path / "stock", {0: {"a": liver(3)}, 1: {"healthy": liver()}, "all": {"b": liver()}})
    ours = model_of(tmp_path / "ours", {0: {"a": liver()}, 1: {"healthy": liver(tumor=False)}})
    for fold, seconds in (("fold_0", 10), ("fold_1", 20)):
        (ours / fold / "steps.csv").write_text(f"step,seconds,loss\n1,{seconds},0.9\n2,{seconds},0.4\n")
    (ours / "fold_1" / "run.json").write_text('{"checkpoint_chosen_on_validation": true}')
    result = compare(reference, {"stock": stock, "ours": ours}, tmp_path / "out")

    assert result.cases == ["a", "healthy"]
    tumor = result.differences["tumor"]["dice"]["ours"]
    assert (tumor.n, tumor.mean) == (1, 0.5)
    assert result.methods["stock"].summary.structures["tumor"].cases_false_positive == 1
    costs = [list(row.values()) for row in rows_of(tmp_path / "out" / "tables" / "cost.csv")]
    assert costs == [["stock", *[""] * 7], ["ours", "30.0", "2", "2.500", "3.000", "0.250", "4×8×8", "cpu"]]
    assert (tmp_path / "out" / "report.html").read_text(encoding="utf-8").count("<polyline") == 2
    assert "Its trainer is not installed" in terminal_text(result)
    assert "ours: these cases also chose its checkpoint" in terminal_text(result)


def test_unequal_folds_are_refused(tmp_path, reference):
    both = model_of(tmp_path / "both", {0: {"a": liver()}, 1: {"b": liver()}})
    methods = {"both": both, "one": model_of(tmp_path / "one", {0: {"a": liver()}})}
    with pytest.raises(UserError, match="one has no prediction for b"):
        compare(reference, methods, cost=False)
    assert compare(reference, methods, cost=False, options=Options(common_cases=True)).cases == ["a"]


def test_an_unfinished_model_and_overlapping_folds_are_explained(tmp_path, reference):
    (tmp_path / "running" / "fold_0").mkdir(parents=True)
    with pytest.raises(UserError, match="no validation predictions yet"):
        evaluate(reference, tmp_path / "running")
    with pytest.raises(UserError, match="two folds validated a"):
        evaluate(reference, model_of(tmp_path / "model", {0: {"a": liver()}, 1: {"a": liver()}}))


def test_a_rerun_replaces_its_own_files_and_no_others(tmp_path, reference):
    tables = tmp_path / "out" / "tables"
    compare(reference, {"a": reference, "b": reference}, tables.parent)
    (tables / "mine.csv").touch()
    assert (tables / "liver_t_tests.tex").exists()
    evaluate(reference, reference, tables.parent)
    assert (tables / "mine.csv").exists()
    assert not (tables / "liver_t_tests.tex").exists()

    (reference / "summary.json").write_text('{"foreground_mean": {}}')
    with pytest.raises(UserError, match="would be overwritten"):
        evaluate(reference, reference, reference)


def test_nothing_but_background_still_gives_a_report(tmp_path):
    empty = folder_of(tmp_path / "empty", {"a": liver() * 0})
    result = compare(empty, {"a": empty, "b": folder_of(tmp_path / "b", {"a": liver()})}, tmp_path / "out", empty)
    assert "nothing to score" in terminal_text(result)
    assert "nothing to score" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("folder", ["predictions", "predictions-full"])
def test_real_predictions_match_medpy_and_monai(real_data, tmp_path, folder):
    expected = rows_of(real_data / folder / "expected.csv")
    found = {}
    for model in {row["model"] for row in expected}:
        evaluate(
            real_data / folder / "reference", real_data / folder / model, tmp_path, options=Options(common_cases=True)
        )
        found |= {(model, row["case"], row["structure"]): row for row in rows_of(tmp_path / "cases.csv")}
    for row in expected:
        ours = found[row.pop("model"), row.pop("case"), row.pop("structure")]
        values = [{key: float(side[key]) if side[key] else None for key in row} for side in (ours, row)]
        assert values[0] == pytest.approx(values[1], abs=1e-3)
