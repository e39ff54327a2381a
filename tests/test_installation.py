"""A wheel, installed away from the checkout, is all that a machine needs."""

import os
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from tiny_dataset import DATASET

SCRIPT = """
import sys
from pathlib import Path
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
import dataset_conversion.lits, nnunet_ext
from nnunet_ext.training.recipe_files import load_recipe

assert all(Path(m.__file__).is_relative_to(sys.prefix) for m in (nnunet_ext, dataset_conversion))
assert load_recipe("RMCNetTrainer_paper").budget == "3000epochs"
predictor = nnUNetPredictor(device=torch.device("cpu"))
predictor.initialize_from_trained_model_folder(sys.argv[1], None)
print(type(predictor.network).__name__)
"""


@pytest.mark.skipif(os.name != "posix", reason="assumes a POSIX environment's layout")
def test_a_model_loads_where_only_the_wheel_is_installed(lab):
    lab.recipe("RMCNetTrainer_mine", "network: {widths: [4, 8]}")
    lab.train("RMCNetTrainer_mine_1steps")
    (wheel,) = WheelBuilder(str(Path(__file__).parents[1])).build(directory=str(lab.root), versions=["standard"])
    venv.create(lab.root / "venv", symlinks=True)
    (packages,) = (lab.root / "venv").glob("lib/*/site-packages")
    subprocess.run([sys.executable, "-m", "zipfile", "-e", wheel, packages], check=True)
    (packages / "zz_dependencies.pth").write_text("\n".join(site.getsitepackages()))
    variables = {name: value for name, value in os.environ.items() if not name.lower().startswith(("nnunet", "python"))}
    (model,) = (lab.root / "results" / DATASET).iterdir()
    command = [lab.root / "venv" / "bin" / "python", "-c", SCRIPT, model]
    result = subprocess.run(command, cwd=lab.root, env=variables, capture_output=True, text=True)
    assert result.stdout.split()[-1:] == ["RMCNet"], result.stderr
    assert list(packages.glob("nnunet_ext/evaluation/report/templates/*"))
