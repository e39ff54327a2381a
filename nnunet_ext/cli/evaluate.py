"""The `evaluate` and `compare` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nnunet_ext.errors import UserError

if TYPE_CHECKING:
    from nnunet_ext.evaluation.result import Result
    from nnunet_ext.workflows.compare import Options

Reference = Annotated[Path, typer.Argument(metavar="REFERENCE", help="The folder of reference label maps.")]
Output = Annotated[Path, typer.Option("-o", "--output", help="The folder for the report and the tables.")]
Images = Annotated[Path | None, typer.Option(help="The folder of scans, to add overlays to the report.")]
Title = Annotated[str | None, typer.Option(help="The report's heading.")]
CommonCases = Annotated[
    bool, typer.Option("--common-cases", help="Score only the cases that are predicted, by every method.")
]
AllowSeen = Annotated[
    bool, typer.Option("--allow-seen", help="Score 3D-IRCADb patients that a model was trained on, with a warning.")
]
LabelNames = Annotated[
    str | None, typer.Option(metavar="LABELS", help="As in liver=1,tumor=2. By default from the nearest dataset.json.")
]
Tolerance = Annotated[float, typer.Option(metavar="MM", help="The tolerance of NSD.")]
Connectivity = Annotated[int, typer.Option(help="6, 18 or 26 neighbours join a lesion. The LiTS challenge uses 6.")]
MinLesionVoxels = Annotated[int, typer.Option(help="Smaller reference lesions are left out of the lesion metrics.")]
Workers = Annotated[int | None, typer.Option(help="Cases scored at once. By default one per core, and at most 4.")]


def evaluate(
    reference: Reference,
    prediction: Annotated[
        Path, typer.Argument(metavar="PREDICTION", help="A folder of predictions, or a trained model's folder.")
    ],
    output: Output,
    images: Images = None,
    model: Annotated[
        Path | None, typer.Option(help="The model's folder or dataset.json, if none lies with the predictions.")
    ] = None,
    title: Title = None,
    common_cases: CommonCases = False,
    allow_seen: AllowSeen = False,
    reference_labels: LabelNames = None,
    prediction_labels: LabelNames = None,
    tolerance: Tolerance = 2.0,
    connectivity: Connectivity = 26,
    min_lesion_voxels: MinLesionVoxels = 3,
    workers: Workers = None,
) -> None:
    """Score predictions by overlap, surface distance and lesion."""
    from nnunet_ext.workflows import compare as workflow

    metrics, labels = (tolerance, connectivity, min_lesion_voxels), (reference_labels, prediction_labels)
    options = _options(metrics, labels, common_cases, allow_seen, workers)
    _show(workflow.evaluate(reference, prediction, output, images, model=model, title=title, options=options), output)


def compare(
    reference: Reference,
    methods: Annotated[
        list[str],
        typer.Argument(metavar="NAME=PREDICTION...", help="Prediction or model folders. The first is the baseline."),
    ],
    output: Output,
    images: Images = None,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=MODEL", help="The model's folder or dataset.json behind a method. Repeatable."),
    ] = None,
    cost: Annotated[bool, typer.Option(help="Measure each model's parameters, operations and inference time.")] = True,
    title: Title = None,
    common_cases: CommonCases = False,
    allow_seen: AllowSeen = False,
    reference_labels: LabelNames = None,
    prediction_labels: LabelNames = None,
    tolerance: Tolerance = 2.0,
    connectivity: Connectivity = 26,
    min_lesion_voxels: MinLesionVoxels = 3,
    workers: Workers = None,
) -> None:
    """Compare methods with a baseline, by paired tests on the same cases."""
    from nnunet_ext.workflows import compare as workflow

    folders, models = _named_paths(methods), _named_paths(model or [])
    if len(folders) < 2:
        raise UserError("compare needs a baseline and at least one more NAME=PREDICTION. For one, use evaluate.")
    metrics, labels = (tolerance, connectivity, min_lesion_voxels), (reference_labels, prediction_labels)
    options = _options(metrics, labels, common_cases, allow_seen, workers)
    result = workflow.compare(
        reference, folders, output, images, models=models, cost=cost, title=title, options=options
    )
    _show(result, output)


def _named_paths(arguments: list[str]) -> dict[str, Path]:
    paths = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not name.strip() or not path:
            raise UserError(f"{argument!r} is not NAME=FOLDER. Write it as in baseline=predictions/nnunet.")
        if name in paths:
            raise UserError(f"The name {name!r} is given twice. Give each method its own.")
        paths[name] = Path(path).expanduser()
    return paths


def _options(
    metrics: tuple[float, int, int],
    labels: tuple[str | None, str | None],
    common_cases: bool,
    allow_seen: bool,
    workers: int | None,
) -> Options:
    from nnunet_ext.evaluation.labels import Labels
    from nnunet_ext.evaluation.settings import MetricSettings
    from nnunet_ext.workflows.compare import Options

    tolerance, connectivity, min_lesion_voxels = metrics
    reference_labels, prediction_labels = (None if text is None else Labels.parse(text) for text in labels)
    return Options(
        metrics=MetricSettings(tolerance_mm=tolerance, connectivity=connectivity, min_lesion_voxels=min_lesion_voxels),
        reference_labels=reference_labels,
        prediction_labels=prediction_labels,
        common_cases=common_cases,
        allow_seen=allow_seen,
        workers=workers,
    )


def _show(result: Result, output: Path) -> None:
    from nnunet_ext.evaluation.report.terminal import terminal_text

    typer.echo(f"{terminal_text(result)}\n\nReport: {output / 'report.html'}")
