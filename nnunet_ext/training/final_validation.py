"""The prediction of a fold's whole validation scans after training.

It writes what nnU-Net's own does, with nnU-Net's predictor, export and metrics. It uses threads where nnU-Net starts
sixteen processes that each import torch.
"""

import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from nnunetv2.configuration import default_num_processes
from nnunetv2.evaluation.evaluate_predictions import compute_metrics, save_summary_json
from nnunetv2.inference.export_prediction import export_prediction_from_logits, resample_and_save
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.training.dataloading.nnunet_dataset import infer_dataset_class
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.json_export import recursive_fix_for_json_export
from nnunetv2.utilities.label_handling.label_handling import convert_labelmap_to_one_hot

from nnunet_ext.files import atomic_path

WORKERS = min(default_num_processes, os.process_cpu_count() or 1)
CASES_BETWEEN_BARRIERS = 20


def _export(trainer: nnUNetTrainer, case: str, logits: torch.Tensor, properties: dict, probabilities: bool) -> None:
    plans, configuration, threads = trainer.plans_manager, trainer.configuration_manager, torch.get_num_threads()
    stem = str(Path(trainer.output_folder, "validation", case))
    export_prediction_from_logits(
        logits, properties, configuration, plans, trainer.dataset_json, stem, probabilities, threads
    )
    for stage in configuration.next_stage_names or []:
        prepared = Path(trainer.preprocessed_dataset_folder_base, plans.get_configuration(stage).data_identifier)
        if not (prepared / f"{case}.pkl").is_file():
            trainer.print_to_log_file(f"{case} is not preprocessed for {stage}. Preprocess it, then rerun with --val.")
            continue
        dataset_class = infer_dataset_class(str(prepared))
        shape = dataset_class(str(prepared), [case]).load_case(case)[0].shape[1:]
        folder = Path(trainer.output_folder_base, "predicted_next_stage", stage)
        folder.mkdir(parents=True, exist_ok=True)
        resample_and_save(
            logits,
            shape,
            str(folder / case),
            plans,
            configuration,
            properties,
            trainer.dataset_json,
            threads,
            dataset_class,
        )


def _predict(trainer: nnUNetTrainer, network: torch.nn.Module, cases: list[str], probabilities: bool) -> None:
    predictor = nnUNetPredictor(
        device=trainer.device, perform_everything_on_device=trainer.device.type == "cuda", allow_tqdm=False
    )
    predictor.manual_initialization(
        network,
        trainer.plans_manager,
        trainer.configuration_manager,
        None,
        trainer.dataset_json,
        type(trainer).__name__,
        trainer.inference_allowed_mirroring_axes,
    )
    processes = dist.get_world_size() if trainer.is_ddp else 1
    own = cases[trainer.local_rank :: processes]
    dataset = trainer.dataset_class(
        trainer.preprocessed_dataset_folder, own, trainer.folder_with_segs_from_previous_stage
    )
    exports: deque[Future] = deque()
    with ThreadPoolExecutor(WORKERS) as pool:
        for number, case in enumerate(own, start=1):
            trainer.print_to_log_file(f"Predicting {case} ({number} of {len(own)})")
            data, _, previous, properties = dataset.load_case(case)
            data = np.array(data[:])
            if trainer.is_cascaded:
                labels = trainer.label_manager.foreground_labels
                data = np.vstack([data, convert_labelmap_to_one_hot(previous[:], labels, output_dtype=data.dtype)])
            logits = predictor.predict_sliding_window_return_logits(torch.from_numpy(data)).cpu()
            exports.append(pool.submit(_export, trainer, case, logits, properties, probabilities))
            if len(exports) > WORKERS:
                exports.popleft().result()
            if trainer.is_ddp and number % CASES_BETWEEN_BARRIERS == 0 and number <= len(cases) // processes:
                dist.barrier()  # or the last barrier may outlast NCCL's time limit
        for export in exports:
            export.result()


def _summary(trainer: nnUNetTrainer, cases: list[str]) -> dict[str, Any]:
    labels = trainer.label_manager
    classes = labels.foreground_regions if labels.has_regions else labels.foreground_labels

    def score(case: str) -> dict[str, Any]:
        name = case + trainer.dataset_json["file_ending"]
        reference = Path(trainer.preprocessed_dataset_folder_base, "gt_segmentations", name)
        prediction = Path(trainer.output_folder, "validation", name)
        reader = trainer.plans_manager.image_reader_writer_class()
        scores = compute_metrics(str(reference), str(prediction), reader, classes, labels.ignore_label)
        recursive_fix_for_json_export(scores)
        return scores

    def mean(values: list[float]) -> float:
        defined = [value for value in values if not np.isnan(value)]
        return float(np.mean(defined)) if defined else float("nan")

    with ThreadPoolExecutor(WORKERS) as pool:
        per_case = list(pool.map(score, cases))
    metrics = per_case[0]["metrics"][classes[0]]
    means = {key: {m: mean([case["metrics"][key][m] for case in per_case]) for m in metrics} for key in classes}
    overall = {m: mean([means[key][m] for key in classes]) for m in metrics}
    return {"metric_per_case": per_case, "mean": means, "foreground_mean": overall}


def validate(trainer: nnUNetTrainer, network: torch.nn.Module, *, probabilities: bool) -> None:
    """Fill the fold's `validation` folder. `summary.json` comes last, so it marks a complete one."""
    summary_file = Path(trainer.output_folder, "validation", "summary.json")
    summary_file.parent.mkdir(exist_ok=True)
    summary_file.unlink(missing_ok=True)
    cases = sorted(trainer.do_split()[1])
    _predict(trainer, network, cases, probabilities)
    if trainer.is_ddp:
        dist.barrier()
    if trainer.local_rank == 0:
        summary = _summary(trainer, cases)
        with atomic_path(summary_file) as partial:
            save_summary_json(summary, str(partial))
        for key, scores in summary["mean"].items():
            trainer.logger.log_summary(f"final_val/class_{key}_dice", scores["Dice"])
        trainer.logger.log_summary("final_val/foreground_dice", summary["foreground_mean"]["Dice"])
        trainer.print_to_log_file("Validation complete")
        trainer.print_to_log_file("Mean Validation Dice: ", summary["foreground_mean"]["Dice"])
