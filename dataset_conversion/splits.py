"""RMCNet's division of LiTS into 80 training, 20 validation and 31 test cases. The paper does not list them."""

import random
from dataclasses import dataclass

from dataset_conversion.facts import LITS_TO_IRCADB, LITS_TRAINING_CASES

VALIDATION_CASES = 20
TEST_CASES = 31


@dataclass(frozen=True)
class Split:
    """LiTS case numbers. All others are for training."""

    validation: frozenset[int]
    test: frozenset[int]


def rmcnet_split(seed: int) -> Split:
    """A draw from all 131 cases, whichever are at hand. The 3D-IRCADb patients are always among the test cases."""
    generator = random.Random(seed)  # Of its methods, only random() is promised to be the same in every Python.
    others = sorted(
        (case for case in LITS_TRAINING_CASES if case not in LITS_TO_IRCADB), key=lambda _: generator.random()
    )
    drawn_for_test = others[VALIDATION_CASES:][: TEST_CASES - len(LITS_TO_IRCADB)]
    return Split(frozenset(others[:VALIDATION_CASES]), frozenset([*LITS_TO_IRCADB, *drawn_for_test]))
