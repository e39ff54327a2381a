"""Finding the scans in a file or folder: volumes, and DICOM series among scouts, reports and other files."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from nnunet_ext.errors import UserError
from nnunet_ext.imaging.io import ENDINGS, read_volume, volume_name, without_lits_partners
from nnunet_ext.imaging.volume import Volume


@dataclass(frozen=True)
class Scan:
    """One volume file, or the files of one DICOM series. `problem` is why it cannot be used, if that is known."""

    name: str
    files: tuple[Path, ...]
    modality: str | None = None
    problem: str | None = None

    @property
    def is_dicom(self) -> bool:
        return self.modality is not None

    def read(self) -> Volume:
        if self.problem:
            raise UserError(self.problem)
        if not self.is_dicom:
            return read_volume(self.files[0], compact=True)
        from nnunet_ext.imaging.dicom import read_series  # pydicom is slow to import

        return read_series(((path.name, path.read_bytes()) for path in self.files), "The series")


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.+-]+", "_", text).strip("._")[-100:] or "scan"


def _dicom_scans(files: list[Path], root: Path) -> tuple[list[Scan], list[str]]:
    from nnunet_ext.imaging.dicom_folders import group_series  # pydicom is slow to import

    found, skipped = group_series(files)
    folders, scans = Counter(series.folder for series in found), []
    for series in found:
        name = "_".join(series.folder.relative_to(root).parts) or root.resolve().name
        name += f"_series{series.number}" if folders[series.folder] > 1 else ""
        scans.append(Scan(_file_name(name), series.files, series.modality, series.problem))
    repeated, seen = Counter(scan.name for scan in scans), Counter[str]()
    for index, scan in enumerate(scans):  # series numbers repeat from one study to the next
        seen[scan.name] += 1
        if repeated[scan.name] > 1:
            scans[index] = replace(scan, name=f"{scan.name}_{seen[scan.name]}")
    return scans, skipped


def _files_under(folder: Path, ignore: Path | None) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        unwanted = ignore.resolve() if ignore else None
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name).resolve() != unwanted)
        yield from (path for name in sorted(names) if name[0] != "." and (path := Path(parent, name)).is_file())


def find_scans(source: Path, *, ignore: Path | None = None) -> tuple[list[Scan], list[str]]:
    """The scans in `source`, and a line on each DICOM series that is no scan.

    Volumes are those directly in the folder, named without nnU-Net's `_0000`. DICOM files may lie at any depth, but
    not under `ignore`.
    """
    if not source.exists():
        raise UserError(f"{source} does not exist. Check -i.")
    files = sorted(source.iterdir()) if source.is_dir() else [source]
    files = without_lits_partners(files, wanted="volume", beside="segmentation")
    scans = [
        Scan(name.removesuffix("_0000") or name, (path,))
        for path in files
        if (name := volume_name(path)) and not path.is_dir()
    ]
    others = [path for path in _files_under(source, ignore) if not path.name.lower().endswith((*ENDINGS, ".json"))]
    series, skipped = _dicom_scans(others, source) if others else ([], [])
    if not scans + series:
        raise UserError(
            " ".join([f"{source} holds no scan.", *skipped])
            + f" Give a {', '.join(ENDINGS)} file, a folder of them, or an unpacked folder of DICOM slices."
        )
    return scans + series, skipped
