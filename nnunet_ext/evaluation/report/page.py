"""`report.html`: one page with no script and no link to anything outside it."""

from collections.abc import Sequence

from nnunet_ext.evaluation.labels import STRUCTURE_WORDS
from nnunet_ext.evaluation.report import charts
from nnunet_ext.evaluation.report.formats import Table
from nnunet_ext.evaluation.report.outline import WINDOW_HU
from nnunet_ext.evaluation.report.overlays import COLORS, Overlay
from nnunet_ext.evaluation.report.tables import HEADLINE_TABLES
from nnunet_ext.evaluation.report.templating import template
from nnunet_ext.evaluation.result import Result


def render_page(
    result: Result, tables: dict[str, Table], overlays: Sequence[Overlay], title: str | None, notice: str | None
) -> str:
    return template("report.html").render(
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
