import json

import nibabel
import numpy as np
import pytest
from downloads import LAS, lits_files, load, nifti, phantom, record, write
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from dataset_conversion.lits import convert_lits
from dataset_conversion.tasks import liver_extent, remove_small_lesions
from nnunet_ext.imaging.volume import Volume

pytest_plugins = ["raw_folder"]


@pytest.mark.parametrize(
    ("task", "values", "labels"),
    [
        ("liver-tumor", [0, 1, 2], {"background": 0, "liver": 1, "tumor": 2}),
        ("liver", [0, 1, 1], {"background": 0, "liver": 1}),
        ("tumor", [0, 0, 1], {"background": 0, "tumor": 1}),
        ("regions", [0, 1, 2], {"background": 0, "liver": [1, 2], "tumor": 2}),
    ],
)
def test_each_task_has_its_values_and_the_livers_extent(task, values, labels, tmp_path, raw):
    folder = convert_lits(write(tmp_path / "in", lits_files(1)), 3, task=task).folder
    np.testing.assert_array_equal(load(folder / "labelsTr/lits_001.nii.gz")[0], np.take(values, phantom()[1]))
    assert json.loads((folder / "dataset.json").read_text())["labels"] == labels
    assert record(folder)["liver_slices"] == {"lits_001": [2 / 8, 7 / 8]}


def test_small_lesions_go_only_when_asked(tmp_path, raw):
    labels = phantom()[1]
    labels[5, 3:5, 6] = 2
    source = write(tmp_path / "in", lits_files(1) | {"segmentation-1.nii": nifti(labels)})
    kept, cleaned = convert_lits(source, 3), convert_lits(source, 4, min_lesion_voxels=3)
    np.testing.assert_array_equal(load(kept.folder / "labelsTr/lits_001.nii.gz")[0], labels)
    np.testing.assert_array_equal(load(cleaned.folder / "labelsTr/lits_001.nii.gz")[0], phantom()[1])
    assert record(cleaned.folder)["lesions_removed"] == {"lits_001": 1}


@given(seed=st.integers(0, 999), least=st.integers(0, 5), order=st.sampled_from("CF"))
def test_removal_agrees_with_scipy(seed, least, order):
    labels = np.random.default_rng(seed).choice(np.uint8([0, 1, 2]), (9, 8, 7), p=[0.5, 0.44, 0.06]).copy(order)
    numbers, count = ndimage.label(labels == 2, np.ones((3, 3, 3)))
    small = [number for number in range(1, count + 1) if (numbers == number).sum() < least]
    expected = np.where(np.isin(numbers, small), 1, labels)
    assert remove_small_lesions(labels, least) == len(small)
    np.testing.assert_array_equal(labels, expected)


@given(axes=st.permutations(range(3)), signs=st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_the_extent_runs_from_inferior_in_any_orientation(axes, signs):
    turned = nibabel.Nifti1Image(phantom()[1], LAS).as_reoriented(np.column_stack([axes, signs]))
    assert liver_extent(Volume(np.asarray(turned.dataobj), turned.affine)) == (2 / 8, 7 / 8)
