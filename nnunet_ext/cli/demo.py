"""The `demo` command."""

from pathlib import Path
from time import perf_counter
from typing import Annotated

import typer


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="A new folder, or an earlier demo's.")] = Path(
        "nnunet-ext-demo"
    ),
    minutes: Annotated[
        float, typer.Option(min=0.01, max=1000, help="Training time for each of the three models.")
    ] = 0.9,
) -> None:
    """Run the whole pipeline on generated phantoms, in under five minutes of CPU."""
    began = perf_counter()

    def announce(stage: str) -> None:
        minute, second = divmod(round(perf_counter() - began), 60)
        typer.echo(f"[{minute}:{second:02d}] {stage}")

    announce("Loading PyTorch and nnU-Net")
    from nnunet_ext.evaluation.report.terminal import terminal_text
    from nnunet_ext.workflows.demo import NOTICE
    from nnunet_ext.workflows.demo import demo as run_demo

    result = run_demo(output, minutes=minutes, announce=announce)
    typer.echo(f"\n{terminal_text(result)}\n\n{NOTICE}\n")
    announce(f"Done. Open {output / 'report.html'}")
