import json
import statistics

import nibabel
import numpy as np
import pytest
from downloads import LAS, SHAPE, nifti, refusal, write
from matplotlib.image import imread
from scipy import ndimage

from dataset_conversion.lits import convert_lits
from nnunet_ext.workflows.stats import dataset_stats
from nnunet_ext.workflows.stats_files import save_stats

pytest_plugins = ["raw_folder"]

SHARES = {1: 0, 2: 0.02, 3: 0.05, 28: 0.08}
LABELS = {n: np.uint8(1 + (np.random.default_rng(n).random(SHAPE) < share)) for n, share in SHARES.items()}


@pytest.fixture
def source(tmp_path, raw):
    files = {}
    for number, labels in LABELS.items():
        content = nibabel.Nifti1Image(labels, LAS).as_reoriented([[number % 2 * 2, 1], [1, 1], [2 - number % 2 * 2, 1]])
        files |= {f"{kind}-{number}.nii": content.to_bytes() for kind in ("volume", "segmentation")}
    return write(tmp_path / "in", files)


@pytest.mark.parametrize(
    ("task", "connectivity", "least"), [("liver-tumor", 26, 3), ("tumor", 6, 1), ("regions", 18, 2)]
)
def test_lesions_agree_with_scipy(task, connectivity, least, source):
    convert_lits(source, 3, task=task, hold_out_ircadb=True)
    stats = dataset_stats(3, connectivity=connectivity, min_lesion_voxels=least)
    structure = ndimage.generate_binary_structure(3, {6: 1, 18: 2, 26: 3}[connectivity])
    sizes = [np.bincount(ndimage.label(labels == 2, structure)[0].ravel())[1:] for labels in LABELS.values()]
    counts = [(case >= least).sum() for case in sizes]
    volumes = [float(size * 0.75 * 0.875 * 2.5) for case in sizes for size in case if size >= least]

    assert [len(case.lesion_voxels) for case in stats.cases] == counts
    assert list(stats.cases_by_lesion_count.values()) == np.histogram(counts, [0, 1, 6, 21, 999])[0].tolist()
    assert (stats.lesions, stats.lesions + stats.lesions_too_small) == (len(volumes), sum(map(len, sizes)))
    assert stats.lesion_volume_mm3.quartiles == pytest.approx(statistics.quantiles(volumes, n=4, method="inclusive"))
    assert stats.lesion_volume_mm3.tertiles == pytest.approx(statistics.quantiles(volumes, n=3, method="inclusive"))
    assert stats.lesion_volume_mm3.sd == pytest.approx(statistics.stdev(volumes))
    assert {case.spacing_mm for case in stats.cases} == {(0.75, 0.875, 2.5)}


@pytest.mark.parametrize("task", ["liver-tumor", "liver"])
def test_files_are_written_with_and_without_lesions(task, source, tmp_path):
    convert_lits(source, 3, task=task)
    save_stats(dataset_stats(3), tmp_path / "out")
    saved = json.loads((tmp_path / "out/stats.json").read_text())
    assert saved["has_tumor_label"] == (saved["lesion_volume_mm3"] is not None) == (task != "liver")
    assert imread(tmp_path / "out/stats.png")[..., :3].std() > 0.05


def test_unreadable_labels_are_all_named(source):
    folder = convert_lits(source, 3).folder
    write(folder / "labelsTr", {"lits_001.nii.gz": b"", "lits_003.nii.gz": b""})
    message = refusal(dataset_stats, 3)
    assert "lits_001" in message
    assert "lits_003" in message


def test_a_dataset_without_labels_and_a_wrong_connectivity_are_refused(tmp_path, raw):
    convert_lits(write(tmp_path / "in", {"test-volume-0.nii": nifti(LABELS[1])}), 3)
    assert "has no labels" in refusal(dataset_stats, 3)
    assert "6, 18 or 26" in refusal(dataset_stats, 3, connectivity=8)
