"""Sorting loose DICOM files into series, from their headers alone."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pydicom
from pydicom.misc import is_dicom

from nnunet_ext.imaging.dicom import UNREADABLE

FEWEST_SLICES = 4
_TAGS = [
    *("SOPInstanceUID", "SeriesInstanceUID", "SeriesNumber", "Modality", "ImageType"),
    *("ImagePositionPatient", "NumberOfFrames"),
]
_SCAN_CLASSES = ("CT Image Storage", "MR Image Storage")


@dataclass(frozen=True)
class Series:
    """`folder` holds all of its files. `problem` is why it cannot be used, if its headers show that."""

    folder: Path
    number: str
    modality: str
    files: tuple[Path, ...]
    problem: str | None


def _header(path: Path) -> pydicom.Dataset | None:
    """None for a file that should be a slice and is damaged."""
    try:
        header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=_TAGS)
        kind = header.file_meta.MediaStorageSOPClassUID.name
        placed = header.get("SeriesInstanceUID") and (header.get("ImagePositionPatient") or _is_scout(header))
    except UNREADABLE:
        return None
    return None if kind in _SCAN_CLASSES and not placed else header


def _kind(path: Path) -> tuple[Path, str]:
    """What the files of one series share: their folder, and their ending unless that is part of a number."""
    return path.parent, path.suffix.lower().strip(".0123456789")


def _is_scout(header: pydicom.Dataset) -> bool:
    return "LOCALIZER" in (header.get("ImageType") or ())


def group_series(files: Iterable[Path]) -> tuple[list[Series], list[str]]:
    """The series that are stacks of slices, and a line on each of the others. A copy of a file counts once."""
    groups: dict[tuple[str, bool], dict[str, tuple[Path, pydicom.Dataset]]] = defaultdict(dict)
    damaged: dict[tuple[Path, str], Path] = {}
    for path in files:
        if not is_dicom(path):
            if path.suffix.lower() in (".dcm", ".ima") or not path.stat().st_size:
                damaged[_kind(path)] = path
        elif (header := _header(path)) is None:
            damaged[_kind(path)] = path
        elif "SeriesInstanceUID" in header:
            instance = f"{header.get('SOPInstanceUID') or path} {header.get('ImagePositionPatient')}"
            groups[header.SeriesInstanceUID, _is_scout(header)].setdefault(instance, (path, header))
    found, skipped = [], []
    for (_, scout), members in groups.items():
        paths, headers = zip(*members.values(), strict=True)
        folder, first = Path(os.path.commonpath([path.parent for path in paths])), headers[0]
        number, modality, problem = str(first.get("SeriesNumber") or 0), str(first.get("Modality") or "unknown"), None
        if modality in ("CT", "MR") and int(first.get("NumberOfFrames") or 1) >= FEWEST_SLICES:
            problem = f"{paths[0]} is multi-frame DICOM. Convert it to NIfTI, as dcm2niix does."
        elif scout or len(paths) < FEWEST_SLICES or "ImagePositionPatient" not in first:
            what = "a scout" if scout else f"{len(paths)} {modality} file(s), no stack of slices"
            skipped.append(f"Series {number} in {folder} is {what}.")
            continue
        elif broken := next((damaged[kind] for kind in map(_kind, paths) if kind in damaged), None):
            problem = f"{broken} is empty or damaged, so the series may lack a slice. Copy it again, or remove it."
        found.append(Series(folder, number, modality, paths, problem))
    return found, skipped
