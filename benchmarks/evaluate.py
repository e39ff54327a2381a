"""Time the evaluator beside medpy, MONAI and surface-distance.

    python benchmarks/evaluate.py arrays  REFERENCE PREDICTION   # in memory; medpy takes minutes, so it is optional
    python benchmarks/evaluate.py command REFERENCE PREDICTION   # whole processes, from files to results
    python benchmarks/evaluate.py hard    REFERENCE PREDICTION   # many lesions, speckle and wholly wrong predictions

Both folders hold liver masks under the same names. Each part prints a Markdown table.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

from nnunet_ext.evaluation.metrics import score_arrays
from nnunet_ext.imaging.geometry import bounding_box, reoriented
from nnunet_ext.imaging.io import read_labels, write_volume
from nnunet_ext.imaging.volume import Volume

COMMAND = [Path(sys.executable).with_name("nnunet-ext")]
MONAI_SCRIPT = """
import sys
from pathlib import Path
import nibabel, numpy, torch
from monai import metrics

for path in sorted(Path(sys.argv[1]).glob("*.nii.gz")):
    images = [nibabel.as_closest_canonical(nibabel.load(file)) for file in (Path(sys.argv[2]) / path.name, path)]
    spacing = [float(step) for step in images[1].header.get_zooms()[::-1]]
    masks = [torch.from_numpy(numpy.asanyarray(image.dataobj).T > 0)[None, None] for image in images]
    print(
        metrics.compute_dice(*masks),
        metrics.compute_hausdorff_distance(*masks, include_background=True, percentile=95, spacing=spacing),
        metrics.compute_average_surface_distance(*masks, include_background=True, symmetric=True, spacing=spacing),
    )
"""


def with_monai(reference, prediction, spacing):
    import torch
    from monai import metrics

    masks = torch.from_numpy(prediction)[None, None], torch.from_numpy(reference)[None, None]
    metrics.compute_dice(*masks)
    metrics.compute_hausdorff_distance(*masks, include_background=True, percentile=95, spacing=spacing)
    metrics.compute_average_surface_distance(*masks, include_background=True, symmetric=True, spacing=spacing)


def with_surface_distance(reference, prediction, spacing):
    import surface_distance

    distances = surface_distance.compute_surface_distances(reference, prediction, spacing)
    surface_distance.compute_dice_coefficient(reference, prediction)
    surface_distance.compute_robust_hausdorff(distances, 95)
    surface_distance.compute_average_surface_distance(distances)


def with_medpy(reference, prediction, spacing):
    from medpy.metric import binary

    binary.dc(prediction, reference)
    binary.hd95(prediction, reference, spacing)
    binary.assd(prediction, reference, spacing)


PEERS = {"monai": with_monai, "surface-distance": with_surface_distance, "medpy": with_medpy}


def seconds(function, *arguments, repeats):
    """The median time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def run(*command):
    """A process's wall time, and its peak memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def row(*cells):
    print("| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else cell for cell in cells) + " |", flush=True)


def header(*cells):
    row(*cells)
    row(*["---"] * len(cells))


def pairs(options):
    for path in sorted(options.reference.glob(f"{options.case}.nii.gz")):
        reference = read_labels(path)
        yield path, reference, reoriented(read_labels(options.prediction / path.name), reference.affine)


def arrays(options):
    cube = np.pad(np.ones((4, 4, 4), bool), 2)
    for name in options.peers:
        PEERS[name](cube, cube, (1.0, 1.0, 1.0))  # Imports are not timed.
    header("Case", "Size", "nnunet-ext, all metrics (s)", *(f"{name} (s)" for name in options.peers), "Ratio")
    for path, reference, prediction in pairs(options):
        inputs = *(np.ascontiguousarray(one.array.T > 0) for one in (reference, prediction)), reference.spacing[::-1]
        ours = seconds(score_arrays, *inputs, repeats=options.repeats)
        theirs = [seconds(PEERS[name], *inputs, repeats=options.repeats) for name in options.peers]
        row(path.name, "x".join(map(str, reference.array.shape)), ours, *theirs, f"{min(theirs) / ours:.1f}x")


def command(options):
    header("Program", "Seconds", "Peak memory (GB)", "MONAI's time over this")
    with tempfile.TemporaryDirectory() as output:
        evaluate = [*COMMAND, "evaluate", options.reference, options.prediction, "-o", output]
        programs = {
            "MONAI script: Dice, HD95, ASSD": [
                sys.executable,
                "-c",
                MONAI_SCRIPT,
                options.reference,
                options.prediction,
            ],
            "`evaluate`": evaluate,
            "`evaluate --workers 1`": [*evaluate, "--workers", "1"],
            "`evaluate --help`": [*COMMAND, "evaluate", "--help"],
        }
        runs = np.median([[run(*line) for line in programs.values()] for _ in range(options.repeats)], axis=0)
    for name, (wall, memory) in zip(programs, runs, strict=True):
        row(name, wall, memory, "" if "help" in name else f"{runs[0][0] / wall:.1f}x")


def hard_pairs(reference, prediction):
    generator = np.random.default_rng(0)
    marked = reference.copy("K"), prediction.copy("K")
    box = bounding_box(reference)
    inside = np.argwhere(reference[box][::16, ::16, ::16]) * 16 + [part.start for part in box]
    for corner in generator.permutation(inside)[:500]:
        for labels in marked:
            labels[tuple(slice(start, start + generator.integers(2, 12)) for start in corner)] = 2
    yield "500 lesions", *marked
    yield "Liver in the wrong place", marked[0], np.roll(marked[1][::-1], reference.shape[2] // 2, axis=2)
    yield "Everything is tumour", marked[0], np.full_like(reference, 2)
    for share in (0.0001, 0.01):
        speckled = marked[1].copy("K")
        speckled.ravel("K")[generator.integers(speckled.size, size=int(share * speckled.size))] = 2
        yield f"Speckle in {share:.2%} of all voxels", marked[0], speckled
    yield "Every voxel random", marked[0], generator.integers(3, size=reference.shape[::-1], dtype=np.uint8).T


def write_hard_pairs(options, folder):
    _, reference, prediction = max(pairs(options), key=lambda pair: pair[1].array.size)
    for number, (name, *labels) in enumerate(hard_pairs(reference.array, prediction.array)):
        for side, array in zip(("reference", "prediction"), labels, strict=True):
            (folder / f"{number} {name}" / side).mkdir(parents=True)
            write_volume(Volume(array, reference.affine), folder / f"{number} {name}" / side / "case.nii")


def hard(options):
    header("Prediction", "`evaluate` (s)", "Peak memory (GB)")
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, since a child's peak memory starts from its parent's.
        writer = multiprocessing.Process(target=write_hard_pairs, args=(options, Path(folder)))
        writer.start()
        writer.join()
        for case in sorted(Path(folder).iterdir()):
            row(case.name[2:], *run(*COMMAND, "evaluate", case / "reference", case / "prediction", "-o", case / "out"))


if __name__ == "__main__":
    parts = {"arrays": arrays, "command": command, "hard": hard}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("reference", type=Path)
    parser.add_argument("prediction", type=Path)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["monai", "surface-distance"])
    parser.add_argument("--case", default="*", help="Only this case, in the parts arrays and hard.")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    parts[arguments.part](arguments)
