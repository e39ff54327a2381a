import io

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from downloads import LAS, load
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from nnunet_ext.imaging.nifti import VolumeStream, read_slabs, write_stream
from nnunet_ext.imaging.volume import Volume


@given(
    shape=st.tuples(*[st.integers(2, 9)] * 3),
    dtype=st.sampled_from(["u1", "<i2", ">i2", "<f4", ">f8"]),
    seed=st.integers(0, 999),
)
def test_nibabel_and_simpleitk_read_what_was_written(shape, dtype, seed, tmp_path_factory):
    array = np.random.default_rng(seed).integers(0, 200, shape).astype(dtype)
    affine = nibabel.affines.from_matvec(Rotation.random(random_state=seed).as_matrix()) @ LAS
    path = tmp_path_factory.mktemp("nifti") / "scan.nii.gz"
    write_stream(VolumeStream.of(Volume(array, affine)), path)
    np.testing.assert_array_equal(load(path)[0], array)
    np.testing.assert_allclose(load(path)[1], affine, atol=1e-4)
    image = sitk.ReadImage(path)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image).T, array)
    lps = (affine @ (1, 1, 1, 1))[:3] * (-1, -1, 1)
    np.testing.assert_allclose(image.TransformIndexToPhysicalPoint((1, 1, 1)), lps, atol=1e-3)


def test_slabs_cover_a_large_volume_behind_a_header_extension():
    array = np.random.default_rng(0).integers(0, 255, (300, 310, 13), np.uint8)
    image = nibabel.Nifti1Image(array, LAS)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"made by a viewer"))
    slabs = [slab.copy() for slab in read_slabs(io.BytesIO(image.to_bytes()))]
    assert len(slabs) > 1
    np.testing.assert_array_equal(np.concatenate(slabs).T, array)


def test_a_stream_that_fails_leaves_no_file(tmp_path):
    content = nibabel.Nifti1Image(np.ones((4, 4, 4), np.uint8), LAS).to_bytes()
    with pytest.raises(EOFError):
        write_stream(VolumeStream((4, 4, 4), LAS, np.dtype("u1"), read_slabs(io.BytesIO(content[:-1]))), tmp_path / "a")
    assert not list(tmp_path.iterdir())
