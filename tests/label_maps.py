"""Small label maps and the folders that hold them, for the evaluator's tests."""

import csv
import json

import nibabel
import numpy as np

SPACING = (0.8, 1.0, 2.5)
AFFINE = np.array([[-0.8, 0, 0, 12], [0, 1.0, 0, -7], [0, 0, 2.5, 30], [0, 0, 0, 1]])
LITS_NAMES = {"background": 0, "liver": 1, "tumor": 2}


def liver(shift=0, tumor=True):
    """A box of liver with a tumour in one corner, so that no flip or swap of axes maps it onto itself."""
    labels = np.zeros((24, 20, 12), np.uint8)
    labels[2:14, 3:13, 2:9] = 1
    if tumor:
        labels[3:9, 4:8, 3:6] = 2
    return np.roll(labels, shift, axis=0)


def save(path, array, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(array, affine, dtype=array.dtype), path)
    return path


def folder_of(folder, cases, affine=AFFINE):
    for name, array in cases.items():
        save(folder / f"{name}.nii.gz", array, affine)
    return folder


def write_dataset_json(folder, labels=LITS_NAMES, source=None, patients=()):
    content = {"labels": labels}
    if source:
        content["nnunet_ext"] = {"format_version": 1, "source": source, "ircadb_patients_in_training": list(patients)}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "dataset.json").write_text(json.dumps(content))


def model_of(folder, folds, **dataset):
    """A model folder whose folds have validated the given cases."""
    write_dataset_json(folder, **dataset)
    (folder / "plans.json").write_text("{}")
    for fold, cases in folds.items():
        folder_of(folder / f"fold_{fold}" / "validation", cases)
    return folder


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
