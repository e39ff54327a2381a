"""Seconds for each training step, beside stock nnUNetTrainer on the same plans.

    python benchmarks/train.py DATASET -p cpuPlans [--patch 20 160 160 [--spacing 5 1 1]] [--workers 8 16]

DATASET is the number of a preprocessed dataset. Each trainer runs in a process of its own, on the GPU if there is one,
and writes only to a temporary folder. A step includes loading and augmentation; compilation and warm-up are left out.
`--patch` swaps in the network that nnU-Net would plan for that patch and `--spacing`.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from time import perf_counter

STOCK = "nnUNetTrainer"
OURS = ["FastUNetTrainer", "DAUNetTrainer", "RMCNetTrainer"]
FEWEST_STEPS = 3


def mean_seconds(action, least_seconds, least_times=1):
    began, times = perf_counter(), 0
    while times < least_times or perf_counter() - began < least_seconds:
        action()
        times += 1
    return (perf_counter() - began) / times


def with_patch(settings, patch, spacing):
    from nnunetv2.experiment_planning.experiment_planners.network_topology import get_pool_and_conv_props

    _, strides, kernels, settings["patch_size"], _ = get_pool_and_conv_props(spacing, patch, 4, 999999)
    settings["patch_size"], stages = [int(size) for size in settings["patch_size"]], len(strides)
    settings["architecture"]["arch_kwargs"].update(
        n_stages=stages,
        features_per_stage=[min(32 * 2**stage, 320) for stage in range(stages)],
        kernel_sizes=kernels,
        strides=strides,
        n_conv_per_stage=[2] * stages,
        n_conv_per_stage_decoder=[2] * (stages - 1),
    )


def operations(trainer, batch_shape):
    """Floating-point operations of a forward and backward pass through the network as its class defines it."""
    import torch
    from torch._subclasses import FakeTensorMode
    from torch.utils.flop_counter import FlopCounterMode

    from nnunet_ext.training.architecture import plain_network
    from nnunet_ext.training.model_folder import ModelRecord

    record = ModelRecord.from_plans(trainer.plans_manager.plans)
    architecture = record.architecture if record else trainer.configuration_manager.configuration["architecture"]
    with FakeTensorMode(), FlopCounterMode(display=False) as counter:
        heads = trainer.label_manager.num_segmentation_heads
        network = plain_network(architecture, batch_shape[1], heads, deep_supervision=False)
        network(torch.empty(batch_shape)).sum().backward()
    return counter.get_total_flops()


def matrix_peak(device):
    """Operations a second of a large matrix product, in the fastest type that training may use."""
    import torch

    from nnunet_ext.acceleration.hardware import has_native_bfloat16

    dtype = torch.float16 if device == "cuda" else torch.bfloat16 if has_native_bfloat16() else torch.float32
    size = 8192 if device == "cuda" else 2048
    matrix = torch.randn(size, size, dtype=dtype, device=device)
    return max(2 * size**3 / mean_seconds(lambda: (matrix @ matrix)[0, 0].item(), 0.2) for _ in range(3))


def measure(name, options):
    """Seconds of a step by workers and of a forward pass, the share of the matrix peak, and the peak memory in GB."""
    multiprocessing.set_start_method(None, force=True)  # the default for loader workers, as under nnUNetv2_train
    import torch
    from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name

    from nnunet_ext.paths import dataset_folder
    from nnunet_ext.training.checkpoints import bare_network
    from nnunet_ext.training.loading import stop_loader

    folder, cuda = dataset_folder("nnUNet_preprocessed", options.dataset), torch.cuda.is_available()
    device = "cuda" if cuda else "cpu"
    plans = json.loads((folder / f"{options.plans}.json").read_text()) | {"continue_training": False}
    if options.patch:
        with_patch(plans["configurations"]["3d_fullres"], options.patch, options.spacing)
    torch.backends.cudnn.benchmark = True
    if cuda:
        torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as results, contextlib.redirect_stdout(io.StringIO()):
        counts, seconds = options.workers or ([8, 16] if cuda else [0]), {}
        os.environ.update(nnUNet_results=results, nnUNet_n_proc_DA=str(counts[0]))
        dataset = json.loads((folder / "dataset.json").read_text())
        trainer = recursive_find_trainer_class_by_name(name)(plans, "3d_fullres", 0, dataset, torch.device(device))
        trainer.on_train_start()

        def step():
            trainer.train_step(next(trainer.dataloader_train))

        step()
        if cuda:
            torch.cuda.reset_peak_memory_stats()  # cuDNN's search for algorithms takes whatever memory there is
        for workers in counts:
            if seconds:
                os.environ.update(nnUNet_n_proc_DA=str(workers))
                trainer.dataloader_train, trainer.dataloader_val = trainer.get_dataloaders()
            mean_seconds(step, 2, least_times=2 + 3 * workers)  # drains the workers' queue, and lets the heap grow
            seconds[workers] = mean_seconds(step, options.seconds, FEWEST_STEPS)
            batch = next(trainer.dataloader_train)["data"].to(device)
            stop_loader(trainer.dataloader_train)
            stop_loader(trainer.dataloader_val)
        peak = torch.cuda.max_memory_allocated() if cuda else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        trainer.set_deep_supervision_enabled(False)
    network = bare_network(trainer.network).eval()
    with torch.inference_mode(), torch.autocast("cuda", enabled=cuda):
        forward = min(mean_seconds(lambda: network(batch[:1]).sum().item(), 0.3) for _ in range(2))
    return seconds, forward, operations(trainer, batch.shape) / min(seconds.values()) / matrix_peak(device), peak / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=int)
    parser.add_argument("-p", "--plans", default="nnUNetPlans")
    parser.add_argument("--patch", type=int, nargs=3)
    parser.add_argument("--spacing", type=float, nargs=3, default=[1, 1, 1])
    parser.add_argument("--workers", type=int, nargs="+", help="loader processes; 8 and 16 for a GPU, none for a CPU")
    parser.add_argument("--seconds", type=float, default=10, help="for which to time each trainer")
    parser.add_argument("--trainers", nargs="+", default=OURS)
    options = parser.parse_args()
    print("| Trainer | Workers | Step (s) | Ratio | Forward (s) | Ratio | Of matrix peak | Memory (GB) |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    stock = None
    for name in [STOCK, *options.trainers]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            steps, forward, share, peak = pool.submit(measure, name, options).result()
        stock = stock or (steps, forward)
        for workers, step in steps.items():
            times = f"{step:.3g} | {stock[0][workers] / step:.1f}x | {forward:.3g} | {stock[1] / forward:.1f}x"
            print(f"| `{name}` | {workers} | {times} | {share:.0%} | {peak:.1f} |", flush=True)


if __name__ == "__main__":
    main()
