"""The `study` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def study(
    file: Annotated[Path, typer.Argument(metavar="STUDY.yaml")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: the file's `output`, or else its name.")
    ] = None,
    dataset: Annotated[int | None, typer.Option("--dataset", "-d", help="In place of the file's.")] = None,
    budget: Annotated[str | None, typer.Option(help="In place of the file's, as in 10steps for a trial.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the study, and only list its jobs.")] = False,
) -> None:
    """Plan, train, predict and compare several trainers. Run it again to continue."""
    from nnunet_ext.evaluation.report.terminal import terminal_text
    from nnunet_ext.workflows.study.run import run_study
    from nnunet_ext.workflows.study.settings import load_study

    changes = {"output": output and output.resolve(), "dataset": dataset, "budget": budget}
    settings = load_study(file, **{key: value for key, value in changes.items() if value is not None})
    outcome = run_study(settings, dry_run=dry_run, announce=typer.echo)
    for result in list(outcome.reports.values())[:1]:
        typer.echo(f"\n{terminal_text(result)}\n")
    for folder in outcome.reports:
        typer.echo(f"Report: {folder / 'report.html'}")
    if outcome.failed:
        sys.exit(f"Error: {len(outcome.failed)} job(s) failed: {', '.join(outcome.failed)}. Run this again to retry.")
