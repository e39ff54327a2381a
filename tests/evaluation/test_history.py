import pytest

from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.history import FoldHistory, read_history


def log(day, losses):
    lines = []
    for epoch, loss in losses.items():
        lines += [f"Epoch {epoch}", f"train_loss {loss}", "val_loss 9.0", "Epoch time: 10.5 s"]
    return "\nThis is the configuration\n" + "".join(f"2026-01-{day:02d} 08:00:00.5: {line} \n" for line in lines)


def test_a_continued_stock_run_counts_each_epoch_once(tmp_path):
    (tmp_path / "training_log_2026_1_9_08_00_00.txt").write_text(log(9, {0: 0.5, 1: 0.4, 2: 0.3, 3: 0.2}))
    (tmp_path / "training_log_2026_1_10_08_00_00.txt").write_text(log(10, {1: "nan", 2: -0.25}))
    (tmp_path / "training_log_2026_1_11_08_00_00.txt").write_text(log(11, {}))
    (tmp_path / "debug.json").write_text('{"num_iterations_per_epoch": "250"}')
    assert read_history(tmp_path) == FoldHistory(tmp_path.name, 750, 31.5, False, ((10.5, 0.5), (31.5, -0.25)))


def test_steps_are_averaged_and_the_run_record_gives_the_totals(tmp_path):
    rows = "".join(f"{step},0.5,{step}\n" for step in range(160))
    (tmp_path / "steps.csv").write_text(f"step,seconds,loss\n{rows}160,0.")
    assert read_history(tmp_path).training_seconds == 80
    (tmp_path / "run.json").write_text(
        '{"steps": 160, "training_seconds": 83, "checkpoint_chosen_on_validation": true}'
    )
    history = read_history(tmp_path)
    assert (history.steps, history.training_seconds, history.checkpoint_chosen_on_validation) == (160, 83, True)
    assert history.curve[:2] == ((1, 0.5), (2, 2.5))


def test_no_record_and_a_damaged_one(tmp_path):
    assert read_history(tmp_path) == FoldHistory(tmp_path.name, None, None, False, ())
    (tmp_path / "steps.csv").write_text("a,b\n1,2\n")
    with pytest.raises(UserError, match=r"damaged steps\.csv"):
        read_history(tmp_path)
