"""Which of the files in a LiTS or MSD Task03_Liver download belong to which case."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from dataset_conversion.problems import Problems, number_ranges
from dataset_conversion.sources import SourceFile

# " (1)" is what a browser adds to a second download.
_ENDING = r"(?: ?\(\d+\))?\.nii(?: ?\(\d+\))?(?:\.gz)?"
_LITS_NAME = re.compile(rf"(volume|segmentation|test-volume)-(\d+){_ENDING}")
_MSD_NAME = re.compile(rf"(imagestr|labelstr|imagests)(?:\.zip)?/liver_(\d+)(?:_0000)?{_ENDING}")

Copies = dict[int, list[SourceFile]]


@dataclass(frozen=True)
class LitsFiles:
    """Every copy of each file, by case number."""

    volumes: Copies = field(default_factory=lambda: defaultdict(list))
    segmentations: Copies = field(default_factory=lambda: defaultdict(list))
    test_volumes: Copies = field(default_factory=lambda: defaultdict(list))

    @property
    def pairs(self) -> list[int]:
        """The training cases that have both their files."""
        return sorted(self.volumes.keys() & self.segmentations.keys())


def sort_files(files: Iterable[SourceFile], exclude: Collection[int], problems: Problems) -> LitsFiles:
    """Group files by their names, without the training cases in `exclude`. A half pair is a problem."""
    found = LitsFiles()
    groups = {"volume": found.volumes, "segmentation": found.segmentations, "test-volume": found.test_volumes}
    groups |= {"imagestr": found.volumes, "labelstr": found.segmentations, "imagests": found.test_volumes}
    for file in files:
        match = _LITS_NAME.fullmatch(file.name.lower()) or _MSD_NAME.fullmatch("/".join(file.parts[-2:]).lower())
        if match and (groups[match[1]] is found.test_volumes or int(match[2]) not in exclude):
            groups[match[1]][int(match[2])].append(file)

    if not any(groups.values()) and not problems:
        problems.append(
            "No LiTS case was found. Give the folders or the .zip or .tar files that hold volume-N.nii and "
            "segmentation-N.nii, test-volume-N.nii, or MSD's imagesTr/liver_N.nii.gz and labelsTr."
        )
    if alone := found.segmentations.keys() - found.volumes.keys():
        problems.append(
            f"A segmentation without its volume: case {number_ranges(alone)}. Kaggle splits the volumes over two "
            f"downloads: give both. {_to_exclude(alone)}"
        )
    if alone := found.volumes.keys() - found.segmentations.keys():
        problems.append(
            f"A volume without its segmentation: case {number_ranges(alone)}. Add the download that holds the masks "
            f"(on Kaggle, the first of the two). {_to_exclude(alone)}"
        )
    return found


def _to_exclude(cases: Collection[int]) -> str:
    return f"To convert only the other cases, add --exclude {number_ranges(cases).replace(' ', '')}"
