"""What an evaluation or a comparison finds."""

from dataclasses import dataclass

from nnunet_ext.evaluation.history import FoldHistory
from nnunet_ext.evaluation.metrics import CaseScores
from nnunet_ext.evaluation.settings import MetricSettings
from nnunet_ext.evaluation.statistics import Differences, Verdict
from nnunet_ext.evaluation.summary import Spread, Summary, case_values


@dataclass(frozen=True)
class Cost:
    """A network's size, with its multiply-accumulates and seconds for one patch."""

    parameters: int
    operations: int
    inference_seconds: float
    patch_size: tuple[int, ...]
    device: str


@dataclass(frozen=True)
class MethodResult:
    """`training` and `cost` are known only for a model folder."""

    cases: dict[str, CaseScores]
    summary: Summary
    training: tuple[FoldHistory, ...] = ()
    cost: Cost | None = None


@dataclass(frozen=True)
class Result:
    """One or more methods on the same cases; the first is the baseline.

    `warnings` qualify the figures, and `assumptions` say what was taken for granted.
    """

    methods: dict[str, MethodResult]
    differences: Differences
    verdicts: list[Verdict]
    settings: MetricSettings
    warnings: list[str]
    assumptions: list[str]

    @property
    def baseline(self) -> str:
        return next(iter(self.methods))

    @property
    def cases(self) -> list[str]:
        return list(self.methods[self.baseline].cases)

    @property
    def paired(self) -> bool:
        """Whether methods are compared. Figures are then shown for the cases whose reference has the structure."""
        return len(self.methods) > 1

    @property
    def structures(self) -> list[str]:
        """The structures that have a figure to show."""
        scored = self.methods[self.baseline].summary.structures
        return [structure for structure in scored if self.spread(self.baseline, structure, "dice").n]

    def spread(self, method: str, structure: str, metric: str) -> Spread:
        """The figure that tables show."""
        summary = self.methods[method].summary.structures[structure]
        return (summary.metrics_where_present if self.paired else summary.metrics)[metric]

    def values(self, method: str, structure: str, metric: str) -> dict[str, float]:
        """The values behind that figure, by case."""
        return case_values(self.methods[method].cases, structure, metric, present=self.paired)
