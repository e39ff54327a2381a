"""A dataset described as the RMCNet paper describes LiTS: lesions per case, their volumes, and the scans' spacing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from dataset_conversion.parallel import for_each_case
from dataset_conversion.problems import Problems
from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.labels import TUMOR, is_one_of
from nnunet_ext.evaluation.lesions import CONNECTIVITIES, MIN_LESION_VOXELS, SIZE_CLASSES, label_lesions, size_class
from nnunet_ext.evaluation.sources import find_reference
from nnunet_ext.imaging.geometry import bounding_box, reoriented
from nnunet_ext.imaging.io import read_labels
from nnunet_ext.paths import dataset_folder

# RMCNet's groups of cases, each with the most lesions that it takes.
LESION_COUNT_GROUPS = {"0": 0, "1-5": 5, "6-20": 20, "over 20": np.inf}


@dataclass(frozen=True)
class CaseStats:
    """Shape and spacing run along the patient's left-right, front-back and foot-head axes, however the file is stored.

    `lesion_voxels` lists the counted lesions, largest first.
    """

    name: str
    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    lesion_voxels: list[int]
    lesions_too_small: int

    @property
    def lesion_volumes_mm3(self) -> list[float]:
        return [voxels * float(np.prod(self.spacing_mm)) for voxels in self.lesion_voxels]


@dataclass(frozen=True)
class Distribution:
    """Quantiles are interpolated linearly. `sd` is the sample standard deviation, and None for a single value."""

    minimum: float
    maximum: float
    mean: float
    sd: float | None
    quartiles: list[float]
    tertiles: list[float]

    @classmethod
    def of(cls, values: Sequence[float]) -> Distribution:
        sd = float(np.std(values, ddof=1)) if len(values) > 1 else None
        quartiles, tertiles = (np.quantile(values, np.arange(1, parts) / parts).tolist() for parts in (4, 3))
        return cls(min(values), max(values), float(np.mean(values)), sd, quartiles, tertiles)


@dataclass(frozen=True)
class DatasetStats:
    """`lesion_volume_mm3` is None without lesions. The size classes have RMCNet's limits, whatever the tertiles."""

    dataset: str
    connectivity: int
    min_lesion_voxels: int
    has_tumor_label: bool
    lesions: int
    lesions_too_small: int
    cases_by_lesion_count: dict[str, int]
    lesions_by_size_class: dict[str, int]
    lesion_volume_mm3: Distribution | None
    in_plane_spacing_mm: Distribution
    slice_spacing_mm: Distribution
    slices: Distribution
    cases: list[CaseStats]


def dataset_stats(
    dataset_id: int, *, connectivity: int = 26, min_lesion_voxels: int = MIN_LESION_VOXELS, workers: int | None = None
) -> DatasetStats:
    """Describe every labelled case of a dataset in `nnUNet_raw`, those in `labelsTs` too."""
    if connectivity not in CONNECTIVITIES:
        raise UserError(f"--connectivity is {connectivity}. Choose 6, 18 or 26.")
    dataset = dataset_folder("nnUNet_raw", dataset_id)
    parts = [find_reference(folder) for folder in sorted(dataset.glob("labelsT[rs]")) if any(folder.iterdir())]
    if not parts:
        raise UserError(f"{dataset} has no labels in labelsTr or labelsTs. Choose a labelled dataset with -d.")
    tumor = sorted(parts[0].labels.structures.get(TUMOR, ()))
    files = {name: (name, path) for part in parts for name, path in part.files.items()}

    problems = Problems()
    measure = partial(_measure, tumor=tumor, connectivity=connectivity, min_voxels=min_lesion_voxels)
    cases = list(for_each_case(lambda file: measure(*file), files, problems, "Measuring", workers).values())
    problems.raise_if_any()

    volumes = [volume for case in cases for volume in case.lesion_volumes_mm3]
    classes, groups = [*map(size_class, volumes)], [_count_group(len(case.lesion_voxels)) for case in cases]
    return DatasetStats(
        dataset=dataset.name,
        connectivity=connectivity,
        min_lesion_voxels=min_lesion_voxels,
        has_tumor_label=bool(tumor),
        lesions=len(volumes),
        lesions_too_small=sum(case.lesions_too_small for case in cases),
        cases_by_lesion_count={group: groups.count(group) for group in LESION_COUNT_GROUPS},
        lesions_by_size_class={name: classes.count(name) for name in SIZE_CLASSES},
        lesion_volume_mm3=Distribution.of(volumes) if volumes else None,
        in_plane_spacing_mm=Distribution.of([case.spacing_mm[0] for case in cases]),
        slice_spacing_mm=Distribution.of([case.spacing_mm[2] for case in cases]),
        slices=Distribution.of([case.shape[2] for case in cases]),
        cases=cases,
    )


def _measure(name: str, path: Path, *, tumor: list[int], connectivity: int, min_voxels: int) -> CaseStats:
    labels = read_labels(path)
    slices = labels.array[bounding_box(labels.array)].T
    is_tumor = is_one_of(slices, tumor)
    voxels = label_lesions(is_tumor[bounding_box(is_tumor.view(np.uint8))], connectivity)[1]
    counted = sorted(voxels[voxels >= min_voxels].tolist(), reverse=True)
    upright = reoriented(labels, np.eye(4))
    return CaseStats(name, upright.array.shape, upright.spacing, counted, len(voxels) - len(counted))


def _count_group(lesions: int) -> str:
    return next(group for group, most in LESION_COUNT_GROUPS.items() if lesions <= most)
