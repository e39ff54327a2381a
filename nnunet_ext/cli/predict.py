"""The `predict` command."""

import gc
from pathlib import Path
from typing import Annotated

import typer

from nnunet_ext.errors import UserError


def predict(
    source: Annotated[
        Path, typer.Option("--input", "-i", help="A NIfTI, NRRD or MHA file, a folder of them, or DICOM folders.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for masks and reports.")],
    model: Annotated[Path, typer.Option("--model", "-m", help="The model's folder, which holds fold_0.")],
    fold: Annotated[
        list[str] | None, typer.Option("--folds", "-f", help="As in -f 0 1 2. Default: every trained fold.")
    ] = None,
    more_folds: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Do all of nnUNetv2_predict's work.")] = False,
    mirror: Annotated[bool, typer.Option(help="Average over the mirrorings that the model trained with.")] = True,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Also write .npz and .pkl files for nnUNetv2_ensemble.")
    ] = False,
    checkpoint: Annotated[str, typer.Option(help="The file in each fold's folder.")] = "checkpoint_final.pth",
    device: Annotated[str | None, typer.Option(help="cpu or cuda. Default: a GPU if there is one.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace masks that are already there.")] = False,
    assume_ct: Annotated[bool, typer.Option("--assume-ct", help="Accept scans that do not look like CT.")] = False,
    trust: Annotated[bool, typer.Option("--trust", help="Let the model folder run code.")] = False,
) -> None:
    """Segment scans with a trained model, and report volumes and lesions. For research use only."""
    if more_folds and not fold:
        raise UserError(f"Unexpected argument {more_folds[0]!r}. Quote a path with spaces, and give folds after -f.")
    gc.disable()  # PyTorch's million objects are no garbage, and each search among them takes a tenth of a second
    from nnunet_ext.inference.predictor import Predictor
    from nnunet_ext.workflows.predict import predict as predict_scans
    from nnunet_ext.workflows.prediction_folder import NOTICE, PAGE

    gc.freeze()
    gc.enable()
    predictor = Predictor(
        model,
        [*(fold or []), *(more_folds or [])],
        checkpoint=checkpoint,
        device=device,
        exact=exact,
        mirror=mirror,
        assume_ct=assume_ct,
        trust=trust,
    )
    folds = ", ".join(path.parent.name for path in predictor.model.checkpoints)
    typer.echo(f"Predicting with {folds} on {predictor.device.type}.", err=True)
    outcome = predict_scans(
        source,
        output,
        predictor,
        probabilities=probabilities,
        overwrite=overwrite,
        announce=lambda line: typer.echo(line, err=True),
    )
    typer.echo(
        f"{len(outcome.predicted)} predicted, {len(outcome.skipped)} already finished, {len(outcome.failed)} failed. "
        f"Report: {output / PAGE}\n{NOTICE}"
    )
    if outcome.failed:
        raise typer.Exit(1)
