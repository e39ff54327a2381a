"""Plans and preprocessing, for a preset or one of nnU-Net's own planners."""

import io
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path

from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import ExperimentPlanner
from nnunetv2.experiment_planning.experiment_planners.residual_unets import residual_encoder_unet_planners as resenc
from nnunetv2.experiment_planning.plan_and_preprocess_api import extract_fingerprint_dataset
from nnunetv2.utilities.crossval_split import generate_crossval_split
from nnunetv2.utilities.utils import get_identifiers_from_splitted_dataset_folder

from nnunet_ext.errors import UserError
from nnunet_ext.files import read_json, write_json
from nnunet_ext.paths import dataset_folder, environment, root_folder
from nnunet_ext.training.names import nearest
from nnunet_ext.training.preflight import configuration_of
from nnunet_ext.training.presets import CONFIGURATION, PRESETS, Preset, PresetPlanner
from nnunet_ext.workflows.preprocess import preprocess

Planner = Preset | type[ExperimentPlanner]

DEFAULT_WORKERS = 4
STOCK_PLANNERS: dict[str, Planner] = {
    "nnUNetPlans": ExperimentPlanner,
    **{f"nnUNetResEncUNet{size}Plans": getattr(resenc, f"nnUNetPlannerResEnc{size}") for size in ("M", "L", "XL")},
}
PLANNERS = STOCK_PLANNERS | {preset.plans_name: preset for preset in PRESETS.values()}


def _full_name(name: str) -> str:
    return PRESETS[name].plans_name if name in PRESETS else name


def _plans_file(dataset: int, name: str) -> Path:
    return root_folder("nnUNet_preprocessed") / dataset_folder("nnUNet_raw", dataset).name / f"{name}.json"


def _cases(dataset: int) -> list[str]:
    raw = dataset_folder("nnUNet_raw", dataset)
    described = read_json(raw / "dataset.json")
    names = described.get("dataset") or get_identifiers_from_splitted_dataset_folder(
        str(raw / "imagesTr"), described["file_ending"]
    )
    return sorted(map(str, names))


def _run(dataset: int, name: str, configuration: str, planner: Planner | None, workers: int | None) -> Path:
    raw, file = dataset_folder("nnUNet_raw", dataset), _plans_file(dataset, name)
    if isinstance(planner, Preset):
        planner.check(raw / "dataset.json")
    workers = workers or min(os.process_cpu_count() or 1, DEFAULT_WORKERS)
    changed = max(path.stat().st_mtime for path in [raw / "dataset.json", *raw.glob("*Tr/*")])
    fingerprint, bars = file.with_name("dataset_fingerprint.json"), sys.stderr.isatty()
    stale = not fingerprint.is_file() or fingerprint.stat().st_mtime < changed
    # nnU-Net prints whole plans, and its planner takes the loader's number of workers as its threads, even 0.
    with redirect_stdout(io.StringIO()), environment(nnUNet_n_proc_DA=str(workers)):
        extract_fingerprint_dataset(dataset, num_processes=workers, clean=stale, verbose=False, show_progress_bar=bars)
        if planner:
            (PresetPlanner(dataset, planner) if isinstance(planner, Preset) else planner(dataset)).plan_experiment()
        # The ResEnc plans borrow nnUNetPlans' data, which may be there already and in use.
        borrowed = not configuration_of(read_json(file), configuration)["data_identifier"].startswith(f"{name}_")
        if stale or not (borrowed and is_prepared(dataset, name, configuration)):
            preprocess(dataset, file, configuration, workers, show_progress=bars)
    return file


def plan(dataset: int, preset: str | Preset, *, workers: int | None = None) -> Path:
    """Fingerprint, plan and preprocess for a preset, or for plans of nnU-Net's own by name. Returns the plans file."""
    if isinstance(preset, Preset):
        return _run(dataset, preset.plans_name, CONFIGURATION, preset, workers)
    name = _full_name(preset)
    if name not in PLANNERS:
        raise UserError(f"There is no preset {preset!r}. Choose one of: {', '.join([*PRESETS, *STOCK_PLANNERS])}.")
    return _run(dataset, name, CONFIGURATION, PLANNERS[name], workers)


def plans_name(dataset: int, name: str) -> str:
    """The name of plans that exist or can be made, from that name or their preset's."""
    name = _full_name(name)
    if name not in PLANNERS and not _plans_file(dataset, name).is_file():
        raise UserError(f"There are no plans {name}. Did you mean {nearest(name, PLANNERS)}? Make any others first.")
    return name


def is_prepared(dataset: int, name: str, configuration: str) -> bool:
    """Whether the plans exist, and every case has been preprocessed for them."""
    file = _plans_file(dataset, name)
    if not file.is_file():
        return False
    data = file.with_name(configuration_of(read_json(file), configuration)["data_identifier"])
    references = {path.name.partition(".")[0] for path in file.parent.glob("gt_segmentations/*")}
    return all((data / f"{case}.pkl").is_file() and case.partition(".")[0] in references for case in _cases(dataset))


def prepare(dataset: int, name: str, configuration: str) -> None:
    """Preprocess for plans, and make them first if need be. Plans that exist may have been edited, and are kept."""
    _run(dataset, name, configuration, None if _plans_file(dataset, name).is_file() else PLANNERS[name], None)


def fix_splits(dataset: int) -> None:
    """Write nnU-Net's usual five folds unless there is a split, so that jobs that start together do not each try."""
    file = _plans_file(dataset, "splits_final")
    if not file.is_file():
        write_json(file, generate_crossval_split(_cases(dataset), seed=12345, n_splits=5))
