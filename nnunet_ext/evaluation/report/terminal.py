"""The result as plain text."""

from nnunet_ext.evaluation.report.formats import Table
from nnunet_ext.evaluation.report.tables import HEADLINE_TABLES, build_tables
from nnunet_ext.evaluation.result import Result


def terminal_text(result: Result) -> str:
    """The main tables, the verdicts and the warnings, ready to print."""
    tables = build_tables(result)
    keys = [HEADLINE_TABLES[structure] for structure in result.structures] + ["cost"] * ("cost" in tables)
    parts = [_aligned(tables[key]) for key in keys]
    if not result.structures:
        parts.append("No reference holds any of the structures, so there is nothing to score.")
    parts.append("\n".join(f"{verdict.sentence}\n  {verdict.evidence}" for verdict in result.verdicts))
    parts.append("\n".join(f"Warning: {warning}" for warning in result.warnings))
    return "\n\n".join(filter(None, parts))


def _aligned(table: Table) -> str:
    rows = [table.header, *table.rows]
    forms = [
        f"{'<' if column < table.text_columns else '>'}{max(map(len, cells))}"
        for column, cells in enumerate(zip(*rows, strict=True))
    ]
    lines = ["  " + "   ".join(map(format, row, forms, strict=True)) for row in rows]
    return "\n".join([f"{table.title}. {table.caption}", *lines])
