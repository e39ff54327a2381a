"""Choosing the cases to score: the same for every method, and none left out silently."""

from collections.abc import Sequence
from pathlib import Path

from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.cases import Case, image_files, in_order, listed, matched
from nnunet_ext.evaluation.sources import Method, Reference


def select_cases(
    reference: Reference, methods: Sequence[Method], images: Path | None, common_cases: bool
) -> tuple[list[Case], list[str]]:
    """The cases, and a warning for whatever is left out."""
    found = [matched(reference.files, method.files) for method in methods]
    warnings = []
    for method, files in zip(methods, found, strict=True):
        if not files:
            raise UserError(
                f"No file in {method.folder} ({listed(method.files)}) has a reference in {reference.folder} "
                f"({listed(reference.files)}). Check the folders, or give the files matching names."
            )
        used = set(files.values())
        if unused := [name for name, path in method.files.items() if path not in used]:
            warnings.append(f"{method.name}: not scored, for lack of a reference: {listed(unused)}.")

    # A fold validates a subset by nature, but never another one than the methods it is compared with.
    subset = any(method.cross_validated or method.of_training_cases for method in methods)
    expected = set().union(*found) if subset else set(reference.files)
    common = expected.intersection(*found)
    lacking: dict[frozenset[str], list[str]] = {}
    for method, files in zip(methods, found, strict=True):
        if missing := frozenset(expected - files.keys()):
            lacking.setdefault(missing, []).append(method.name)
    gaps = " ".join(
        f"{' and '.join(names)} {'have' if len(names) > 1 else 'has'} no prediction for {listed(missing)}."
        for missing, names in lacking.items()
    )
    if not common:
        raise UserError(f"The methods have no case in common. {gaps} Predict the same cases with each.")
    if gaps and not common_cases:
        raise UserError(
            f"{gaps} Predict them, or add --common-cases to score only the {len(common)} that are complete."
        )
    if gaps:
        warnings.append(f"Only {len(common)} of {len(expected)} cases are scored. {gaps}")

    scans = matched(common, image_files(images)) if images else {}
    if images and not scans:
        raise UserError(f"--images: {images} holds no scan of {listed(common)}. Give the folder with their scans.")
    cases = [
        Case(name, reference.files[name], tuple(files[name] for files in found), scans.get(name))
        for name in in_order(common)
    ]
    return cases, warnings
