import csv

import pytest

from nnunet_ext.evaluation.report.formats import UNDEFINED, Table, as_csv, as_latex, as_markdown


def table(name):
    return Table("T", "C", ["Method", "DSC (%)", "HD"], [[name, "-1.00 ± 2.00", UNDEFINED]], best=frozenset({(0, 1)}))


@pytest.mark.parametrize(
    ("name", "cell"), [("=1+1", "'=1+1"), ("+ CBAM", "'+ CBAM"), ("@me", "'@me"), ('a,"b"', 'a,"b"'), ("-3", "-3")]
)
def test_csv_keeps_names_as_text_and_figures_as_they_are(name, cell):
    assert list(csv.reader(as_csv(table(name)).splitlines()))[1] == [cell, "-1.00 ± 2.00", ""]


def test_markdown():
    assert as_markdown(table("a|b\n<i>_c_")).splitlines()[-2:] == [
        "| :-- | --: | --: |",
        r"| a\|b \<i\>\_c\_ | **-1.00 ± 2.00** | – |",
    ]


def test_latex():
    lines = as_latex(table(r"[a] R&D_50% \x{y}")).splitlines()
    assert r"Method & DSC (\%) & HD \\" in lines
    assert r"{[}a{]} R\&D\_50\% \textbackslash{}x\{y\} & \textbf{-1.00 $\pm$ 2.00} & -- \\" in lines
