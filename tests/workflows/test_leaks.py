import pytest
from label_maps import folder_of, liver, model_of, write_dataset_json

from nnunet_ext.errors import UserError
from nnunet_ext.workflows.compare import Options, compare, evaluate

CASES = {"ircadb_01": liver(), "ircadb_17": liver()}


@pytest.fixture
def reference(tmp_path):
    write_dataset_json(tmp_path / "Dataset004_IRCADb", source="ircadb", patients=[1, 17])
    return folder_of(tmp_path / "Dataset004_IRCADb" / "labelsTr", CASES)


@pytest.fixture
def predictions(tmp_path):
    return folder_of(tmp_path / "ours", CASES)


def test_patients_seen_in_lits_are_refused_by_both_commands(reference, predictions):
    write_dataset_json(predictions, source="lits", patients=[2, 17])
    with pytest.raises(UserError, match=r"scored on ircadb_17 as unseen.*--hold-out-ircadb"):
        evaluate(reference, predictions)
    with pytest.raises(UserError, match="leaky cannot be scored"):
        compare(reference, {"clean": reference, "leaky": predictions})
    assert "trained on ircadb_17" in evaluate(reference, predictions, options=Options(allow_seen=True)).warnings[0]


def test_held_out_patients_are_scored_without_a_word(reference, predictions):
    write_dataset_json(predictions, source="lits", patients=[2, 3])
    assert evaluate(reference, predictions).warnings == []


def test_unknown_training_is_said_in_the_report_until_the_model_is_named(tmp_path, reference, predictions):
    evaluate(reference, predictions, tmp_path / "out")
    assert "what it was trained on is unknown" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    with pytest.raises(UserError, match="ircadb_01 as unseen"):
        evaluate(reference, predictions, model=model_of(tmp_path / "model", {}, source="lits", patients=[1]))


def test_the_raw_datasets_record_is_not_taken_for_the_models(reference):
    assert "unknown" in evaluate(reference, folder_of(reference.parent / "predicted", CASES)).warnings[0]


@pytest.mark.parametrize("part", [".", "fold_0/validation", "crossval_results_folds_0_1/postprocessed"])
def test_cross_validation_is_unaffected(tmp_path, reference, part):
    model = model_of(tmp_path / "model", {0: CASES}, source="ircadb", patients=[1, 17])
    folder_of(model / "crossval_results_folds_0_1" / "postprocessed", CASES)
    result = evaluate(reference, model / part)
    assert (result.cases, result.warnings) == (list(CASES), [])


def test_fold_all_is_no_cross_validation(tmp_path, reference):
    with pytest.raises(UserError, match="as unseen"):
        evaluate(reference, model_of(tmp_path / "ours", {"all": CASES}, source="ircadb", patients=[1, 17]))
    assert "own training cases" in evaluate(reference, model_of(tmp_path / "stock", {"all": CASES})).warnings[0]


def test_the_same_patients_under_their_lits_numbers(tmp_path):
    reference, ours = (folder_of(tmp_path / name, {"lits_044": liver(), "lits_007": liver()}) for name in "ab")
    write_dataset_json(ours, source="ircadb", patients=[17])
    with pytest.raises(UserError, match="scored on lits_044 as unseen"):
        evaluate(reference, ours)
    write_dataset_json(ours, source="lits", patients=[17])
    assert "held them out" in evaluate(reference, ours).warnings[0]
