import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from label_maps import AFFINE, liver, save

from nnunet_ext.errors import UserError
from nnunet_ext.imaging.io import ENDINGS, read_labels, read_volume, write_volume
from nnunet_ext.imaging.volume import Volume


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_written_volume_is_what_simpleitk_and_we_read_back(tmp_path, ending):
    array = np.random.default_rng(0).integers(-1000, 1000, (5, 6, 7), np.int16)
    affine = AFFINE[:, [2, 0, 1, 3]]
    path = tmp_path / f"scan é{ending}"
    write_volume(Volume(array, affine), path)

    volume, image = read_volume(path), sitk.ReadImage(str(path))
    assert np.array_equal(volume.array, array)
    assert np.allclose(volume.affine, affine)
    assert image[1, 2, 3] == array[1, 2, 3]
    assert np.allclose(image.TransformIndexToPhysicalPoint((1, 2, 3)), (affine @ [1, 2, 3, 1])[:3] * [-1, -1, 1])
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("dtype", ["u1", "i1", ">i2", "<u2", "<i4", "<i8", ">f4", "<f8"])
def test_labels_of_any_type_and_byte_order(tmp_path, dtype):
    header = nibabel.Nifti1Header(endianness=">" if ">" in dtype else "<")
    image = nibabel.Nifti1Image(liver()[..., None].astype(dtype), AFFINE, header, dtype=dtype)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"moves the voxels back"))
    nibabel.save(image, tmp_path / "a.nii.gz")
    labels = read_labels(tmp_path / "a.nii.gz").array
    assert labels.dtype == np.uint8
    assert np.array_equal(labels, liver())


def test_slope_and_intercept_are_applied_in_every_slab(tmp_path):
    stored = np.random.default_rng(0).integers(0, 255, (256, 256, 20), np.uint8)
    image = nibabel.Nifti1Image(stored, AFFINE)
    image.header.set_slope_inter(1.5, -150)
    nibabel.save(image, tmp_path / "a.nii")
    assert np.array_equal(read_volume(tmp_path / "a.nii").array, stored * 1.5 - 150)


@pytest.mark.parametrize("value", [0.4, -1, 300, np.nan, np.inf])
def test_other_values_are_not_labels(tmp_path, value):
    array = liver().astype(np.float32)
    array[0, 0, 5] = value
    with pytest.raises(UserError, match=r"a\.nii is not a label map"):
        read_labels(save(tmp_path / "a.nii", array))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: gzip.compress(gzip.decompress(data)[:-100]),
        lambda data: data[:-8] + bytes(4) + data[-4:],
        lambda data: b"",
        lambda data: b"<html>Not found</html>",
    ],
    ids=["cut", "cut before zipping", "checksum", "empty", "text"],
)
def test_a_damaged_file_is_named(tmp_path, damage):
    path = save(tmp_path / "a.nii.gz", np.random.default_rng(0).integers(0, 3, (40, 40, 40), np.uint8))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=r"a\.nii\.gz cannot be read"):
        read_labels(path)


def test_a_nifti_is_read_whether_or_not_its_ending_is_right_about_compression(tmp_path):
    plain = save(tmp_path / "a.nii", liver())
    assert np.array_equal(read_labels(plain.rename(tmp_path / "b.nii.gz")).array, liver())


def test_one_hot_channels_are_refused(tmp_path):
    with pytest.raises(UserError, match="one value per voxel"):
        read_labels(save(tmp_path / "a.nii", np.zeros((4, 4, 4, 3), np.uint8)))


@pytest.mark.parametrize(("odd", "dtype"), [(7, "i2"), (0.5, "f4"), (40000, "f4"), (np.nan, "f4")])
@pytest.mark.parametrize("slice_number", [0, -1])
def test_a_compact_read_changes_no_value(tmp_path, odd, dtype, slice_number):
    array = np.random.default_rng(0).integers(-1000, 1000, (256, 256, 80)).astype("f4")
    array[3, 4, slice_number] = odd
    nibabel.save(nibabel.Nifti1Image(array, AFFINE), tmp_path / "a.nii")
    found = read_volume(tmp_path / "a.nii", compact=True).array
    assert found.dtype == dtype
    np.testing.assert_array_equal(found, array)
