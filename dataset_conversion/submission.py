"""Predictions for the LiTS test set as the challenge takes them: `test-segmentation-N.nii`, on the original grids."""

import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from dataset_conversion import facts
from dataset_conversion.parallel import for_each_case
from dataset_conversion.problems import Problems, number_ranges
from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.labels import LIVER, TUMOR, Labels
from nnunet_ext.evaluation.sources import find_method, find_reference
from nnunet_ext.imaging.geometry import grid_difference, reoriented
from nnunet_ext.imaging.io import read_geometry, read_labels, write_volume
from nnunet_ext.imaging.volume import Volume
from nnunet_ext.paths import dataset_folder

_TEST_IMAGE = re.compile(r"lits_test_(\d+)_0000\.nii\.gz")


@dataclass(frozen=True)
class Submission:
    files: list[Path]
    warnings: list[str]


def export_submission(predictions: Path, dataset_id: int, output: Path, *, workers: int | None = None) -> Submission:
    """Write one file into `output` for each `lits_test_NNN` case of the dataset, or none if any has a problem.

    The challenge's values are 1 for liver and 2 for tumour. What the predictions' own values mean is read from the
    `dataset.json` that nnU-Net puts beside them, or else from the dataset's.
    """
    dataset = dataset_folder("nnUNet_raw", dataset_id)
    images = {
        int(match[1]): path
        for path in sorted(dataset.glob("imagesTs/*"))
        if (match := _TEST_IMAGE.fullmatch(path.name))
    }
    if not images:
        raise UserError(f"{dataset} has no lits_test cases. Give `convert lits` the test-volume-N.nii files too.")
    found = find_method("predictions", predictions, find_reference(dataset / "imagesTs"))
    problems = Problems()
    if absent := [number for number in images if _name(number) not in found.files]:
        problems.append(
            f"{predictions} has no prediction for test case {number_ranges(absent)}, such as "
            f"{_name(absent[0])}.nii.gz. Predict on all of {dataset / 'imagesTs'}."
        )

    output.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=output) as unfinished:

        def export(number: int) -> Path:
            path = Path(unfinished, f"test-segmentation-{number}.nii")
            write_volume(_for_the_challenge(found.files[_name(number)], found.labels, images[number]), path)
            return path

        cases = {_name(number): number for number in images if number not in absent}
        written = for_each_case(export, cases, problems, "Exporting", workers)
        problems.raise_if_any()
        files = [path.replace(output / path.name) for path in written.values()]

    warnings = []
    if images.keys() != set(facts.LITS_TEST_CASES):
        warnings.append(
            f"the challenge expects test cases 0-69, and the dataset has {number_ranges(images)}. For a submission, "
            "convert the challenge's own test-volume-N.nii files."
        )
    return Submission(files, warnings)


def _name(number: int) -> str:
    return f"lits_test_{number:03d}"


def _for_the_challenge(prediction: Path, labels: Labels, image: Path) -> Volume:
    shape, affine = read_geometry(image)
    volume = reoriented(read_labels(prediction), affine)
    if difference := grid_difference(volume, Volume(np.broadcast_to(np.uint8(0), shape), affine)):
        raise UserError(f"{prediction} is not on the grid of its scan: it has {difference}. Predict on {image}.")
    if (largest := volume.array.max()) > max(labels.known):
        raise UserError(
            f"{prediction} holds the value {largest}, but its labels are {labels}. Put the model's dataset.json "
            "beside the predictions."
        )
    values = np.zeros(256, np.uint8)
    values[list(labels.structures.get(LIVER, ()))] = facts.LIVER
    values[list(labels.structures.get(TUMOR, ()))] = facts.TUMOR
    return Volume(values[volume.array.T].T, affine)
