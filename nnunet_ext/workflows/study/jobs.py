"""A study's units of work. Each does only what is left of it, so it can be started again at any time."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from nnunet_ext.errors import UserError
from nnunet_ext.files import read_json, write_json

Fold = int | str


@dataclass(frozen=True)
class Training:
    """One fold, with the validation of its held-out cases."""

    dataset: int
    configuration: str
    fold: Fold
    trainer: str
    plans: str
    model: Path

    @property
    def name(self) -> str:
        return f"{self.model.name}__fold_{self.fold}"

    @property
    def folder(self) -> Path:
        return self.model / f"fold_{self.fold}"

    def state(self) -> str:
        if not (self.folder / "checkpoint_final.pth").is_file():
            return "resume" if any(self.folder.glob("checkpoint_*.pth")) else "train"
        return "finished" if (self.folder / "validation/summary.json").is_file() else "validate"

    def run(self, device: str) -> None:
        import torch
        from nnunetv2.run.run_training import run_training

        if device == "cuda":
            torch.set_num_threads(1)  # as nnUNetv2_train does
        else:
            os.environ.setdefault("nnUNet_n_proc_DA", "0")  # workers would only take cores from the network
        run_training(
            *(str(self.dataset), self.configuration, self.fold, self.trainer, self.plans),
            continue_training=self.state() == "resume",
            only_run_validation=self.state() == "validate",
            device=torch.device(device),
        )


@dataclass(frozen=True)
class Prediction:
    """One test set, by the ensemble of a model's folds."""

    model: Path
    folds: tuple[Fold, ...]
    test: str
    images: Path
    folder: Path

    @property
    def name(self) -> str:
        return f"{self.model.name}__{self.test}"

    def _inputs(self) -> list[list[str | int]]:
        """Changes when a fold is trained again or a scan is added."""
        files = [*(self.model / f"fold_{fold}/checkpoint_final.pth" for fold in self.folds), *self.images.iterdir()]
        return [[path.name, path.stat().st_size, int(path.stat().st_mtime)] for path in sorted(files) if path.exists()]

    def _noted(self, marker: str) -> bool:
        return (self.folder / marker).is_file() and read_json(self.folder / marker, list) == self._inputs()

    def state(self) -> str:
        return "finished" if self._noted(".finished.json") else "predict"

    def run(self, device: str) -> None:
        from nnunet_ext.inference.predictor import Predictor
        from nnunet_ext.workflows.predict import predict

        if (self.folder / ".begun.json").is_file() and not self._noted(".begun.json"):
            shutil.rmtree(self.folder)
        self.folder.mkdir(exist_ok=True)
        write_json(self.folder / ".begun.json", self._inputs())
        predictor = Predictor(self.model, self.folds, device=device, exact=True, trust=True)  # the user's own model
        outcome = predict(self.images, self.folder, predictor, announce=print)
        if outcome.failed:
            raise UserError(" ".join(f"{name}: {cause}" for name, cause in outcome.failed.items()))
        write_json(self.folder / ".finished.json", self._inputs())


Job = Training | Prediction


def work(job: Job, device: str) -> None:
    """Do a job in this process. If a killed study left it running in another, wait for that one first."""
    job.folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(job.folder.with_name(f".{job.folder.name}.lock")):
            if job.state() != "finished":
                job.run(device)
    except UserError as error:
        sys.exit(f"Error: {str(error).removeprefix('Error: ')}")
