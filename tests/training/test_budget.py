from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_dataset import after_each_step, checkpoint, steps

from nnunet_ext.training.budget import Budget, RunState


@pytest.mark.parametrize(("text", "spent"), [("4epochs", 0.1), ("200steps", 0.5), ("2min", 0.25), ("0.25min", 1)])
def test_fraction_spent(text, spent):
    assert Budget.parse(text).spent(RunState(steps=100, seconds=30), 250) == spent


@pytest.mark.parametrize("text", ["0steps", "1.5steps", "10", "3hours", "-1min"])
def test_bad_budgets(text):
    with pytest.raises(ValueError, match="is no budget"):
        Budget.parse(text)


@given(st.integers(1, 6000))
def test_epochs_add_up_to_the_budget_and_short_runs_get_short_ones(amount):
    budget, state, epochs = Budget(amount, "steps"), RunState(), []
    while budget.spent(state, 250) < 1:
        while not budget.epoch_is_over(state, 250):
            state.steps += 1
            state.epoch_losses.append(0.0)
        epochs.append(len(state.epoch_losses))
        state.epoch_losses = []
    assert sum(epochs) == amount
    assert max(epochs) <= 250
    assert len(epochs) <= 10 if amount < 2500 else epochs[0] == 250


@pytest.mark.parametrize("family", ["nnUNetTrainer", "FastUNetTrainer"])
def test_the_learning_rate_follows_the_steps_spent(lab, family):
    trainer, rates = lab.trainer(f"{family}_12steps"), []
    after_each_step(trainer, lambda *_: rates.append(trainer.optimizer.param_groups[0]["lr"]))
    trainer.run_training()
    assert rates == pytest.approx([0.01 * (1 - step / 12) ** 0.9 for step in range(12)])
    assert [row["step"] for row in steps(trainer.output_folder)] == list(range(1, 13))
    assert len(checkpoint(trainer.output_folder)["logging"]["train_losses"]) == 3


def test_minutes_end_the_run_with_the_step_that_passes_them(lab):
    seconds = [row["seconds"] for row in steps(lab.train("nnUNetTrainer_0.02min").output_folder)]
    assert sum(seconds[:-1]) - 0.01 < 1.2 < sum(seconds) + 0.01


def test_warm_up_then_constant(lab):
    lab.recipe("FastUNetTrainer_warm", "optimizer: {type: adamw, learning_rate: 1e-3, schedule: constant, warmup: 0.5}")
    trainer, rates = lab.trainer("FastUNetTrainer_warm_4steps"), []
    after_each_step(trainer, lambda *_: rates.append(trainer.optimizer.param_groups[0]["lr"]))
    trainer.run_training()
    assert rates == pytest.approx([1e-5, 5e-4, 1e-3, 1e-3])


@pytest.mark.parametrize(
    ("budget", "variable", "compiler", "compiles"),
    [
        ("_5min", "", True, False),
        ("_120min", "", True, True),
        ("_200steps", "", True, False),
        ("_20000epochs", "", True, True),
        ("_20000epochs", "", False, False),
        ("_20000epochs", "false", True, False),
        ("_5min", "true", True, True),
    ],
)
def test_a_cpu_run_compiles_when_that_repays_or_is_asked_for(lab, monkeypatch, budget, variable, compiler, compiles):
    monkeypatch.setenv("nnUNet_compile", variable)
    monkeypatch.setattr("nnunet_ext.training.trainers.has_compiler", lambda: compiler)
    trainer = lab.trainer(f"DAUNetTrainer{budget}")
    for winograd in (False, True):
        monkeypatch.setattr("nnunet_ext.training.trainers.multiplies_slowly", partial(bool, winograd))
        assert trainer._do_i_compile() == (compiles and (variable == "true" or not winograd))
