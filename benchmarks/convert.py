"""Time `convert lits` beside reading and rewriting each file with SimpleITK, and measure its memory.

    python benchmarks/convert.py speed  IMAGE LABEL
    python benchmarks/convert.py memory IMAGE LABEL

IMAGE and LABEL are one full-size CT with labels 0 to 2, such as a case from `convert ircadb`. Their slices are repeated
to make LiTS-sized cases. Each part prints a Markdown table; times are of whole processes, start-up included.
"""

import argparse
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIMPLEITK_SCRIPT = """
import sys
from pathlib import Path
import SimpleITK as sitk

for path in sorted(Path(sys.argv[1]).iterdir()):
    sitk.WriteImage(sitk.ReadImage(path), Path(sys.argv[2], path.name.split(".")[0] + ".nii.gz"))
"""


def write_cases(options, folder, ending, dtype, cases, slices):
    import nibabel
    import numpy as np

    for kind, path, stored in (("volume", options.image, dtype), ("segmentation", options.label, "uint8")):
        source = nibabel.load(path)
        array = np.asarray(source.dataobj).astype(stored).T
        first = folder / f"{kind}-0{ending}"
        nibabel.save(nibabel.Nifti1Image(array[np.arange(slices) % len(array)].T, source.affine), first)
        for case in range(1, cases):
            shutil.copy(first, folder / f"{kind}-{case}{ending}")


def download(options, folder, *layout):
    """Written by a process of its own, since a child's peak memory starts from its parent's."""
    source = Path(folder, "source")
    source.mkdir()
    writer = multiprocessing.Process(target=write_cases, args=(options, source, *layout))
    writer.start()
    writer.join()
    return source


def measure(command_for):
    """Seconds, peak memory in GB and megabytes written, for a command that writes into the folder it is given."""
    with tempfile.TemporaryDirectory() as output:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("nnUNet_")}
        start = time.perf_counter()
        process = subprocess.Popen(
            command_for(output),
            env={**environment, "nnUNet_raw": output},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"Failed: {process.args}")
        return seconds, usage.ru_maxrss * 1024 / 1e9, sum(f.stat().st_size for f in Path(output).rglob("*.gz")) / 1e6


def ours(source, *options):
    return lambda _: [Path(sys.executable).with_name("nnunet-ext"), "convert", "lits", source, "-d", "1", *options]


def simpleitk(source):
    return lambda output: [sys.executable, "-c", SIMPLEITK_SCRIPT, source, output]


def speed(options):
    print("| Source | Program | Seconds | SimpleITK's time over this | Written (MB) |\n|---|---|---|---|---|")
    for ending, dtype in ((".nii", "int16"), (".nii.gz", "float32")):
        with tempfile.TemporaryDirectory() as folder:
            source = download(options, folder, ending, dtype, options.cases, options.slices)
            programs = {
                "SimpleITK": simpleitk(source),
                "`convert lits --workers 1`": ours(source, "--workers", "1"),
                "`convert lits`": ours(source),
            }
            rounds = [[measure(program) for program in programs.values()] for _ in range(options.repeats)]
        times = [statistics.median(run[0] for run in runs) for runs in zip(*rounds, strict=True)]
        for name, seconds, (_, _, written) in zip(programs, times, rounds[0], strict=True):
            print(f"| {dtype} `{ending}` | {name} | {seconds:.1f} | {times[0] / seconds:.1f}x | {written:.0f} |")


def memory(options):
    print("| One case of 987 slices | Seconds | Peak memory (GB) |\n|---|---|---|")
    for dtype in ("int16", "float64"):
        with tempfile.TemporaryDirectory() as folder:
            source = download(options, folder, ".nii", dtype, 1, 987)
            for extra in ([], ["--min-lesion-voxels", "3"]):
                seconds, peak, _ = measure(ours(source, *extra))
                print(f"| {' '.join([dtype, *extra])} | {seconds:.1f} | {peak:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["speed", "memory"])
    parser.add_argument("image", type=Path)
    parser.add_argument("label", type=Path)
    parser.add_argument("--cases", type=int, default=2)
    parser.add_argument("--slices", type=int, default=450)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    {"speed": speed, "memory": memory}[arguments.part](arguments)
