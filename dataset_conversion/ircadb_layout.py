"""Which of the files in a 3D-IRCADb-01 download belong to which patient and series."""

import re
from collections import defaultdict
from collections.abc import Iterable

from dataset_conversion.facts import IRCADB_PATIENTS
from dataset_conversion.problems import Problems
from dataset_conversion.sources import SourceFile

IMAGE = "PATIENT_DICOM"
LIVER_MASK = "liver"
_TUMOR_MASK = re.compile(r"livertumor(s|\d*)")
_PATIENT = re.compile(r"3dircadb1\.(\d+)", re.IGNORECASE)
_SLICE = re.compile(r"image_\d+(\.dcm)?", re.IGNORECASE)

# A half-unpacked download has a series both zipped and loose. These are its copies, by the folder that holds each.
SeriesCopies = dict[str, list[SourceFile]]
Patient = dict[str, SeriesCopies]


def is_unneeded(name: str) -> bool:
    """Whether a folder or archive of the download can stay closed."""
    return name.upper().startswith(("LABELLED_DICOM", "MESHES_VTK"))


def is_tumor_mask(series: str) -> bool:
    """`livertumor`, `livertumors` and `livertumor01` are; `tumor`, `liverkyst` and `leftsurretumor` are not."""
    return bool(_TUMOR_MASK.fullmatch(series))


def sort_files(files: Iterable[SourceFile], problems: Problems) -> dict[int, Patient]:
    """Each patient's image, liver mask and liver tumour masks."""
    patients: dict[int, Patient] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    nameless = set()
    for file in files:
        folder = "/".join(file.parts[:-1])
        numbers, series = _PATIENT.findall(folder), _series_of(file)
        if series and numbers and int(numbers[-1]) in IRCADB_PATIENTS:
            patients[int(numbers[-1])][series][folder].append(file)
        elif series == IMAGE:
            nameless.add(folder)
    for folder in sorted(nameless):
        problems.append(
            f"Nothing says which patient {folder} shows. Put PATIENT_DICOM and MASKS_DICOM into a folder named as "
            "IRCAD does, 3Dircadb1.1 to 3Dircadb1.20."
        )
    if not patients and not problems:
        problems.append(
            "No 3D-IRCADb-01 patient was found. Give IRCAD's zip file, or a folder that holds 3Dircadb1.N with "
            "PATIENT_DICOM and MASKS_DICOM, zipped or not."
        )
    return dict(sorted(patients.items()))


def _series_of(file: SourceFile) -> str | None:
    if not _SLICE.fullmatch(file.name):
        return None
    if file.parts[-2].upper().startswith(IMAGE):
        return IMAGE
    mask = file.parts[-2].lower()
    return mask if mask == LIVER_MASK or is_tumor_mask(mask) else None
