"""Generated stand-ins for the LiTS and 3D-IRCADb downloads, written with nibabel and pydicom."""

import io
import json
import tarfile
import zipfile

import nibabel
import numpy as np
import pydicom
import pytest
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from nnunet_ext.errors import UserError

LAS = np.array([[-0.75, 0, 0, 40], [0, 0.875, 0, -30], [0, 0, 2.5, 100], [0, 0, 0, 1]])
SHAPE = (12, 10, 8)


def phantom(seed=0):
    """An image, and labels with a liver of 100 voxels in slices 2 to 6, of which 8 are tumour."""
    labels = np.zeros(SHAPE, np.uint8)
    labels[1:6, 3:7, 2:7] = 1
    labels[2:4, 4:6, 3:5] = 2
    return np.random.default_rng(seed).integers(-1024, 1500, SHAPE, np.int16), labels


def nifti(array, affine=LAS):
    return nibabel.Nifti1Image(array, affine).to_bytes()


def lits_files(*numbers, folder=""):
    files = {}
    for number in numbers:
        image, labels = phantom(number)
        files |= {f"{folder}volume-{number}.nii": nifti(image), f"{folder}segmentation-{number}.nii": nifti(labels)}
    return files


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, links=()):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        for name, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return buffer.getvalue()


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def dicom_series(array, spacing=(0.75, 0.875, 2.5), order=None, orientation=(1, 0, 0, 0, 1, 0), shear=0, **tags):
    """`image_N` files of an array indexed [column, row, slice]. `order[k]` is the number in slice k's name."""
    normal, series, files = np.cross(orientation[:3], orientation[3:]), generate_uid(), {}
    for index in range(array.shape[2]):
        number = order[index] if order else index
        dataset = pydicom.Dataset()
        dataset.SOPClassUID, dataset.Modality, dataset.SeriesInstanceUID = CTImageStorage, "CT", series
        dataset.PatientName, dataset.PatientBirthDate, dataset.InstanceNumber = "Doe^Jane", "19510203", number
        position = normal * index * spacing[2] + (5, index * shear, -20)
        dataset.ImagePositionPatient = [f"{value:.6f}" for value in position]
        dataset.ImageOrientationPatient = [f"{value:.8f}" for value in orientation]
        dataset.PixelSpacing = [spacing[1], spacing[0]]
        dataset.set_pixel_data(np.ascontiguousarray(array[..., index].T), "MONOCHROME2", 8 * array.itemsize)
        dataset.update(tags)
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
        files[f"image_{number}"] = buffer.getvalue()
    return files


def load(path):
    image = nibabel.load(path)
    return np.asarray(image.dataobj), image.affine


def record(folder):
    return json.loads((folder / "dataset.json").read_text())["nnunet_ext"]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusal(function, *arguments, **options):
    with pytest.raises(UserError) as caught:
        function(*arguments, **options)
    return str(caught.value)
