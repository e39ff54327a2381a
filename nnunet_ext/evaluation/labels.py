"""Which label values make up the liver and the tumour."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnunet_ext.errors import UserError

LIVER, TUMOR = "liver", "tumor"
STRUCTURE_WORDS = {LIVER: "liver", TUMOR: "tumour"}
_NAMES = {
    LIVER: re.compile(r"(whole)?liver(parenchyma|(and|with)tumou?rs?)?"),
    TUMOR: re.compile(r"(liver|hepatic)?(tumou?rs?|cancer|lesions?|mass|hcc|metastas[ie]s)"),
    "ignore": re.compile("ignore"),
}


@dataclass(frozen=True)
class Labels:
    """The values of each structure that a label map has, every value that it may hold, and nnU-Net's ignore label."""

    structures: Mapping[str, frozenset[int]]
    known: frozenset[int]
    ignored: frozenset[int] = frozenset()

    @classmethod
    def named(cls, labels: Mapping[str, int | list[int]], origin: str = "The labels") -> Labels:
        """From names and values as in a `dataset.json`, regions included. The liver includes its tumours."""
        found: dict[str, frozenset[int]] = {}
        known = {0}
        for name, value in labels.items():
            values = frozenset(value if isinstance(value, list | tuple) else [value])
            known |= values
            for structure, pattern in _NAMES.items():
                if pattern.fullmatch(re.sub("[^a-z]", "", name.lower())):
                    found[structure] = found.get(structure, frozenset()) | values
        if not 0 <= min(known) <= max(known) <= 255:
            raise UserError(f"{origin}: the values {sorted(known)} do not all lie between 0 and 255. Renumber them.")
        if LIVER in found:
            found[LIVER] |= found.get(TUMOR, frozenset())
        structures = {structure: found[structure] for structure in STRUCTURE_WORDS if structure in found}
        if not structures:
            raise UserError(
                f"{origin}: none of {', '.join(labels)} names the liver or a liver tumour. Give their values with "
                "--reference-labels or --prediction-labels, as in liver=1,tumor=2."
            )
        return cls(structures, frozenset(known), found.get("ignore", frozenset()))

    @classmethod
    def parse(cls, text: str) -> Labels:
        """From text such as `liver=1,tumor=2` or `liver=5,other=1+2+3+4`."""
        labels: dict[str, int | list[int]] = {}
        for entry in text.split(","):
            match = re.fullmatch(r"\s*([^=]+)=\s*(\d{1,9}(?:\+\d{1,9})*)\s*", entry)
            if not match:
                raise UserError(f"Cannot read the labels {text!r}. Write them as in liver=1,tumor=2 or liver=1+2.")
            labels[match[1].strip()] = [int(value) for value in match[2].split("+")]
        return cls.named(labels, f"The labels {text!r}")

    def __str__(self) -> str:
        return ", ".join(
            f"{STRUCTURE_WORDS[structure]} = {' or '.join(map(str, sorted(values)))}"
            for structure, values in self.structures.items()
        )

    def check(self, array: np.ndarray, side: str) -> None:
        """Refuse a uint8 array with a value that has no name. `side` is "reference" or "prediction"."""
        suspects = set(range(int(array.max()) + 1)) - self.known
        if not suspects:
            return
        present = np.flatnonzero(sum(np.bincount(plane.ravel(), minlength=256) for plane in array))
        if unknown := sorted(suspects.intersection(present.tolist())):
            shown = ", ".join(map(str, unknown[:5])) + (", ..." if len(unknown) > 5 else "")
            raise UserError(
                f"The {side} is not a label map with {self}: it holds {shown}. If it is a segmentation, name all its "
                f"values with --{side}-labels, as in liver=255 or liver=1,tumor=2,other=3+4."
            )


def is_one_of(labels: np.ndarray, values: Iterable[int]) -> np.ndarray:
    """`np.isin` for a uint8 array, as one lookup."""
    return np.isin(np.arange(256), list(values))[labels]


def healthy_liver(structures: Mapping[str, frozenset[int]]) -> frozenset[int]:
    """The values of the liver without its tumours."""
    return structures.get(LIVER, frozenset()) - structures.get(TUMOR, frozenset())


def structures_in(dataset: Mapping[str, Any]) -> dict[str, frozenset[int]]:
    """The values of the liver and of the tumour in an nnU-Net `dataset.json`. One of other organs has neither."""
    try:
        return dict(Labels.named(dataset["labels"]).structures)
    except UserError:
        return {}


LITS_LABELS = Labels.named({LIVER: 1, TUMOR: 2})
