"""Keeping a model from being scored on patients it was trained on. LiTS cases 28-47 are the 3D-IRCADb patients."""

from collections.abc import Sequence

from dataset_conversion.facts import LITS_TO_IRCADB
from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.cases import identity, listed
from nnunet_ext.evaluation.sources import Method, TrainingData

_OVERLAP = "LiTS and MSD Liver cases 28-47 are the 20 patients of 3D-IRCADb"


def check_unseen(method: Method, cases: Sequence[str], allow_seen: bool) -> list[str]:
    """Refuse 3D-IRCADb patients that the model was trained on. Returns warnings for what cannot be ruled out."""
    if method.cross_validated:
        return []
    own = method.of_training_cases
    warnings = [f"{method.name}: fold_all validates on its own training cases, so its scores are too high."] * own
    return warnings + check_test_cases(method.name, method.training_data, cases, allow_seen=allow_seen, own_cases=own)


def check_test_cases(
    model: str, data: TrainingData | None, cases: Sequence[str], *, allow_seen: bool = False, own_cases: bool = False
) -> list[str]:
    """The same for a model that need not exist yet. With `own_cases`, they are known to be its training cases."""
    known = {name: found for name in cases if (found := identity(name))}
    ircadb = {name: number for name, (family, number) in known.items() if family == "ircadb"}
    lits = {name: LITS_TO_IRCADB.get(number) for name, (family, number) in known.items() if family == "lits"}
    warnings = []
    if data is None:
        if ircadb:
            warnings.append(
                f"{model}: what it was trained on is unknown. {_OVERLAP}, so a model trained on those has "
                f"seen {listed(ircadb)}."
            )
        return warnings

    seen = [name for name, patient in (ircadb | lits).items() if patient in data.ircadb_patients]
    if data.source == "lits" and not any(name in ircadb for name in seen):
        if seen and not own_cases:
            warnings.append(
                f"{model}: the training dataset includes scored cases, among them {listed(seen)}. The scores "
                "hold only if the folds that predicted them had held them out."
            )
    elif seen and allow_seen:
        warnings.append(f"{model} was trained on {listed(seen)}. These are not scores on unseen patients.")
    elif seen:
        remedy = (
            "Convert with `nnunet-ext convert lits --hold-out-ircadb` and train again"
            if data.source == "lits"
            else "Give the model's folder, to score each fold on the cases that it held out"
        )
        raise UserError(
            f"{model} cannot be scored on {listed(seen)} as unseen: its dataset.json lists these patients among "
            f"the training cases ({_OVERLAP}). {remedy}; or add --allow-seen to score them with a warning."
        )
    return warnings
