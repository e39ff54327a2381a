"""How a fold was trained: from this project's `steps.csv` and `run.json`, or else from nnU-Net's own logs."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnunet_ext.errors import UserError
from nnunet_ext.files import read_json

_CURVE_POINTS = 80
_LOGGED = re.compile(r": (?:Epoch (?P<epoch>\d+)|train_loss (?P<loss>\S+)|Epoch time: (?P<seconds>\S+) s) *$", re.M)


@dataclass(frozen=True)
class FoldHistory:
    """`curve` holds (seconds since the first step, training loss), averaged down to a few dozen points."""

    fold: str
    steps: int | None
    training_seconds: float | None
    checkpoint_chosen_on_validation: bool
    curve: tuple[tuple[float, float], ...]


def read_history(fold: Path) -> FoldHistory:
    """Whatever the fold's folder records; what it does not is None or empty."""
    try:
        if (fold / "steps.csv").is_file():
            rows = _steps(fold / "steps.csv")
            steps = len(rows)
        else:
            rows = _logged_epochs(fold)
            debug = read_json(fold / "debug.json") if (fold / "debug.json").is_file() else {}
            steps = len(rows) * int(debug.get("num_iterations_per_epoch", 0))
        run = read_json(fold / "run.json") if (fold / "run.json").is_file() else {}
        steps = int(run.get("steps", steps))
        seconds = float(run.get("training_seconds", sum(duration for duration, _ in rows)))
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{fold} has a damaged steps.csv, run.json or training log ({error}). Repair or remove that file."
        ) from error
    chosen = bool(run.get("checkpoint_chosen_on_validation"))
    return FoldHistory(fold.name, steps or None, seconds or None, chosen, _curve(rows))


def _steps(path: Path) -> list[tuple[float, float]]:
    """Each step's seconds and loss. A run that is still going may have written half of its last row."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        return [(float(row["seconds"]), float(row["loss"])) for row in csv.DictReader(file) if row["loss"]]


def _logged_epochs(fold: Path) -> list[tuple[float, float]]:
    """Each epoch's seconds and loss. A continued or restarted run replaces the epochs from its first one on."""
    logs = [path.read_text(encoding="utf-8", errors="replace") for path in fold.glob("training_log_*.txt")]
    epochs: dict[int, tuple[float, float]] = {}
    for log in sorted(logs, key=lambda text: re.findall(r"^\d{4}-\d\d-\d\d [\d:.]+", text, re.M)[:1]):
        epoch, loss = 0, np.nan
        for match in _LOGGED.finditer(log):
            if match["epoch"]:
                epoch = int(match["epoch"])
                while epochs and next(reversed(epochs)) >= epoch:
                    epochs.popitem()
            elif match["loss"]:
                loss = float(match["loss"])
            else:
                epochs[epoch] = float(match["seconds"]), loss
    return list(epochs.values())


def _curve(rows: list[tuple[float, float]]) -> tuple[tuple[float, float], ...]:
    points = np.reshape(rows, (-1, 2))
    points[:, 0] = np.cumsum(points[:, 0])
    points = points[np.isfinite(points).all(axis=1)]
    parts = np.array_split(points, min(len(points), _CURVE_POINTS)) if len(points) else []
    return tuple((float(part[-1, 0]), float(part[:, 1].mean())) for part in parts)
