import doctest
import re
from pathlib import Path

from label_maps import folder_of, liver

DOCS = Path(__file__).parents[2] / "docs"


def test_the_example_on_arrays():
    outcome = doctest.testfile(str(DOCS / "metrics.md"), module_relative=False, encoding="utf-8")
    assert outcome.attempted
    assert not outcome.failed


def test_the_example_on_folders(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for shift, name in ((0, "labelsTs"), (3, "ours"), (4, "vanilla")):
        folder_of(tmp_path / name, {"a": liver(shift)})
    exec(re.search(r"```python\n(.*?)```", (DOCS / "evaluation.md").read_text(encoding="utf-8"), re.S)[1], {})
    assert capsys.readouterr().out.startswith("0.5\nLiver segmentation")
    assert (tmp_path / "comparison" / "report.html").exists()
