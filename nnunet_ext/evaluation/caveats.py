"""What a reader must know to trust the figures."""

from collections.abc import Sequence

from nnunet_ext.evaluation.labels import STRUCTURE_WORDS, Labels
from nnunet_ext.evaluation.result import MethodResult
from nnunet_ext.evaluation.sources import ASSUMED_LABELS, Method, Reference


def doubts_about(method: Method, result: MethodResult) -> list[str]:
    """Warnings that show only once a method is scored."""
    doubts = []
    if method.cross_validated and any(fold.checkpoint_chosen_on_validation for fold in result.training):
        doubts.append(f"{method.name}: these cases also chose its checkpoint, so its scores are optimistic.")
    for fold in method.folds if method.cross_validated else ():
        if (fold / "checkpoint_final.pth").exists() and not (fold / "validation" / "summary.json").exists():
            doubts.append(f"{method.name}: {fold.name} has not finished validating, so cases may be missing.")
    for structure, summary in result.summary.structures.items():
        if summary.cases_missed == summary.cases_present > 0 and not summary.cases_false_positive:
            assumed = method.labels_origin == ASSUMED_LABELS
            remedy = " If it is not meant to, name its labels with --prediction-labels or --model."
            doubts.append(f"{method.name} predicts no {STRUCTURE_WORDS[structure]} at all.{remedy * assumed}")
    return doubts


def assumptions_made(reference: Reference, methods: Sequence[Method], scored: Labels) -> list[str]:
    """Where each side's labels came from, and what is known about each method's training."""
    assumptions = [f"The reference's labels are {reference.labels}: {reference.labels_origin}."]
    alike: dict[str, list[str]] = {}
    for method in methods:
        alike.setdefault(f"{method.labels}: {method.labels_origin}", []).append(method.name)
    assumptions += [f"The labels of {', '.join(names)} are {labels}." for labels, names in alike.items()]
    for structure, word in STRUCTURE_WORDS.items():
        if structure not in scored.structures:
            assumptions.append(f"The {word} is not scored, since not all of them have a label for it.")
    for method in methods:
        if method.cross_validated:
            folds = ", ".join(dict.fromkeys(path.parent.resolve().parent.name for path in method.files.values()))
            assumptions.append(f"{method.name} is scored on the cases held out in cross-validation ({folds}).")
    if unknown := [
        method.name
        for method in methods
        if not (method.cross_validated or method.of_training_cases or method.training_data)
    ]:
        assumptions.append(
            f"Nothing records what {', '.join(unknown)} {'were' if len(unknown) > 1 else 'was'} trained on, so these "
            "cases could not be confirmed as unseen."
        )
    return assumptions
