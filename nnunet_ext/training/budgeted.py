"""nnU-Net's trainer with a budget, and a run that can be stopped at any moment and resumed."""

import math
import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from time import perf_counter
from typing import Any, ClassVar

import matplotlib
import numpy as np
import torch
import torch.distributed as dist
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.default_n_proc_DA import get_allowed_n_proc_DA
from nnunetv2.utilities.helpers import empty_cache

from nnunet_ext.errors import UserError
from nnunet_ext.files import atomic_path, write_json
from nnunet_ext.training import preflight
from nnunet_ext.training.budget import Budget, RunState
from nnunet_ext.training.checkpoints import BEST, FINAL, LATEST, Checkpoints, bare_network
from nnunet_ext.training.final_validation import validate
from nnunet_ext.training.loading import loading_in_process, make_repeatable, stop_loader
from nnunet_ext.training.model_folder import begun_folds, earlier_plans, model_folder, plans_differences
from nnunet_ext.training.preflight import refusing
from nnunet_ext.training.progress_bar import training_bar
from nnunet_ext.training.recipe import Validation
from nnunet_ext.training.schedule import BudgetSchedule
from nnunet_ext.training.step_log import StepLog
from nnunet_ext.training.stop_signals import StopSignals

NAN_STEPS = 10
SECONDS_BETWEEN_PLOTS = 180
STOCK_STEPS_PER_EPOCH = 250
VALIDATION_KEYS = ("mean_fg_dice", "ema_fg_dice", "dice_per_class_or_region", "val_losses")


class BudgetedTrainer(nnUNetTrainer):
    """Vanilla nnU-Net in network, loss, optimiser, sampling and augmentation. Our other trainers build on it.

    A trainer's name sets `budget` and `seed`. With no budget it runs for `num_epochs`, which a subclass may set as it
    would in nnU-Net.
    """

    budget: ClassVar[Budget | None] = None
    seed: ClassVar[int | None] = None
    _best_ema: float

    @refusing()
    def __init__(
        self,
        plans: dict,
        configuration: str,
        fold: int,
        dataset_json: dict,
        device: torch.device = torch.device("cuda"),  # noqa: B008 - nnU-Net requires exactly its own signature
    ) -> None:
        preflight.check_device(device)
        preflight.check_data(plans, configuration, fold)
        earlier = earlier_plans(model_folder(type(self).__name__, plans, configuration))
        self.changed_settings = plans_differences(earlier, plans, configuration) if earlier else []
        super().__init__({"continue_training": False} | plans, configuration, fold, dataset_json, device)
        self.run_state = RunState()
        self.run_budget, self.run_seed = self.budget, self.seed
        self.validation = Validation()
        self.checkpoints = Checkpoints(Path(self.output_folder))
        self.resumed = False
        if self.budget and self.budget.unit == "epochs":
            self.num_epochs = int(self.budget.amount)
        self._plotted_at = perf_counter()

    # The budget

    def current_budget(self) -> Budget:
        """A budget in epochs follows `num_epochs`."""
        own = self.run_budget
        return own if own and own.unit != "epochs" else Budget(self.num_epochs, "epochs")

    def budget_spent(self) -> float:
        """From 0 to 1."""
        return self.current_budget().spent(self.run_state, self.num_iterations_per_epoch)

    def configure_optimizers(self) -> tuple[torch.optim.Optimizer, Any]:
        optimizer, _ = super().configure_optimizers()
        return optimizer, BudgetSchedule(optimizer, self.initial_lr, self.budget_spent)

    def _reseed(self, *moment: int) -> None:
        """Seeding each step afresh makes a resumed run draw what an unbroken one would."""
        if self.run_seed is not None:
            fold = 0 if self.fold == "all" else int(self.fold) + 1
            seed = int(np.random.SeedSequence([self.run_seed, fold, self.local_rank, *moment]).generate_state(1)[0])
            random.seed(seed)
            np.random.seed(seed)
            torch.manual_seed(seed)

    # Starting

    @refusing()
    def initialize(self) -> None:
        self._reseed(0)
        super().initialize()

    def loader_workers(self) -> int:
        """Workers deliver in no fixed order, so a seeded CPU run has none."""
        return 0 if self.run_seed is not None and self.device.type == "cpu" else get_allowed_n_proc_DA()

    def get_dataloaders(self) -> tuple[Any, Any]:
        if self.loader_workers():
            return super().get_dataloaders()
        with loading_in_process():
            train, val = super().get_dataloaders()
        if self.run_seed is not None:
            make_repeatable(train.data_loader.transforms)
        return train, val

    def _refuse_to_spoil_earlier_work(self) -> None:
        folder = Path(self.output_folder)
        if self.checkpoints.exist() and not self.resumed:
            raise UserError(
                f"{folder} holds an earlier run. Add --c to continue it, or --val to validate it. "
                "To start afresh, move or delete that folder first."
            )
        others = begun_folds(folder.parent) - {folder}
        if self.changed_settings and (self.resumed or others):
            raise UserError(
                f"{folder.parent} was trained with other settings:\n  " + "\n  ".join(self.changed_settings) + "\n"
                "Undo the change, give the new recipe or plans another name, or move that folder away."
            )

    def on_train_start(self) -> None:
        self._refuse_to_spoil_earlier_work()
        if not self.was_initialized:
            self.initialize()
        patch = self.configuration_manager.patch_size
        preflight.check_shared_memory((self.batch_size, self.num_input_channels, *patch), self.loader_workers())
        self.dataloader_train, self.dataloader_val = self.get_dataloaders()
        self.set_deep_supervision_enabled(self.enable_deep_supervision)
        self.print_plans()
        empty_cache(self.device)
        if self.local_rank == 0:
            self.dataset_class.unpack_dataset(self.preprocessed_dataset_folder, num_processes=os.process_cpu_count())
            model, fingerprint = Path(self.output_folder_base), "dataset_fingerprint.json"
            write_json(model / "plans.json", self.plans_manager.plans)
            write_json(model / "dataset.json", self.dataset_json)
            with atomic_path(model / fingerprint) as partial:
                partial.write_bytes(Path(self.preprocessed_dataset_folder_base, fingerprint).read_bytes())
            self.checkpoints.remove_fragments()
            self.step_log = StepLog(Path(self.output_folder, "steps.csv"), self.run_state.steps)
        if self.is_ddp:
            dist.barrier()
        self._save_debug_information()

    # Running

    @refusing()
    def run_training(self) -> None:
        if self.run_state.finished:
            self.print_to_log_file("This run has already finished.")
            return
        with StopSignals() as self.stop_signals:
            try:
                self.on_train_start()
                self._clock = perf_counter()
                with training_bar(visible=self.local_rank == 0) as self._show_progress:
                    while self.run_state.epoch_losses or not (self.budget_spent() >= 1 or self._out_of_patience()):
                        self._run_epoch()
                self.on_train_end()
            finally:
                stop_loader(self.dataloader_train)
                stop_loader(self.dataloader_val)

    def _run_epoch(self) -> None:
        state = self.run_state
        self.on_epoch_start()
        self.on_train_epoch_start()
        outputs = [{"loss": np.float32(loss)} for loss in state.epoch_losses]
        while not self.current_budget().epoch_is_over(state, self.num_iterations_per_epoch):
            outputs.append(self._run_step())
        # A subclass's steps may report more than the loss, which is all that a checkpoint keeps of earlier ones.
        self.on_train_epoch_end(outputs if len(outputs[0]) == len(outputs[-1]) else outputs[-1:])
        self._validated = self.current_epoch % self.validation.every == 0 or self.budget_spent() >= 1
        if self._validated:
            self._reseed(2, self.current_epoch)
            self._validate_patches()
        else:
            for key in VALIDATION_KEYS:
                self._history(key).append(self._history(key)[-1])
        self.on_epoch_end()

    def _run_step(self) -> dict:
        state = self.run_state
        self._reseed(1, state.steps)
        if isinstance(self.lr_scheduler, BudgetSchedule):
            self.lr_scheduler.step()
        with self._saving_if_stopped():
            batch = next(self.dataloader_train)
        output = self.train_step(batch)
        loss, now = float(output["loss"]), perf_counter()
        seconds, self._clock = now - self._clock, now
        stop, broken, due = self.stop_signals.received, not math.isfinite(loss), self.checkpoints.overdue()
        if self.is_ddp:  # every process must take the same decisions
            shared = torch.tensor([seconds, stop, broken], dtype=torch.float64, device=self.device)
            dist.all_reduce(shared, dist.ReduceOp.MAX)
            seconds, stop, broken = shared.tolist()
        state.steps += 1
        state.seconds += seconds
        state.epoch_losses.append(loss)
        state.nan_steps = state.nan_steps + 1 if broken else 0
        if self.local_rank == 0:
            self.step_log.add(state.steps, seconds, loss)
        self._show_progress(self.budget_spent(), state.seconds, f"step {state.steps}, loss {loss:.3f}")
        if state.nan_steps >= NAN_STEPS:
            raise self._diverged()
        if stop:
            self._save_and_exit(int(stop), together=self.is_ddp)
        if due:
            self.save_checkpoint(self.checkpoints.path(LATEST))
        return output

    @contextmanager
    def _saving_if_stopped(self) -> Iterator[None]:
        """A signal to the whole process group ends loader workers that were not forked, and the loader then fails."""
        try:
            yield
        except RuntimeError, OSError, EOFError:
            if not self.stop_signals.received:
                raise
            self._save_and_exit(self.stop_signals.received)

    def _save_and_exit(self, signal_number: int, *, together: bool = False) -> None:
        self.save_checkpoint(self.checkpoints.path(LATEST))
        if together:
            dist.barrier()  # the first process to exit takes the others with it
        self.print_to_log_file(f"Stopped at step {self.run_state.steps}. Repeat the command with --c to continue.")
        raise SystemExit(128 + signal_number)

    def _diverged(self) -> UserError:
        kept = "The last good checkpoint is kept" if self.checkpoints.exist() else "There was no checkpoint yet"
        return UserError(
            f"Training stopped at step {self.run_state.steps}: the loss or the weights are NaN or infinite. {kept} in "
            f"{self.output_folder}. Check the images for NaN, or lower the learning rate."
        )

    # Validating between epochs

    def _history(self, key: str) -> list:
        return self.logger.get_value(key, step=None)

    def _validate_patches(self) -> None:
        steps, batches = len(self.run_state.epoch_losses), self.num_val_iterations_per_epoch
        if steps < self.num_iterations_per_epoch:
            batches = math.ceil(batches * steps / (2 * STOCK_STEPS_PER_EPOCH))
        outputs = []
        with torch.no_grad(), np.errstate(invalid="ignore"):
            self.on_validation_epoch_start()
            for _ in range(batches):
                with self._saving_if_stopped():
                    batch = next(self.dataloader_val)
                outputs.append(self.validation_step(batch))
                if self.stop_signals.received and not self.is_ddp:
                    self._save_and_exit(self.stop_signals.received)
            self.on_validation_epoch_end(outputs)
        # Patches with no foreground in them have no Dice, and count neither for nor against these weights.
        seen = torch.tensor(float(sum(np.sum(o["tp_hard"] + o["fn_hard"]) for o in outputs)), device=self.device)
        if self.is_ddp:
            dist.all_reduce(seen)
        self._validated = bool(seen > 0) and math.isfinite(self._history("mean_fg_dice")[-1])
        average = self._history("ema_fg_dice")
        if not self._validated:
            self._history("mean_fg_dice")[-1] = average[-1] = average[-2] if len(average) > 1 else 0.0

    def _out_of_patience(self) -> bool:
        patience = self.validation.patience
        return patience is not None and self.run_state.epochs_without_gain >= patience

    def on_epoch_end(self) -> None:
        state = self.run_state
        self.logger.log("epoch_end_timestamps", self._history("epoch_start_timestamps")[-1], self.current_epoch)
        duration = state.seconds - state.epoch_began_at + perf_counter() - self._clock
        self._history("epoch_end_timestamps")[-1] += duration
        self.print_to_log_file("train_loss", np.round(self._history("train_losses")[-1], 4))
        self.print_to_log_file("val_loss", np.round(self._history("val_losses")[-1], 4))
        self.print_to_log_file(
            "Pseudo dice", [round(float(d), 4) for d in self._history("dice_per_class_or_region")[-1]]
        )
        self.print_to_log_file(f"Epoch time: {duration:.2f} s")
        self.print_to_log_file(f"Step {state.steps}, {self.budget_spent():.0%} of the budget")
        self.current_epoch += 1
        state.epoch_losses, state.epoch_began_at = [], state.epoch_began_at + duration
        score = float(self._history("ema_fg_dice")[-1])
        if self._validated and not state.nan_steps and (state.best_epoch is None or score > self._best_ema):
            self._best_ema, state.best_epoch, state.epochs_without_gain = score, self.current_epoch - 1, 0
            self.save_checkpoint(self.checkpoints.path(BEST))
        elif self._validated and state.best_epoch is not None:
            state.epochs_without_gain = self.current_epoch - 1 - state.best_epoch
        if self.checkpoints.affordable():
            self.save_checkpoint(self.checkpoints.path(LATEST))
        if perf_counter() - self._plotted_at > SECONDS_BETWEEN_PLOTS:
            self._plot()

    def _plot(self) -> None:
        if self.local_rank == 0:
            with matplotlib.rc_context({"savefig.dpi": 40}):
                self.logger.plot_progress_png(self.output_folder)
        self._plotted_at = perf_counter()

    # Ending

    def on_train_end(self) -> None:
        state = self.run_state
        if state.nan_steps == state.steps:
            raise self._diverged()
        if self.budget_spent() < 1:
            self.print_to_log_file(f"Stopping early, after {state.epochs_without_gain} epochs without a gain.")
        if self.is_ddp:
            dist.barrier()
        chosen = self.validation.keep == "best" and state.best_epoch is not None and self.checkpoints.exist(BEST)
        if chosen:
            self.print_to_log_file(f"Keeping the weights of epoch {state.best_epoch}, the best in validation.")
            bare_network(self.network).load_state_dict(self.checkpoints.weights(BEST))
        self._plot()
        if self.local_rank == 0:
            record = {
                "steps": state.steps,
                "training_seconds": state.seconds,
                "checkpoint_chosen_on_validation": chosen,
            }
            write_json(Path(self.output_folder, "run.json"), {"format_version": 1} | record)
        state.finished, state.nan_steps = True, 0
        self.save_checkpoint(self.checkpoints.path(FINAL))
        if self.local_rank == 0:
            Path(self.checkpoints.path(LATEST)).unlink(missing_ok=True)
        empty_cache(self.device)
        self.print_to_log_file("Training done.")

    def save_checkpoint(self, filename: str) -> None:
        """nnU-Net's checkpoint plus the run's state. NaN never replaces a good checkpoint."""
        if self.run_state.nan_steps:
            return
        weights = bare_network(self.network).state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise self._diverged()
        if self.local_rank != 0 or self.disable_checkpointing:
            self.checkpoints.postpone()
            return
        history = {key: values[: self.current_epoch] for key, values in self.logger.get_checkpoint().items()}
        checkpoint = {
            "network_weights": weights,
            "optimizer_state": self.optimizer.state_dict(),
            "grad_scaler_state": self.grad_scaler.state_dict() if self.grad_scaler else None,
            "logging": history,
            "_best_ema": self._best_ema,
            "current_epoch": self.current_epoch,
            "init_args": self.my_init_kwargs | {"device": str(self.device)},
            "trainer_name": type(self).__name__,
            "inference_allowed_mirroring_axes": self.inference_allowed_mirroring_axes,
            "run_state": asdict(self.run_state),
        }
        self.checkpoints.write(Path(filename), checkpoint)

    @refusing()
    def load_checkpoint(self, filename_or_checkpoint: str) -> None:
        self.run_state = self.checkpoints.run_state(Path(filename_or_checkpoint))
        super().load_checkpoint(str(filename_or_checkpoint))
        self.resumed = True

    @refusing()
    def perform_actual_validation(self, save_probabilities: bool = False) -> None:
        if self.resumed:
            self._refuse_to_spoil_earlier_work()
        self.set_deep_supervision_enabled(False)
        network = self.network.module if self.is_ddp else self.network
        validate(
            self, bare_network(network) if self.device.type == "cpu" else network, probabilities=save_probabilities
        )
        self.set_deep_supervision_enabled(self.enable_deep_supervision)
