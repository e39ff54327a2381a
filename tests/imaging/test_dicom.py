import gdcm
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from downloads import dicom_series, phantom, refusal, write
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from nnunet_ext.imaging.dicom import read_series

IMAGE = phantom()[0]


@settings(max_examples=10)
@given(order=st.permutations(range(8)), seed=st.integers(0, 999), slope=st.sampled_from([1, 2, 0.5]))
def test_any_order_orientation_and_rescaling_agree_with_simpleitk(order, seed, slope, tmp_path_factory):
    orientation = tuple(Rotation.random(random_state=seed).as_matrix()[:2].ravel())
    files = dicom_series(IMAGE, order=order, orientation=orientation, RescaleSlope=slope, RescaleIntercept=-1024)
    volume = read_series(sorted(files.items()), "scan")
    folder = write(tmp_path_factory.mktemp("series"), files)
    expected = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    np.testing.assert_array_equal(volume.array.T, sitk.GetArrayFromImage(expected))
    assert volume.array.dtype == (np.float32 if slope == 0.5 else np.int16)
    for index in ((0, 0, 0), (11, 0, 0), (0, 9, 0), (0, 0, 7)):
        lps = (volume.affine @ (*index, 1))[:3] * (-1, -1, 1)
        np.testing.assert_allclose(lps, expected.TransformIndexToPhysicalPoint(index), atol=1e-3)


SERIES = dicom_series(IMAGE)


@pytest.mark.parametrize("syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless", "RLELossless"])
def test_compressed_slices_give_the_same_volume(syntax, tmp_path):
    paths = sorted(write(tmp_path, SERIES).iterdir())
    for path in paths:
        reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
        reader.SetFileName(str(path))
        assert reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
        change.SetInput(reader.GetImage())
        assert change.Change()
        writer.SetFileName(str(path))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write()
        assert pydicom.dcmread(path).file_meta.TransferSyntaxUID.is_compressed
    files = [(path.name, path.read_bytes()) for path in paths]
    np.testing.assert_array_equal(read_series(files, "scan").array, IMAGE)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({name: SERIES[name] for name in SERIES if name != "image_4"}, "5 mm lie between image_3 and image_5"),
        (SERIES | {"copy": SERIES["image_2"]}, "image_2 and copy lie at the same position"),
        (SERIES | {"scout": dicom_series(IMAGE[:5])["image_0"]}, "mixes slices"),
        (dicom_series(IMAGE, shear=0.5), "gantry tilt"),
        (SERIES | {"image_1": b"not DICOM"}, "image_1 cannot be read"),
        (dicom_series(IMAGE, PixelSpacing=None), "image_0 cannot be read"),
        (dicom_series(IMAGE[..., :1]), "too few"),
    ],
    ids=["gap", "repeat", "mixed", "tilt", "other file", "no spacing", "one slice"],
)
def test_a_faulty_series_is_explained(files, words):
    assert words in refusal(read_series, files.items(), "scan")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_slice_cut_anywhere_is_explained():
    for length in range(0, len(SERIES["image_0"]), 3):
        assert "cut cannot be read" in refusal(read_series, [("cut", SERIES["image_0"][:length])], "scan")
