"""`nnunet-ext plan` beside `nnUNetv2_plan_and_preprocess`: whole commands that make `nnUNetPlans`' `3d_fullres` data.

    python benchmarks/plan.py DATASET [--workers 2]

DATASET is the number of a dataset in `nnUNet_raw`. Both write only to a temporary folder.
"""

import argparse
import json
import tempfile
from pathlib import Path

import blosc2
import numpy as np
from predict import timed, tool


def differences(stock, ours):
    """The largest difference of a normalised intensity, and the share of voxels with another label."""
    largest, relabelled, voxels = 0, 0, 0
    for path in stock.glob("*/nnUNetPlans_3d_fullres/*.b2nd"):
        first, second = (blosc2.open(str(file))[:] for file in (path, ours / path.relative_to(stock)))
        if path.stem.endswith("_seg"):
            relabelled, voxels = relabelled + np.count_nonzero(first != second), voxels + first.size
        else:
            largest = max(largest, np.abs(first - second).max())
    return largest, relabelled / voxels


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--workers", default="2")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        stock, ours, workers = Path(scratch, "stock"), Path(scratch, "ours"), options.workers
        command = [tool("nnUNetv2_plan_and_preprocess"), "-d", options.dataset, "-c", "3d_fullres"]
        slow, large = timed([*command, "-np", workers, "-npfp", workers], nnUNet_preprocessed=str(stock))
        command = [tool("nnunet-ext"), "plan", "-d", options.dataset, "--preset", "nnUNetPlans", "--workers", workers]
        fast, small = timed(command, nnUNet_preprocessed=str(ours))
        first, second = (json.loads(next(folder.glob("*/nnUNetPlans.json")).read_text()) for folder in (stock, ours))
        intensity, labels = differences(stock, ours)
    print("| Stock (s) | Ours (s) | Ratio | Stock (GB) | Ours (GB) | Same plans | Intensity | Other labels |")
    figures = f"{slow:.1f} | {fast:.1f} | {slow / fast:.1f}x | {large:.1f} | {small:.1f}"
    print(f"| {figures} | {first == second} | {intensity:.0e} | {labels:.0e} |")


if __name__ == "__main__":
    main()
