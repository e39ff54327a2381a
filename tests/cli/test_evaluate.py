import json
import subprocess
import sys

import pytest
from label_maps import folder_of, liver, model_of
from typer.testing import CliRunner

from nnunet_ext.cli.main import app
from nnunet_ext.errors import UserError


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder_of(tmp_path / "reference", {"a": liver()})
    model_of(tmp_path / "model", {0: {"a": liver(3)}})


def imported_by(arguments):
    command = [sys.executable, "-X", "importtime", "-c", "from nnunet_ext.cli.main import main; main()"]
    process = subprocess.run(command + arguments.split(), capture_output=True, text=True, check=True)
    return {line.split("|")[-1].strip() for line in process.stderr.splitlines()}


def test_evaluating_imports_no_torch_and_help_not_even_numpy():
    modules = imported_by("evaluate reference model -o out")
    assert "numpy" in modules
    assert "torch" not in modules
    assert "numpy" not in imported_by("evaluate --help")


def test_compare_prints_tables_and_verdicts_and_passes_its_options_on(tmp_path):
    arguments = "compare reference old=model [new]=reference -o out --no-cost --tolerance 5 --connectivity 6"
    output = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    assert "75.00" in output
    assert "[new] is not distinguishable from old in liver Dice on 1 case." in output
    settings = json.loads((tmp_path / "out" / "summary.json").read_text())["settings"]
    assert settings == {"tolerance_mm": 5, "connectivity": 6, "min_lesion_voxels": 3}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate nowhere model", "nowhere is not a folder"),
        ("evaluate . model", "subfolders: reference"),
        ("evaluate reference model --model nowhere", "--model"),
        ("evaluate reference model --connectivity 8", "--connectivity"),
        ("evaluate reference model --tolerance nan", "--tolerance"),
        ("evaluate reference model --workers 0", "--workers"),
        ("evaluate reference model --reference-labels liver=1,x=2 --prediction-labels tumor=1", "No structure"),
        ("compare reference a=model", "at least one more"),
        ("compare reference a=model reference", "not NAME=FOLDER"),
        ("compare reference a=model a=reference", "given twice"),
        ("compare reference a=model b=model --model c=model", "--model names c"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(UserError, match=message):
        CliRunner().invoke(app, f"{arguments} -o out", catch_exceptions=False)
