"""The report's charts as positions, which the page draws as SVG. Their text so stays text, and each mark has a name."""

import math
from dataclasses import dataclass, field

from nnunet_ext.evaluation.detection import IOU_THRESHOLDS
from nnunet_ext.evaluation.labels import STRUCTURE_WORDS, TUMOR
from nnunet_ext.evaluation.result import Result
from nnunet_ext.evaluation.summary import METRICS


@dataclass(frozen=True)
class Axis:
    """Round ticks that enclose some values. Positions are shares of the axis, from 0 to 1."""

    title: str
    ticks: tuple[tuple[float, str], ...]
    low: float = 0.0
    high: float = 1.0

    @classmethod
    def around(cls, title: str, values: list[float]) -> Axis:
        span = max(values) - min(values) or 1.0
        power = 10.0 ** math.floor(math.log10(span / 5))
        step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 5.001)
        last = math.ceil(max(values) / step) if any(values) else 1
        first = min(math.floor(min(values) / step), last - 1)
        ticks = tuple(((index - first) / (last - first), f"{index * step:g}") for index in range(first, last + 1))
        return cls(title, ticks, first * step, last * step)

    def at(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Mark:
    """A dot, or the top of a bar. `method` chooses its colour, and `label` is shown on hovering."""

    x: float
    y: float
    method: int
    label: str


@dataclass(frozen=True)
class Chart:
    """`lines` hold their method's number and their points. `diagonal` draws the line of equality."""

    title: str
    x: Axis
    y: Axis
    dots: list[Mark] = field(default_factory=list)
    bars: list[Mark] = field(default_factory=list)
    bar_width: float = 0.0
    lines: list[tuple[int, list[tuple[float, float]]]] = field(default_factory=list)
    diagonal: bool = False


def case_charts(result: Result) -> list[Chart]:
    """Dice and HD95 of each case: against the baseline's, or in rank order if there is one method."""
    charts = []
    for structure in result.structures:
        for metric in (METRICS["dice"], METRICS["hd95"]):
            title = f"{STRUCTURE_WORDS[structure].capitalize()} {metric.heading}"
            series = [
                {case: value * metric.scale for case, value in result.values(name, structure, metric.key).items()}
                for name in result.methods
            ]
            every = [value for values in series for value in values.values()]
            y = Axis.around("Compared method" if result.paired else metric.heading, every)
            if result.paired:
                x = Axis(f"Baseline: {result.baseline}", y.ticks)
                across = {case: y.at(value) for case, value in series[0].items()}
            else:
                x = Axis("Cases, from worst to best", ())
                ranked = sorted(series[0], key=series[0].__getitem__, reverse=metric.better < 0)
                across = {case: (rank + 0.5) / len(ranked) for rank, case in enumerate(ranked)}
            dots = [
                Mark(across[case], y.at(value), index, f"{case}, {name}: {value:.2f}")
                for index, name in enumerate(result.methods)
                for case, value in series[index].items()
                if index or not result.paired
            ]
            charts.append(Chart(title, x, y, dots=dots, diagonal=result.paired))
    return charts


def detection_charts(result: Result) -> list[Chart]:
    """Recall in each size class, at each threshold."""
    if TUMOR not in result.structures:
        return []
    sizes = result.methods[result.baseline].summary.by_size
    centres = {size: (index + 0.5) / len(sizes) for index, size in enumerate(sizes)}
    x = Axis("Size (lesions)", tuple((centres[size], f"{size} ({sizes[size].dice.n})") for size in sizes))
    width = 0.7 / len(sizes) / max(len(result.methods), 2)
    charts = []
    for key, threshold in IOU_THRESHOLDS.items():
        bars = [
            Mark(
                centres[size] + (index - (len(result.methods) - 1) / 2) * width, recall, index, f"{name}: {recall:.0%}"
            )
            for index, (name, method) in enumerate(result.methods.items())
            for size, summary in method.summary.by_size.items()
            if (recall := summary.recall[key]) is not None
        ]
        y = Axis.around("Recall (%)", [0, 100])
        charts.append(Chart(f"Lesions detected at IoU > {threshold:g}", x, y, bars=bars, bar_width=width))
    return charts


def training_charts(result: Result) -> list[Chart]:
    """Each fold's training loss against time."""
    folds = [(index, fold) for index, method in enumerate(result.methods.values()) for fold in method.training]
    folds = [(index, fold) for index, fold in folds if fold.curve]
    points = [point for _, fold in folds for point in fold.curve]
    if not points:
        return []
    longest = max(seconds for seconds, _ in points)
    unit, length = ("Hours", 3600) if longest > 7200 else ("Minutes", 60) if longest > 120 else ("Seconds", 1)
    x = Axis.around(f"{unit} of training", [0, longest / length])
    y = Axis.around("Loss", [loss for _, loss in points])
    lines = [(index, [(x.at(time / length), y.at(loss)) for time, loss in fold.curve]) for index, fold in folds]
    names = list(result.methods)
    ends = [
        Mark(*line[-1], index, f"{names[index]}, {fold.fold}: {fold.curve[-1][1]:.3f}")
        for (index, line), (_, fold) in zip(lines, folds, strict=True)
    ]
    return [Chart("Training loss", x, y, lines=lines, dots=ends)]
