"""3D-IRCADb-01, zipped, unpacked or anything between, as an nnU-Net dataset."""

from collections.abc import Collection
from functools import partial

import numpy as np

from dataset_conversion.cases import Case, Scan
from dataset_conversion.dataset import Conversion, Request, build_dataset
from dataset_conversion.destination import Destination
from dataset_conversion.facts import IRCADB_PATIENTS, LIVER, TUMOR
from dataset_conversion.ircadb_layout import (
    IMAGE,
    LIVER_MASK,
    Patient,
    SeriesCopies,
    is_tumor_mask,
    is_unneeded,
    sort_files,
)
from dataset_conversion.problems import Problems, ProblemsError
from dataset_conversion.sources import Opener, Sources, as_paths, find_files, found_twice
from dataset_conversion.tasks import Task
from nnunet_ext.errors import UserError
from nnunet_ext.imaging.dicom import read_series
from nnunet_ext.imaging.geometry import grid_difference
from nnunet_ext.imaging.nifti import VolumeStream
from nnunet_ext.imaging.volume import Volume

REFERENCE = "3D-IRCADb-01, by IRCAD"
_FETCH_AGAIN = "Download or unpack the patient again."


def convert_ircadb(
    sources: Sources,
    dataset_id: int,
    *,
    task: Task = "liver-tumor",
    min_lesion_voxels: int = 0,
    exclude: Collection[int] = (),
    overwrite: bool = False,
    workers: int | None = None,
) -> Conversion:
    """Convert the patients in `sources` (folders and zip files) to `DatasetNNN_IRCADb` in `nnUNet_raw`.

    The options are those of `convert_lits`; `exclude` holds patient numbers.

    Raises:
        UserError: With every problem of the sources and options.
    """
    paths, problems = as_paths(sources), Problems()
    patients = sort_files(find_files(paths, problems, skip=is_unneeded), problems)
    cases = []
    for number, patient in patients.items():
        if number not in exclude:
            files = [file for copies in patient.values() for copy in copies.values() for file in copy]
            read = partial(_read_patient, number, patient)
            cases.append(Case(f"ircadb_{number:02d}", files, read, in_training=True, ircadb_patient=number))
    if patients and not cases:
        problems.append("--exclude leaves no patient to convert. Name fewer.")
    destination = Destination(dataset_id, "IRCADb", overwrite)
    request = Request("ircadb", REFERENCE, paths, destination, task, min_lesion_voxels, {"exclude": sorted(exclude)})
    return build_dataset(request, cases, problems, workers)


def _read_patient(number: int, patient: Patient, opener: Opener) -> Scan:
    problems, series = Problems(), {}
    for needed, where in ((IMAGE, IMAGE), (LIVER_MASK, "MASKS_DICOM/liver")):
        if needed not in patient:
            problems.append(f"{where} is missing. {_FETCH_AGAIN}")
    for name, copies in sorted(patient.items()):
        with problems.noted():
            series[name] = _read_fullest_copy(copies, opener)
    if image := series.pop(IMAGE, None):
        with problems.noted():
            _check_completeness(number, image, sum(map(is_tumor_mask, patient)))
        for name, mask in series.items():
            with problems.noted():
                _check_mask(name, mask, image)
    if problems or not image:
        raise ProblemsError(problems)

    labels = np.zeros_like(image.array, np.uint8)
    labels[series.pop(LIVER_MASK).array != 0] = LIVER
    for tumor in series.values():
        labels[tumor.array != 0] = TUMOR
    return Scan(VolumeStream.of(image), Volume(labels, image.affine))


def _read_fullest_copy(copies: SeriesCopies, opener: Opener) -> Volume:
    """A series. What an interrupted unzip left beside the whole archive, too few files or a cut one, is passed over."""
    most, problems, volumes = max(map(len, copies.values())), Problems(), {}
    for folder, files in copies.items():
        if len(files) == most:
            with problems.noted():
                volumes[folder] = read_series(((str(file), opener.read(file)) for file in files), folder)
    if not volumes:
        raise ProblemsError(problems)
    (first, volume), *others = volumes.items()
    for folder, other in others:
        if grid_difference(other, volume) or not np.array_equal(other.array, volume.array):
            raise found_twice(first, folder)
    return volume


def _check_completeness(number: int, image: Volume, tumor_masks: int) -> None:
    """A lost first or last slice, or a lost folder, leaves no gap: only the facts of the original scan show it."""
    scan, shape = IRCADB_PATIENTS[number], image.array.shape
    if shape[:2] != scan.shape[:2] or not np.allclose(image.spacing, scan.spacing, atol=1e-3):
        return
    if shape[2] < scan.slices:
        raise UserError(f"slices are missing: {IMAGE} has {shape[2]} of this patient's {scan.slices}. {_FETCH_AGAIN}")
    if tumor_masks < scan.tumor_masks:
        raise UserError(
            f"MASKS_DICOM has {tumor_masks} of this patient's {scan.tumor_masks} livertumor folders. {_FETCH_AGAIN}"
        )


def _check_mask(name: str, mask: Volume, image: Volume) -> None:
    if mask.array.shape[2] != image.array.shape[2]:
        raise UserError(
            f"slices are missing: the mask {name} has {mask.array.shape[2]} and {IMAGE} has {image.array.shape[2]}. "
            f"{_FETCH_AGAIN}"
        )
    if difference := grid_difference(mask, image):
        raise UserError(f"the mask {name} is not on the image's grid: it has {difference}. {_FETCH_AGAIN}")
    foreground = mask.array.T[mask.array.T != 0]
    if (unknown := foreground[(foreground != 1) & (foreground != 255)]).size:
        raise UserError(f"the mask {name} holds the unknown value {unknown[0]}, not 0, 1 or 255. {_FETCH_AGAIN}")
