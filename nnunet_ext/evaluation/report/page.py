"""`report.html`: one page with no script and no link to anything outside it."""

from collections.abc import Sequence

import jinja2

from nnunet_ext.evaluation.labels import STRUCTURE_WORDS
from nnunet_ext.evaluation.report import charts
from nnunet_ext.evaluation.report.formats import Table
from nnunet_ext.evaluation.report.overlays import COLORS, WINDOW_HU, Overlay
from nnunet_ext.evaluation.report.tables import HEADLINE_TABLES
from nnunet_ext.evaluation.result import Result


def render_page(
    result: Result, tables: dict[str, Table], overlays: Sequence[Overlay], title: str | None, notice: str | None
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        title=title or ("Segmentation methods compared" if result.paired else f"Evaluation of {result.baseline}"),
        notice=notice,
        result=result,
        words=STRUCTURE_WORDS,
        tables=tables,
        headline=[HEADLINE_TABLES[structure] for structure in result.structures],
        case_charts=charts.case_charts(result),
        detection_charts=charts.detection_charts(result),
        training_charts=charts.training_charts(result),
        overlays=overlays,
        overlay_colors=COLORS,
        window=WINDOW_HU,
    )
