"""A dataset's statistics as files: the numbers, and one figure of lesions per case, their volumes and the spacing."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nnunet_ext.files import atomic_path
from nnunet_ext.workflows.stats import DatasetStats

_COLOR = "#3b6ea5"


def save_stats(stats: DatasetStats, output: Path) -> None:
    """Write `stats.json`, with every case and lesion, and the plot `stats.png`."""
    output.mkdir(parents=True, exist_ok=True)
    with atomic_path(output / "stats.json") as path:
        path.write_text(json.dumps(asdict(stats), indent=2) + "\n")
    with atomic_path(output / "stats.png") as path:
        _figure(stats).savefig(path, dpi=130)


def _figure(stats: DatasetStats) -> Figure:
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    lesions = f"{stats.lesions} lesions" if stats.has_tumor_label else "no tumour label"
    figure.suptitle(f"{stats.dataset}: {len(stats.cases)} cases, {lesions}", parse_math=False)
    counts, volumes, spacing = figure.subplots(1, 3)

    groups = stats.cases_by_lesion_count
    counts.bar_label(counts.bar(range(len(groups)), list(groups.values()), tick_label=list(groups), color=_COLOR))
    counts.set(xlabel="Lesions in a case", ylabel="Cases")
    _plot_volumes(volumes, stats)
    spacing.scatter(*np.array([case.spacing_mm[::2] for case in stats.cases]).T, color=_COLOR, alpha=0.6)
    spacing.set(xlabel="In-plane spacing (mm)", ylabel="Slice spacing (mm)")

    for axes in (counts, volumes):
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _plot_volumes(axes: Axes, stats: DatasetStats) -> None:
    axes.set(xlabel="Lesion volume (mm³)", ylabel="Lesions")
    if not (spread := stats.lesion_volume_mm3):
        axes.text(0.5, 0.5, "No lesions", ha="center", transform=axes.transAxes)
        return
    edges = np.geomspace(spread.minimum / 1.5, spread.maximum * 1.5, 25)
    axes.hist([volume for case in stats.cases for volume in case.lesion_volumes_mm3], edges.tolist(), color=_COLOR)
    label = "Tertiles: {:,.0f} and {:,.0f} mm³".format(*spread.tertiles)
    axes.vlines(spread.tertiles, 0, 0.88, transform=axes.get_xaxis_transform(), colors="black", ls="--", label=label)
    axes.set_xscale("log")
    axes.margins(y=0.2)
    axes.legend(frameon=False, loc="upper right")
