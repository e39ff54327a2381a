from pathlib import Path

import yaml
from typer.testing import CliRunner

from nnunet_ext.cli.main import app


def output(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    return result.stdout


def test_trainers_lists_each_name_first_on_its_line(tmp_path, monkeypatch):
    monkeypatch.setenv("NNUNET_EXT_RECIPES", str(tmp_path))
    (tmp_path / "DAUNetTrainer_mine.yaml").write_text("description: '[b]Mine'")
    rows = dict(line.split(maxsplit=1) for line in output("trainers").splitlines())
    assert {"nnUNetTrainer", "DAUNetTrainer", "RMCNetTrainer_paper", "FastUNetTrainer"} < rows.keys()
    assert rows["DAUNetTrainer_mine"] == "[b]Mine"


def test_trainers_shows_the_lookup_folder_and_a_whole_recipe():
    assert len(list(Path(output("trainers", "--path").strip()).glob("*.py"))) == 1
    assert yaml.safe_load(output("trainers", "--show", "DAUNetTrainer_paper_da_5min"))["validation"]["patience"] == 30
