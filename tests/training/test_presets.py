import json

import pytest

from nnunet_ext.errors import UserError
from nnunet_ext.training.presets import PRESETS, PresetPlanner
from nnunet_ext.workflows.plan import plan


@pytest.mark.parametrize(
    ("preset", "name", "spacing", "patch", "window"),
    [
        ("cpu", "cpuPlans", [3, 3, 3], [48, 96, 96], None),
        ("daunet-paper", "DAUNetPaperPlans", [1, 1.5, 1.5], [48, 256, 256], [-200, 200]),
        ("rmcnet-paper", "RMCNetPaperPlans", [1.6, 0.75, 0.75], [64, 96, 96], [-53, 163]),
    ],
)
def test_presets_are_ordinary_plans(lab, monkeypatch, preset, name, spacing, patch, window):
    monkeypatch.setenv("nnUNet_n_proc_DA", "1")
    scans = {"spacings": [[1.6, 0.75, 0.75]] * 6, "shapes_after_crop": [[130, 532, 532]] * 6}
    lab.edit("dataset_fingerprint.json", lambda fingerprint: fingerprint.update(scans))
    PresetPlanner(1, PRESETS[preset]).plan_experiment()
    plans = json.loads((lab.prepared / f"{name}.json").read_text())
    (configuration,) = plans["configurations"].values()
    assert (configuration["spacing"], configuration["patch_size"]) == (spacing, patch)
    assert configuration["normalization_schemes"] == ["CTNormalization"]
    intensities = plans["foreground_intensity_properties_per_channel"]["0"]
    assert window in (None, [intensities["percentile_00_5"], intensities["percentile_99_5"]])
    for axis, size in enumerate(patch):
        for stride in configuration["architecture"]["arch_kwargs"]["strides"]:
            size /= stride[axis]
        assert size.is_integer()


@pytest.mark.parametrize(
    ("dataset", "preset", "message"), [(1, "gpu", "Choose one of: cpu"), (9, "cpu", "no dataset 9")]
)
def test_mistakes(lab, dataset, preset, message):
    with pytest.raises(UserError, match=message):
        plan(dataset, preset)


def test_a_window_in_hounsfield_units_is_refused_for_mri(lab):
    file = lab.raw / "dataset.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"channel_names": {"0": "T1"}}))
    with pytest.raises(UserError, match="is not CT"):
        plan(1, "rmcnet-paper")
    assert (lab.prepared / "dataset_fingerprint.json").stat().st_mtime < file.stat().st_mtime
