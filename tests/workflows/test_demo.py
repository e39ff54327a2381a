import csv
import os

import numpy as np
import pytest

from nnunet_ext.errors import UserError
from nnunet_ext.imaging.phantom import make_phantom
from nnunet_ext.workflows.demo import demo


def test_the_demo_runs_from_phantoms_to_a_report(tmp_path):
    variables = {name: value for name, value in os.environ.items() if name.startswith("nnUNet")}
    result = demo(tmp_path / "demo", minutes=0.01)
    page = (tmp_path / "demo" / "report.html").read_text()
    assert "synthetic" in page
    assert "data:image/png" in page
    assert not [warning for warning in result.warnings if "cost" in warning]
    with (tmp_path / "demo" / "cases.csv").open() as stream:
        assert len(list(csv.DictReader(stream))) == 3 * 8 * 2
    assert variables == {name: value for name, value in os.environ.items() if name.startswith("nnUNet")}


def test_the_demo_leaves_a_users_folder_alone(tmp_path):
    (tmp_path / "work").mkdir()
    with pytest.raises(UserError, match="no demo made"):
        demo(tmp_path)
    assert (tmp_path / "work").is_dir()


def test_no_threshold_finds_a_phantoms_liver():
    image, labels = (volume.array for volume in make_phantom(3))
    low, high = np.percentile(image[labels == 1], [10, 90])
    assert np.mean(labels[(image > low) & (image < high)] == 0) > 0.1
    assert image[labels == 2].mean() < low - 40
    assert np.array_equal(image, make_phantom(3)[0].array)
