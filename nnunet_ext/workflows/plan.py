"""Plans and preprocessing for a preset."""

import io
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path

from nnunetv2.experiment_planning.plan_and_preprocess_api import extract_fingerprint_dataset, preprocess_dataset

from nnunet_ext.errors import UserError
from nnunet_ext.files import read_json
from nnunet_ext.paths import dataset_folder, environment, root_folder
from nnunet_ext.training.presets import CONFIGURATION, PRESETS, Preset, PresetPlanner

DEFAULT_WORKERS = 4


def plan(dataset: int, preset: str | Preset, *, workers: int | None = None) -> Path:
    """Fingerprint, plan and preprocess a raw dataset with nnU-Net's own code. Returns the plans file."""
    if isinstance(preset, str):
        if preset not in PRESETS:
            raise UserError(f"There is no preset {preset!r}. Choose one of: {', '.join(PRESETS)}.")
        preset = PRESETS[preset]
    raw = dataset_folder("nnUNet_raw", dataset)
    prepared = root_folder("nnUNet_preprocessed") / raw.name
    channels = read_json(raw / "dataset.json").get("channel_names", {})
    if preset.window and str(channels.get("0")).lower() != "ct":
        raise UserError(f"This preset windows Hounsfield units, but channel 0 of {raw / 'dataset.json'} is not CT.")
    workers = workers or min(os.cpu_count() or 1, DEFAULT_WORKERS)
    fingerprint = prepared / "dataset_fingerprint.json"
    sources = [raw / "dataset.json", *raw.glob("*Tr/*")]
    stale = not fingerprint.is_file() or fingerprint.stat().st_mtime < max(path.stat().st_mtime for path in sources)
    bars = sys.stderr.isatty()
    # nnU-Net prints whole plans, and its planner takes the loader's number of workers as its threads, even 0.
    with redirect_stdout(io.StringIO()), environment(nnUNet_n_proc_DA=str(workers)):
        extract_fingerprint_dataset(dataset, num_processes=workers, clean=stale, verbose=False, show_progress_bar=bars)
        PresetPlanner(dataset, preset).plan_experiment()
        preprocess_dataset(dataset, preset.plans_name, [CONFIGURATION], [workers], show_progress_bar=bars)
    return prepared / f"{preset.plans_name}.json"
