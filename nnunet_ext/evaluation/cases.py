"""Finding the files of a case, under nnU-Net's names and under LiTS's own."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from nnunet_ext.errors import UserError
from nnunet_ext.imaging.io import ENDINGS, volume_name, without_lits_partners

_FAMILIES = {
    "lits": re.compile(r"(?:segmentation|volume|lits|liver)[-_](\d+)", re.IGNORECASE),
    "lits_test": re.compile(r"(?:test-segmentation|test-volume|lits_test)[-_](\d+)", re.IGNORECASE),
    "ircadb": re.compile(r"(?:ircadb[-_]?|3dircadb1[._-])(\d+)", re.IGNORECASE),
}
_MOST_NAMES = 8


@dataclass(frozen=True)
class Case:
    """`name` is the reference file's name without its ending. `predictions` has one file for each method."""

    name: str
    reference: Path
    predictions: tuple[Path, ...]
    image: Path | None = None


def identity(name: str) -> tuple[str, int] | None:
    """The public dataset and number that a name stands for: `segmentation-7` and `lits_007` are both ("lits", 7)."""
    for family, pattern in _FAMILIES.items():
        if match := pattern.fullmatch(name):
            return family, int(match[1])
    return None


def label_files(folder: Path) -> dict[str, Path]:
    """The label maps in a folder, by name. Where LiTS's scans and masks lie side by side, only the masks."""
    return _volumes(folder, wanted="segmentation", beside="volume")


def image_files(folder: Path) -> dict[str, Path]:
    """The scans in a folder, by name. Where LiTS's scans and masks lie side by side, only the scans."""
    return _volumes(folder, wanted="volume", beside="segmentation")


def matched(names: Iterable[str], files: Mapping[str, Path]) -> dict[str, Path]:
    """The file for each name that has one: of that very name, or else of another name for the same case."""
    names = list(names)
    found = {name: files[name] for name in names if name in files}
    aliases = defaultdict(list)
    for name in sorted(files.keys() - found.keys()):
        aliases[identity(name.removesuffix("_0000")) or identity(name) or name.removesuffix("_0000")].append(
            files[name]
        )
    taken: dict[Path, str] = {}
    for name in names:
        candidates = [] if name in found else aliases[identity(name) or name]
        if len(candidates) > 1:
            raise UserError(f"{' and '.join(map(str, candidates))} could each be the case {name}. Keep only one.")
        for path in candidates:
            if taken.setdefault(path, name) != name:
                raise UserError(f"{path} could be the case {taken[path]} or {name}. Give it the name of one of them.")
            found[name] = path
    return found


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted with 9 before 10."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))


def listed(names: Iterable[str]) -> str:
    """Names for a message: the first few, and how many more."""
    names = in_order(names)
    rest = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + rest


def _volumes(folder: Path, wanted: str, beside: str) -> dict[str, Path]:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give the folder that holds the {', '.join(ENDINGS)} files.")
    files: dict[str, Path] = {}
    for path in without_lits_partners(sorted(folder.iterdir()), wanted=wanted, beside=beside):
        if (name := volume_name(path)) and not path.is_dir() and files.setdefault(name, path) != path:
            raise UserError(f"{files[name]} and {path} are both the case {name}. Keep only one.")
    if not files:
        inner = {path.parent.name for path in folder.glob("*/*") if volume_name(path)}
        remedy = f"Give one of its subfolders: {listed(inner)}." if inner else "Check the path."
        raise UserError(f"{folder} holds no {', '.join(ENDINGS)} file. {remedy}")
    return files
