"""Seconds for each training step, beside stock nnUNetTrainer on the same plans.

    python benchmarks/train.py DATASET -p cpuPlans [--patch 64 64 64] [--steps 10] [--trainers NAME ...]

DATASET is the number of a preprocessed dataset. Each trainer runs in a process of its own, on the GPU if there is one,
and writes only to a temporary folder. A step includes loading and augmentation.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

STOCK = "nnUNetTrainer"
WARM_UP_STEPS = 2


def device():
    import torch

    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def time_steps(name, options):
    """The mean seconds of a step, and the peak memory in GB: the GPU's, or else the training process's."""
    import torch
    from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name

    from nnunet_ext.paths import dataset_folder
    from nnunet_ext.training.loading import stop_loader

    folder, cuda = dataset_folder("nnUNet_preprocessed", options.dataset), device().type == "cuda"
    plans = json.loads((folder / f"{options.plans}.json").read_text()) | {"continue_training": False}
    if options.patch:
        plans["configurations"]["3d_fullres"]["patch_size"] = options.patch
    torch.backends.cudnn.benchmark = True
    with tempfile.TemporaryDirectory() as results, contextlib.redirect_stdout(io.StringIO()):
        os.environ["nnUNet_results"] = results  # noqa: SIM112
        dataset = json.loads((folder / "dataset.json").read_text())
        trainer = recursive_find_trainer_class_by_name(name)(plans, "3d_fullres", 0, dataset, device())
        trainer.on_train_start()
        for count in (WARM_UP_STEPS, options.steps):
            began = time.perf_counter()
            for _ in range(count):
                trainer.train_step(next(trainer.dataloader_train))
            seconds = (time.perf_counter() - began) / count
        stop_loader(trainer.dataloader_train)
        stop_loader(trainer.dataloader_val)
    peak = torch.cuda.max_memory_allocated() if cuda else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return seconds, peak / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=int)
    parser.add_argument("-p", "--plans", default="nnUNetPlans")
    parser.add_argument("--patch", type=int, nargs=3)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--trainers", nargs="+", default=["FastUNetTrainer", "DAUNetTrainer", "RMCNetTrainer"])
    options = parser.parse_args()
    print("| Trainer | Seconds per step | Stock's time over this | Peak memory (GB) |\n|---|--:|--:|--:|")
    stock = None
    for name in [STOCK, *options.trainers]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, peak = pool.submit(run, name, options).result()
        stock = stock or seconds
        print(f"| `{name}` | {seconds:.2f} | {stock / seconds:.1f}x | {peak:.1f} |", flush=True)


def run(name, options):
    multiprocessing.set_start_method("fork", force=True)  # for the loader's workers, as under nnUNetv2_train
    return time_steps(name, options)


if __name__ == "__main__":
    main()
