"""A table of text, and its CSV, Markdown and LaTeX. Names from users stay text in each."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

UNDEFINED = "–"

_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?( ± \d+(\.\d+)?)?")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"±": r"$\pm$", "³": r"$^3$", "×": r"$\times$", "–": "--"}
)


@dataclass(frozen=True)
class Table:
    """The first `text_columns` columns hold names, and the rest figures. `best` holds (row, column) to set in bold."""

    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    best: frozenset[tuple[int, int]] = frozenset()


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """None is an empty cell. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: object) -> object:
        if isinstance(value, float):
            return f"{value:.10g}"
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(value):
            return f"'{value}"
        return value

    text = io.StringIO()
    csv.writer(text).writerows([cell(value) for value in row] for row in rows)
    return text.getvalue()


def as_csv(table: Table) -> str:
    return csv_text([table.header, *([None if cell == UNDEFINED else cell for cell in row] for row in table.rows)])


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))

    rule = [":--" if column < table.text_columns else "--:" for column in range(len(table.header))]
    rows = [[*map(escaped, table.header)], rule, *_cells(table, escaped, "**{}**")]
    lines = [f"**{escaped(table.title)}.** {escaped(table.caption)}", "", *(f"| {' | '.join(row)} |" for row in rows)]
    return "\n".join(lines) + "\n"


def as_latex(table: Table) -> str:
    def escaped(text: str) -> str:
        return " ".join(text.split()).translate(_LATEX)

    columns = ("l" * table.text_columns).ljust(len(table.header), "r")
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escaped(table.title)}. {escaped(table.caption)}}}",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        " & ".join(map(escaped, table.header)) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in _cells(table, escaped, r"\textbf{{{}}}")),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _cells(table: Table, escaped: Callable[[str], str], bold: str) -> list[list[str]]:
    return [
        [(bold if (row, column) in table.best else "{}").format(escaped(cell)) for column, cell in enumerate(cells)]
        for row, cells in enumerate(table.rows)
    ]


FORMATS = {".csv": as_csv, ".md": as_markdown, ".tex": as_latex}
