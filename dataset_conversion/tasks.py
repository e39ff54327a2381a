"""The segmentation tasks of the two papers, as changes to a map of background, liver and tumour."""

from typing import Any, Literal, get_args

import numpy as np

from dataset_conversion.facts import LIVER, TUMOR
from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.lesions import label_lesions
from nnunet_ext.imaging.geometry import bounding_box, reoriented
from nnunet_ext.imaging.volume import Volume

Task = Literal["liver-tumor", "liver", "tumor", "regions"]

# What dataset.json says about each task's labels.
LABELS: dict[Task, dict[str, Any]] = {
    "liver-tumor": {"labels": {"background": 0, "liver": 1, "tumor": 2}},
    "liver": {"labels": {"background": 0, "liver": 1}},
    "tumor": {"labels": {"background": 0, "tumor": 1}},
    "regions": {"labels": {"background": 0, "liver": [1, 2], "tumor": 2}, "regions_class_order": [1, 2]},
}


def check_task(task: Task) -> None:
    if task not in LABELS:
        raise UserError(f"--task is {task!r}. Choose one of {', '.join(get_args(Task))}.")


def relabel(labels: np.ndarray, task: Task) -> None:
    """Give `labels` the task's values, in place. The liver always includes its tumours."""
    if task == "liver":
        np.minimum(labels, LIVER, out=labels)
    elif task == "tumor":
        np.equal(labels, TUMOR, out=labels)


def remove_small_lesions(labels: np.ndarray, min_voxels: int) -> int:
    """Turn 26-connected lesions of fewer than `min_voxels` into liver, in place. Returns how many there were."""
    if min_voxels <= 1:
        return 0
    liver = labels[bounding_box(labels)]
    numbers, voxels = label_lesions(liver == TUMOR)
    small = voxels < min_voxels
    liver[np.append(False, small)[numbers]] = LIVER
    return int(small.sum())


def liver_extent(labels: Volume) -> tuple[float, float]:
    """Where the liver starts and ends, as fractions of the image from its inferior edge. (0, 1) without a liver."""
    upright = reoriented(labels, np.eye(4)).array
    box = bounding_box(upright)
    if not upright[box].any():
        return (0.0, 1.0)
    return (box[2].start / upright.shape[2], box[2].stop / upright.shape[2])
