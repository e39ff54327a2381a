"""The result as tables, in the layouts of the two papers and in full."""

from collections.abc import Iterable, Sequence

from nnunet_ext.evaluation.detection import IOU_THRESHOLDS
from nnunet_ext.evaluation.labels import LIVER, STRUCTURE_WORDS, TUMOR
from nnunet_ext.evaluation.lesions import MEDIUM_UP_TO_MM3, SMALL_BELOW_MM3
from nnunet_ext.evaluation.report.formats import UNDEFINED, Table
from nnunet_ext.evaluation.result import Result
from nnunet_ext.evaluation.statistics import RESAMPLES
from nnunet_ext.evaluation.summary import METRICS, Spread

# The columns of the dual-attention paper's Table 3 and of RMCNet's Table 2, under the papers' own names.
_LAYOUTS = {
    "daunet": {"dice": "DSC", "voe": "VOE", "hd95": "HD95", "rmsd": "RMSD"},
    "rmcnet": {"dice": "DSC", "jaccard": "JCC", "hd": "HD", "assd": "ASD"},
}
HEADLINE_TABLES = {LIVER: f"{LIVER}_daunet", TUMOR: f"{TUMOR}_rmcnet"}


def build_tables(result: Result) -> dict[str, Table]:
    """Every table that has something to show, by the name of its files."""
    tables: dict[str, Table] = {}
    for structure in result.structures:
        tables |= {f"{structure}_{paper}": _paper_layout(result, structure, paper) for paper in _LAYOUTS}
        tables[f"{structure}_all"] = _all_metrics(result, structure)
        if result.paired:
            tables[f"{structure}_t_tests"] = _t_tests(result, structure)
    if TUMOR in result.structures:
        tables["tumor_by_size"] = _by_size(result)
    if TUMOR in result.methods[result.baseline].summary.structures and (result.paired or TUMOR in result.structures):
        tables["detection"] = _detection(result)
    tables["dice_conventions"] = _dice_conventions(result)
    if any(method.cost or method.training for method in result.methods.values()):
        tables["cost"] = _cost(result)
    return tables


def _number(value: float | None, scale: float = 1, form: str = ".2f") -> str:
    return UNDEFINED if value is None else format(value * scale, form)


def _spread(spread: Spread, scale: float) -> str:
    return _number(spread.mean, scale) + ("" if spread.sd is None else f" ± {_number(spread.sd, scale)}")


def _p(value: float | None) -> str:
    return _number(value, form=".3f" if (value or 0) >= 0.001 else ".1e")


def _best(columns: Iterable[tuple[Sequence[Spread], int]]) -> frozenset[tuple[int, int]]:
    """Where each column after the first has its best mean, given its direction; nowhere if all are equal."""
    cells: set[tuple[int, int]] = set()
    for column, (spreads, better) in enumerate(columns, start=1):
        means = [better * (spread.mean or 0) for spread in spreads]
        cells |= {(row, column) for row, mean in enumerate(means) if mean == max(means) != min(means)}
    return frozenset(cells)


def _population(result: Result, structure: str) -> str:
    """Which cases a structure's figures cover, and how many of them count at the worst distance."""
    count, word = result.spread(result.baseline, structure, "dice").n, STRUCTURE_WORDS[structure]
    text = f"Mean ± SD over {count} case{'s' * (count != 1)}"
    if count < len(result.cases):
        text += f" with {word} in the reference{'' if result.paired else ' or the prediction'}"
    empty = []
    for name, method in result.methods.items():
        summary = method.summary.structures[structure]
        if cases := summary.cases_missed + (0 if result.paired else summary.cases_false_positive):
            empty.append(f"{cases} of {name}" if result.paired else str(cases))
    return f"{text}." + (f" Cases with one mask empty count at the image's diagonal: {', '.join(empty)}." * bool(empty))


def _paper_layout(result: Result, structure: str, paper: str) -> Table:
    columns = {
        METRICS[key]: [result.spread(name, structure, key) for name in result.methods] for key in _LAYOUTS[paper]
    }
    return Table(
        f"{STRUCTURE_WORDS[structure].capitalize()} segmentation",
        _population(result, structure),
        ["Method", *(f"{_LAYOUTS[paper][metric.key]} ({metric.unit})" for metric in columns)],
        [
            [name, *(_spread(spreads[row], metric.scale) for metric, spreads in columns.items())]
            for row, name in enumerate(result.methods)
        ],
        best=_best((spreads, metric.better) for metric, spreads in columns.items()),
    )


def _all_metrics(result: Result, structure: str) -> Table:
    header = ["Metric", "Method", "Cases", "Mean ± SD", "Median"]
    caption = f"{_population(result, structure)} NSD's tolerance is {result.settings.tolerance_mm:g} mm."
    if result.paired:
        header += ["Difference", "95% interval", "p (t)", "p (Wilcoxon)"]
        caption += (
            f" Differences are paired, against {result.baseline}, with intervals from {RESAMPLES:,} bootstrap "
            "resamples. These p-values are uncorrected and descriptive."
        )
    rows = []
    for key, metric in METRICS.items():
        for name in result.methods:
            spread = result.spread(name, structure, key)
            row = [metric.heading, name, str(spread.n), _spread(spread, metric.scale)]
            row.append(_number(spread.median, metric.scale))
            if paired := result.differences.get(structure, {}).get(key, {}).get(name):
                ends = ", ".join(_number(end, metric.scale, "+.2f") for end in paired.interval or ())
                row += [_number(paired.mean, metric.scale, "+.2f"), f"[{ends}]" if ends else UNDEFINED]
                row += [_p(paired.p_t), _p(paired.p_wilcoxon)]
            rows.append(row + [""] * (len(header) - len(row)))
    return Table(f"{STRUCTURE_WORDS[structure].capitalize()}: every metric", caption, header, rows, text_columns=2)


def _t_tests(result: Result, structure: str) -> Table:
    """RMCNet's Table 3."""
    differences, layout = result.differences[structure], _LAYOUTS["rmcnet"]
    return Table(
        f"{STRUCTURE_WORDS[structure].capitalize()}: paired t-tests",
        "Two-sided p-values, uncorrected. The verdict rests on Wilcoxon's test of Dice instead.",
        ["Methods", *layout.values()],
        [
            [f"{name} and {result.baseline}", *(_p(differences[key][name].p_t) for key in layout)]
            for name in differences["dice"]
        ],
    )


def _by_size(result: Result) -> Table:
    """RMCNet's Table 5."""
    sizes = result.methods[result.baseline].summary.by_size
    columns = {
        f"{size.capitalize()} {title} (%)": [getattr(m.summary.by_size[size], key) for m in result.methods.values()]
        for size in sizes
        for key, title in (("dice", "DSC"), ("jaccard", "JCC"))
    }
    small, medium, large = (size.dice.n for size in sizes.values())
    return Table(
        "Tumours by size",
        f"Mean ± SD over reference lesions: {small} small (under {SMALL_BELOW_MM3:.0f} mm³), {medium} medium (up to "
        f"{MEDIUM_UP_TO_MM3:.0f} mm³) and {large} large. A missed lesion scores 0.",
        ["Method", *columns],
        [
            [name, *(_spread(spreads[row], 100) for spreads in columns.values())]
            for row, name in enumerate(result.methods)
        ],
        best=_best((spreads, 1) for spreads in columns.values()),
    )


def _detection(result: Result) -> Table:
    rows = []
    for key, threshold in IOU_THRESHOLDS.items():
        for name, method in result.methods.items():
            found = method.summary.detection[key]
            rates = [_number(rate, 100, ".1f") for rate in (found.recall, found.precision, found.f1)]
            counts = f"{found.counts.detected} of {found.counts.references}"
            rows.append([f"IoU > {threshold:g}", name, counts, *rates, _number(found.false_positives_per_case)])
    return Table(
        "Lesion detection",
        f"{result.settings.connectivity}-connected lesions of all cases, tumour-free ones included. Reference lesions "
        f"under {result.settings.min_lesion_voxels} voxels are left out.",
        ["Threshold", "Method", "Detected", "Recall (%)", "Precision (%)", "F1 (%)", "False per case"],
        rows,
        text_columns=2,
    )


def _dice_conventions(result: Result) -> Table:
    rows = []
    for structure in result.methods[result.baseline].summary.structures:
        for name, method in result.methods.items():
            summary = method.summary.structures[structure]
            means = summary.metrics_where_present["dice"].mean, summary.metrics["dice"].mean
            absent = summary.cases_false_positive + summary.cases_both_empty
            rows.append(
                [STRUCTURE_WORDS[structure].capitalize(), name]
                + [_number(dice, 100) for dice in (*means, summary.dice_lits, summary.dice_global)]
                + [f"{summary.cases_missed} of {summary.cases_present}"]
                + [f"{summary.cases_false_positive} of {absent}", _number(summary.false_positive_ml)]
                + [_number(method.summary.tumor_burden_rmse if structure == TUMOR else None, form=".4f")]
            )
    return Table(
        "Dice (%) by convention, and empty masks",
        "Where present: cases whose reference has the structure. nnU-Net: also those where only the prediction has it, "
        "at 0. LiTS: also those where neither has it, at 100. Global: all cases' voxels pooled. False positives are "
        "among the cases whose reference lacks the structure. Burden is tumour over liver volume.",
        [
            *("Structure", "Method", "Where present", "nnU-Net's rule", "LiTS's rule", "Global"),
            *("Cases missed", "False-positive cases", "Their total (mL)", "Burden RMSE"),
        ],
        rows,
        text_columns=2,
    )


def _cost(result: Result) -> Table:
    """RMCNet's Table 1."""
    rows = []
    for name, method in result.methods.items():
        seconds = Spread.of(fold.training_seconds for fold in method.training if fold.training_seconds).mean
        steps = Spread.of(fold.steps for fold in method.training if fold.steps).mean
        row = [name, _number(seconds, form=".1f"), _number(steps, form=".0f")]
        if cost := method.cost:
            row += [_number(cost.parameters, 1e-6, ".3f"), _number(cost.operations, 1e-9, ".3f")]
            row += [_number(cost.inference_seconds, form=".3f"), "×".join(map(str, cost.patch_size)), cost.device]
        rows.append(row)
    header = ["Method", "Training time (s)", "Steps", "Params (M)", "MACs (G)", "Inference time (s)", "Patch", "Device"]
    width = max(map(len, rows))
    caption = "Training is the mean over folds, on whatever hardware each was trained on."
    if any(method.cost for method in result.methods.values()):
        caption += " Multiply-accumulates (MACs) and inference time are for one patch, on the device named."
    return Table("Cost", caption, header[:width], [row + [UNDEFINED] * (width - len(row)) for row in rows])
