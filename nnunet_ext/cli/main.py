"""The `nnunet-ext` command."""

import sys

import typer

from nnunet_ext.cli import convert, demo, evaluate, predict, study, train
from nnunet_ext.errors import UserError

app = typer.Typer(
    help="Liver and liver tumour segmentation inside nnU-Net v2.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.add_typer(convert.app, name="convert")
app.command()(convert.stats)
app.command()(train.plan)
app.command()(train.trainers)
app.command()(predict.predict)
app.command()(evaluate.evaluate)
app.command()(evaluate.compare)
app.command()(study.study)


def main() -> None:
    """Run the command line, and show a user's mistake without a traceback."""
    try:
        app()
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
