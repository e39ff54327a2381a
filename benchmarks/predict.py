"""`nnunet-ext predict` beside `nnUNetv2_predict`: whole commands, the same model, folds and mirroring.

    python benchmarks/predict.py MODEL_FOLDER IMAGES [--keep FOLDER]

IMAGES is a folder of `CASE_0000` files. Both commands use the GPU if there is one. Memory is the peak of the summed
proportional set sizes of a command's processes (Linux). nnU-Net gets one worker at each end, its fastest and leanest
setting for a few scans.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from scipy.ndimage import find_objects

from nnunet_ext.evaluation.findings import longest_diameter
from nnunet_ext.evaluation.labels import is_one_of, structures_in
from nnunet_ext.evaluation.lesions import label_lesions
from nnunet_ext.imaging.io import read_labels

LESION_MM = 5


def tool(name):
    return str(Path(sys.executable).with_name(name))


def timed(command, **variables):
    """Seconds, and the peak memory in GB."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=os.environ | variables)
    while True:
        try:
            status = process.wait(0.25)
            break
        except psutil.TimeoutExpired:
            with suppress(psutil.Error):
                peak = max(peak, sum(one.memory_full_info().pss for one in [process, *process.children(True)]))
    if status:
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    return time.perf_counter() - began, peak / 1e9


def agreement(stock, ours, structures):
    """Each structure's lowest Dice, and how many of stock's lesions of 5 mm or more ours lacks, out of how many."""
    dice, lost, lesions = {name: [] for name in structures}, 0, 0
    for path in sorted(stock.glob("*.nii.gz")):
        expected, found = read_labels(path), read_labels(ours / path.name)
        for name, values in structures.items():
            first, second = (is_one_of(one.array, values) for one in (expected, found))
            if total := first.sum() + second.sum():
                dice[name].append(2 * (first & second).sum() / total)
            if name == "tumor" and first.any():
                numbers = label_lesions(first)[0]
                for number, box in enumerate(find_objects(numbers), start=1):
                    lesion = numbers[box] == number
                    diameter = max(longest_diameter(plane, expected.spacing) for plane in np.moveaxis(lesion, 2, 0))
                    lesions += diameter >= LESION_MM
                    lost += diameter >= LESION_MM and not second[box][lesion].any()
    return [f"{min(values):.4f}" if values else "none found" for values in dice.values()] + [f"{lost} of {lesions}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--keep", type=Path, help="a new folder for both commands' masks")
    options = parser.parse_args()
    model = options.model.resolve()
    trainer, plans, configuration = model.name.split("__")
    folds = [path.parent.name.removeprefix("fold_") for path in sorted(model.glob("fold_*/checkpoint_final.pth"))]
    probe = "import torch; print('cuda' if torch.cuda.is_available() else 'cpu')"
    device = subprocess.check_output([sys.executable, "-c", probe], text=True).strip()
    with tempfile.TemporaryDirectory() as scratch:
        stock, ours = ((options.keep or Path(scratch)) / name for name in ("stock", "ours"))
        shared = ["-i", options.images, "-f", *folds]
        named = ["-d", model.parent.name, "-tr", trainer, "-p", plans, "-c", configuration, "-device", device]
        command = [tool("nnUNetv2_predict"), *shared, "-o", stock, *named, "-npp", "1", "-nps", "1"]
        slow, large = timed(command, nnUNet_results=str(model.parents[1]))
        fast, small = timed([tool("nnunet-ext"), "predict", *shared, "-o", ours, "-m", model])
        work = np.mean([json.loads(path.read_text())["work"] for path in ours.glob("reports/*.json")])
        cells = agreement(stock, ours, structures_in(json.loads((model / "dataset.json").read_text())))
    print("| Model | Scans | Stock (s) | Ours (s) | Ratio | Stock (GB) | Ours (GB) | Work | Dice... | Lesions lost |")
    figures = [f"{slow:.1f}", f"{fast:.1f}", f"{slow / fast:.1f}x", f"{large:.1f}", f"{small:.1f}", f"{work:.0%}"]
    print("| " + " | ".join([f"`{trainer}`", options.images.name, *figures, *cells]) + " |")


if __name__ == "__main__":
    main()
