"""Paired comparisons with a baseline, and the verdict that Wilcoxon's test and Holm's correction give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nnunet_ext.evaluation.labels import STRUCTURE_WORDS
from nnunet_ext.evaluation.metrics import CaseScores
from nnunet_ext.evaluation.summary import METRICS, case_values

ALPHA = 0.05
PRIMARY_METRIC = "dice"
RESAMPLES = 10_000
_RESAMPLES_AT_ONCE = 500
_EXACT_UP_TO = 50
_TIE_DECIMALS = 10

Outcome = Literal["better", "worse", "not distinguishable"]


@dataclass(frozen=True)
class PairedDifference:
    """Method minus baseline on `n` cases, of which it is `higher` or `lower` on some. Both tests are two-sided.

    `ranks_higher` is the direction of Wilcoxon's test, which one outlier can set apart from the mean's.
    """

    n: int
    mean: float
    interval: tuple[float, float] | None
    higher: int
    lower: int
    p_t: float | None
    p_wilcoxon: float
    ranks_higher: bool


@dataclass(frozen=True)
class Verdict:
    """One method against the baseline on one structure's Dice, corrected for `methods_tested`."""

    method: str
    baseline: str
    structure: str
    outcome: Outcome
    p_holm: float
    methods_tested: int
    difference: PairedDifference

    @property
    def sentence(self) -> str:
        word = "from" if self.outcome == "not distinguishable" else "than"
        cases = f"{self.difference.n} case{'s' * (self.difference.n != 1)}"
        return (
            f"{self.method} is {self.outcome} {word} {self.baseline} in {STRUCTURE_WORDS[self.structure]} Dice "
            f"on {cases}."
        )

    @property
    def evidence(self) -> str:
        difference = self.difference
        interval = " (95% interval {:+.1f} to {:+.1f})".format(*np.multiply(difference.interval or (0, 0), 100))
        text = (
            f"Mean difference {100 * difference.mean:+.1f} points{interval if difference.interval else ''}; higher on "
            f"{difference.higher}, lower on {difference.lower}; Wilcoxon p = {self.p_holm:.2g} after Holm's correction."
        )
        if self.outcome == "not distinguishable":
            if (needed := cases_needed(self.methods_tested)) > difference.n:
                return f"{text} It takes {needed} cases to be sure of showing even a difference that holds in each."
            if difference.interval and difference.interval[0] * difference.interval[1] > 0:
                return f"{text} The interval excludes 0, but it is uncorrected; the test decides."
        elif (difference.mean > 0) != difference.ranks_higher:
            return f"{text} The mean points the other way, because of a few cases."
        return text


def cases_needed(methods_tested: int) -> int:
    """The fewest cases on which a method that wins every time passes the test, whatever the other methods do."""
    return int(np.floor(np.log2(methods_tested / ALPHA))) + 2


def paired_difference(values: Sequence[float], baseline: Sequence[float]) -> PairedDifference:
    """Compare one or more paired values. The interval is a seeded percentile bootstrap of the mean."""
    from scipy import stats  # Slow to import, and not needed to evaluate one method.

    differences = np.round(np.subtract(values, baseline), _TIE_DECIMALS)
    count = len(differences)
    interval = None
    if count > 1:
        generator = np.random.default_rng(0)
        batches = range(RESAMPLES // _RESAMPLES_AT_ONCE)
        means = [generator.choice(differences, (_RESAMPLES_AT_ONCE, count)).mean(axis=1) for _ in batches]
        low, high = np.percentile(means, [100 * ALPHA / 2, 100 - 100 * ALPHA / 2])
        interval = float(low), float(high)

    unequal = differences[differences != 0]
    ranks = stats.rankdata(np.abs(unequal))
    if len(unequal) > _EXACT_UP_TO:
        p_wilcoxon = float(stats.wilcoxon(unequal, method="approx").pvalue)
    else:
        p_wilcoxon = _exact_wilcoxon(ranks, unequal > 0)
    return PairedDifference(
        n=count,
        mean=float(differences.mean()),
        interval=interval,
        higher=int((differences > 0).sum()),
        lower=int((differences < 0).sum()),
        p_t=float(stats.ttest_1samp(differences, 0).pvalue) if np.ptp(differences) else None,
        p_wilcoxon=p_wilcoxon,
        ranks_higher=bool(ranks @ np.sign(unequal) > 0),
    )


def _exact_wilcoxon(ranks: np.ndarray, positive: np.ndarray) -> float:
    """The chance of so extreme a rank sum over all assignments of signs. SciPy's exact method assumes no ties."""
    doubled = np.rint(2 * ranks).astype(int)
    chances = np.ones(1)
    for rank in doubled:
        chances = (np.pad(chances, (0, rank)) + np.pad(chances, (rank, 0))) / 2
    smaller = min(doubled[positive].sum(), doubled[~positive].sum())
    return min(1.0, 2 * float(chances[: smaller + 1].sum()))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, in the order given."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


Differences = dict[str, dict[str, dict[str, PairedDifference]]]


def compare_with_baseline(methods: Mapping[str, Mapping[str, CaseScores]]) -> tuple[Differences, list[Verdict]]:
    """Each later method against the first, as [structure][metric][method], where the reference has the structure."""
    baseline, *others = methods
    differences: Differences = {}
    verdicts = []
    for structure in next(iter(methods[baseline].values())).structures if others else ():
        for metric in METRICS:
            if base := case_values(methods[baseline], structure, metric, present=True):
                for name in others:
                    values = case_values(methods[name], structure, metric, present=True)
                    difference = paired_difference([values[case] for case in base], list(base.values()))
                    differences.setdefault(structure, {}).setdefault(metric, {})[name] = difference
        if structure in differences:
            primary = differences[structure][PRIMARY_METRIC]
            for name, p_holm in zip(others, holm([primary[name].p_wilcoxon for name in others]), strict=True):
                outcome: Outcome = "not distinguishable"
                if p_holm < ALPHA:
                    outcome = "better" if primary[name].ranks_higher else "worse"
                verdicts.append(Verdict(name, baseline, structure, outcome, p_holm, len(others), primary[name]))
    return differences, verdicts
