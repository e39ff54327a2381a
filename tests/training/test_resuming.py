import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny_dataset import after_each_step, checkpoint, same_weights, steps

from nnunet_ext.training import checkpoints


class Killed(BaseException):
    pass


def stop_at(trainer, at, how=lambda: os.kill(os.getpid(), signal.SIGTERM)):
    after_each_step(trainer, lambda step, _: how() if step == at else None)
    with pytest.raises((SystemExit, Killed)) as stop:
        trainer.run_training()
    return stop.value


def kill():
    raise Killed


def unbroken_twin(lab, name):
    folder = lab.train(name).output_folder
    result = checkpoint(folder), [row["loss"] for row in steps(folder)]
    lab.model(name).rename(lab.root / "twin")
    return result


def assert_same_run(folder, twin):
    final, losses = twin
    resumed = checkpoint(folder)
    assert same_weights(resumed, final)
    assert [row["loss"] for row in steps(folder)] == losses
    for key in ("train_losses", "val_losses", "ema_fg_dice"):
        assert resumed["logging"][key] == pytest.approx(final["logging"][key])


@pytest.mark.parametrize("name", ["nnUNetTrainer_12steps_seed1", "RMCNetTrainer_paper_12steps_seed1"])
@pytest.mark.parametrize(("at", "how"), [(7, "signal"), (10, "signal"), (8, "kill"), (1, "kill")])
def test_a_resumed_run_equals_an_unbroken_one(lab, name, at, how):
    twin = unbroken_twin(lab, name)
    trainer = lab.trainer(name)
    if how == "kill":
        stop_at(trainer, at, kill)
    else:
        assert stop_at(trainer, at).code == 128 + signal.SIGTERM
        assert checkpoint(trainer.output_folder, "latest")["run_state"]["steps"] == at
    assert_same_run(lab.train(name, resume=True).output_folder, twin)


def test_muon_and_synthetic_lesions_resume_too(lab):
    twin = unbroken_twin(lab, name := "LiverTrainer_8steps_seed1")
    stop_at(lab.trainer(name), 5)
    assert_same_run(lab.train(name, resume=True).output_folder, twin)


def test_another_seed_gives_another_run(lab):
    assert not same_weights(*(checkpoint(lab.train(f"DAUNetTrainer_1steps_seed{n}").output_folder) for n in (1, 2)))


def test_a_kill_while_saving_keeps_the_last_checkpoint(lab, monkeypatch):
    name = "DAUNetTrainer_12steps_seed1"
    twin, trainer = unbroken_twin(lab, name), lab.trainer(name)

    def half_written(_, stream):
        stream.write(b"half")
        kill()

    with monkeypatch.context() as patch:
        stop_at(trainer, 7, lambda: patch.setattr(torch, "save", half_written))
    assert checkpoint(trainer.output_folder, "latest")["run_state"]["steps"] == 5
    assert_same_run(lab.train(name, resume=True).output_folder, twin)


def test_a_long_epoch_is_saved_on_the_clock_and_minutes_carry_over(lab, monkeypatch):
    assert checkpoints.MOST_SECONDS_UNSAVED <= 600
    monkeypatch.setattr(checkpoints, "MOST_SECONDS_UNSAVED", 0)
    trainer = lab.trainer("nnUNetTrainer_9min")
    stop_at(trainer, 3, kill)
    state = lab.trainer("nnUNetTrainer_9min", resume=True).run_state
    assert state.steps == 2
    assert state.seconds == pytest.approx(sum(row["seconds"] for row in steps(trainer.output_folder)), abs=1e-3)


@pytest.mark.skipif(os.name != "posix", reason="sends signals to a process group")
def test_the_real_command_survives_ctrl_c_sigterm_and_sigkill(lab, monkeypatch):
    monkeypatch.setenv("nnUNet_n_proc_DA", "1")
    name, flags = "nnUNetTrainer_100000steps", ()
    fold = lab.model(name) / "fold_0"

    def rows():
        return (fold / "steps.csv").read_text().count("\n") - 1 if (fold / "steps.csv").is_file() else 0

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        goal, process = rows() + 3, lab.start(name, *flags)
        try:
            while rows() < goal and process.poll() is None:
                time.sleep(0.05)
            os.killpg(process.pid, number)
            output = process.communicate(timeout=90)[0]
        finally:
            process.kill()
        if number != signal.SIGKILL:
            assert process.returncode == 128 + number, output
            assert "--c to continue" in output
            assert "Traceback" not in output, output
            assert "\x1b" not in output
            saved = checkpoint(fold, "latest")["run_state"]["steps"]
            assert saved == rows()
        flags = ("--c",)
    assert lab.trainer(name, resume=True).run_state.steps >= saved
    assert [row["step"] for row in steps(fold)] == list(range(1, rows() + 1))


@pytest.mark.parametrize("name", ["nnUNetTrainer_2steps", "RMCNetTrainer_2steps"])
def test_starting_again_destroys_nothing(lab, name):
    lab.train(name)
    before = {path: path.read_bytes() for path in lab.model(name).rglob("*.*") if "training_log" not in path.name}
    logs = list(lab.model(name).rglob("training_log*"))
    with pytest.raises(SystemExit, match=r"holds an earlier run\. Add --c"):
        lab.train(name)
    lab.train(name, resume=True)
    assert {path: path.read_bytes() for path in before} == before
    assert all("Training done" in log.read_text() for log in logs)


@pytest.mark.parametrize("name", ["nnUNetTrainer_40steps", "DAUNetTrainer_40steps"])
def test_a_lasting_nan_stops_the_run_and_keeps_the_last_good_checkpoint(lab, name):
    trainer = lab.trainer(name)

    def poison():
        loss = trainer.loss
        trainer.loss = lambda *arguments: loss(*arguments) * torch.nan

    assert "NaN" in str(stop_at(trainer, 6, poison))
    kept = checkpoint(trainer.output_folder, "latest")
    assert kept["run_state"]["steps"] == 5
    assert all(tensor.isfinite().all() for tensor in kept["network_weights"].values())
    assert not Path(trainer.output_folder, "checkpoint_final.pth").exists()


def test_one_nan_step_is_skipped(lab):
    trainer = lab.trainer("DAUNetTrainer_4steps")
    trainer.initialize()
    loss = trainer.loss
    trainer.loss = lambda *arguments: loss(*arguments) * (torch.nan if trainer.run_state.steps == 1 else 1)
    trainer.run_training()
    assert [np.isnan(row["loss"]) for row in steps(trainer.output_folder)] == [False, True, False, False]


def scripted(lab, dice, **options):
    """A paper trainer of three steps an epoch, whose validation gives `dice(epoch)`; None is no foreground."""
    lab.recipe("DAUNetTrainer_stop", "extends: DAUNetTrainer_paper\nvalidation: {patience: 3}\nbudget: 8epochs")
    trainer = lab.trainer("DAUNetTrainer_stop", **options)

    def validation_step(_):
        score = dice(trainer.current_epoch)
        hits, misses = (np.full(2, value) for value in ((0.0, 0.0) if score is None else (score, 1 - score)))
        return {"loss": np.array(0.0), "tp_hard": hits, "fp_hard": misses, "fn_hard": misses}

    trainer.validation_step = validation_step
    return trainer


def test_early_stopping_keeps_its_patience_over_a_restart_and_ends_on_the_best_weights(lab):
    def dice(epoch):
        return [0.5, 0.9][epoch] if epoch < 2 else 0.1

    stop_at(scripted(lab, dice), 11)
    trainer = scripted(lab, dice, resume=True)
    trainer.run_training()
    folder = trainer.output_folder
    assert len(steps(folder)) == 3 * (2 + 3)
    assert checkpoint(folder, "best")["current_epoch"] == 2
    assert same_weights(checkpoint(folder), checkpoint(folder, "best"))
    assert json.loads(Path(folder, "run.json").read_text())["checkpoint_chosen_on_validation"]


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_a_fold_with_no_tumour_neither_stops_early_nor_chooses_a_checkpoint(lab):
    trainer = scripted(lab, lambda _: None)
    trainer.run_training()
    assert len(steps(trainer.output_folder)) == 3 * 8
    assert np.isfinite(checkpoint(trainer.output_folder)["logging"]["ema_fg_dice"]).all()
    assert not json.loads(Path(trainer.output_folder, "run.json").read_text())["checkpoint_chosen_on_validation"]


def test_rmcnet_validates_every_second_epoch(lab):
    trainer, epochs = lab.trainer("RMCNetTrainer_paper_5epochs"), set()
    validate = trainer.validation_step
    trainer.validation_step = lambda batch: epochs.add(trainer.current_epoch) or validate(batch)
    trainer.run_training()
    assert epochs == {0, 2, 4}
    assert len(steps(trainer.output_folder)) == 5 * 2
