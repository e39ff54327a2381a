"""LiTS, from any of its downloads, as an nnU-Net dataset."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Literal

from dataset_conversion.cases import Case, Scan
from dataset_conversion.dataset import Conversion, Request, build_dataset
from dataset_conversion.destination import Destination
from dataset_conversion.facts import LITS_TO_IRCADB
from dataset_conversion.lits_layout import sort_files
from dataset_conversion.lits_repairs import repaired
from dataset_conversion.nifti_files import open_image, read_segmentation
from dataset_conversion.problems import Problems, ProblemsError, number_ranges
from dataset_conversion.sources import Opener, SourceFile, Sources, as_paths, find_files
from dataset_conversion.splits import Split, rmcnet_split
from dataset_conversion.tasks import Task
from nnunet_ext.errors import UserError

REFERENCE = "Bilic et al., The Liver Tumor Segmentation Benchmark (LiTS)"


def convert_lits(
    sources: Sources,
    dataset_id: int,
    *,
    task: Task = "liver-tumor",
    min_lesion_voxels: int = 0,
    hold_out_ircadb: bool = False,
    split: Literal["rmcnet"] | None = None,
    seed: int = 0,
    val_cases: Collection[int] = (),
    exclude: Collection[int] = (),
    overwrite: bool = False,
    workers: int | None = None,
) -> Conversion:
    """Convert the LiTS cases in `sources` (folders, zip and tar files) to `DatasetNNN_LiTS` in `nnUNet_raw`.

    Args:
        task: The labels to write.
        min_lesion_voxels: Smaller lesions become liver. RMCNet uses 3.
        hold_out_ircadb: Put cases 28-47, the 3D-IRCADb patients, into the test folders.
        split: "rmcnet" is that paper's 80/20/31 split, drawn with `seed`.
        val_cases: The validation cases of a single fold, for `splits_final.json`.
        exclude: Training cases to leave out.
        overwrite: Replace a dataset of this number and name, once the new one is complete.
        workers: How many cases to convert at once.

    Raises:
        UserError: With every problem of the sources and options.
    """
    paths, problems = as_paths(sources), Problems()
    files = sort_files(find_files(paths, problems), exclude, problems)
    roles = Split(frozenset(val_cases), frozenset(LITS_TO_IRCADB if hold_out_ircadb else ()))
    with problems.noted():
        roles = _checked_split(roles, split, seed, set(files.pairs))

    cases = []
    for number in files.pairs:
        volumes, segmentations = files.volumes[number], files.segmentations[number]
        read = partial(_read_training_case, number, volumes, segmentations)
        in_training = number not in roles.test
        cases.append(Case(_name(number), volumes + segmentations, read, in_training, LITS_TO_IRCADB.get(number)))
    for number, volumes in sorted(files.test_volumes.items()):
        cases.append(Case(f"lits_test_{number:03d}", volumes, partial(_read_test_case, volumes), in_training=False))

    options = {
        "hold_out_ircadb": hold_out_ircadb or bool(split),
        "split": split,
        "seed": seed if split else None,
        "val_cases": sorted(roles.validation),
        "exclude": sorted(exclude),
    }
    destination = Destination(dataset_id, "LiTS", overwrite)
    validation = [_name(number) for number in sorted(roles.validation)]
    request = Request("lits", REFERENCE, paths, destination, task, min_lesion_voxels, options, validation)
    return build_dataset(request, cases, problems, workers)


def _name(number: int) -> str:
    return f"lits_{number:03d}"


def _checked_split(chosen: Split, split: str | None, seed: int, present: set[int]) -> Split:
    """The user's own validation and test cases, or the named split's among the cases that are present."""
    if split:
        if split != "rmcnet":
            raise UserError(f"--split is {split!r}. The only split is rmcnet.")
        if chosen.validation:
            raise UserError("--split and --val-cases both choose the validation cases. Give one of them.")
        drawn = rmcnet_split(seed)
        chosen = Split(drawn.validation & present, drawn.test)
        if not chosen.validation:
            raise UserError("None of the validation cases of --split is among the sources. Give all of LiTS.")
    if absent := chosen.validation - (present - chosen.test):
        raise UserError(
            f"--val-cases names case {number_ranges(absent)}, which is not among the sources, or is held out or "
            "excluded. Name only training cases."
        )
    if chosen.validation and not present - chosen.test - chosen.validation:
        raise UserError("The validation cases leave no case to train on. Give more cases, or fewer --val-cases.")
    return chosen


def _read_training_case(
    number: int, volumes: Sequence[SourceFile], segmentations: Sequence[SourceFile], opener: Opener
) -> Scan:
    problems, image, labels = Problems(), None, None
    with problems.noted():
        image = open_image(volumes, opener)
    with problems.noted():
        labels = read_segmentation(segmentations, opener)
    if image and labels:
        with problems.noted():
            return repaired(number, image, labels)
    if image:
        with problems.noted():
            image.drain()
    raise ProblemsError(problems)


def _read_test_case(volumes: Sequence[SourceFile], opener: Opener) -> Scan:
    return Scan(open_image(volumes, opener), labels=None)
