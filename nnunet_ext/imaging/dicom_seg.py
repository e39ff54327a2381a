"""A mask as a DICOM Segmentation of the series that it was predicted from."""

import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import highdicom
import numpy as np
import pydicom
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from nnunet_ext.errors import UserError
from nnunet_ext.files import atomic_path
from nnunet_ext.imaging.volume import Volume

_ANATOMY = Code("91723000", "SCT", "Anatomical Structure")
_ALTERED = Code("49755003", "SCT", "Morphologically Abnormal Structure")
_TISSUE = Code("85756007", "SCT", "Tissue")
_CODES = {
    "liver": (_ANATOMY, Code("10200004", "SCT", "Liver")),
    "tumor": (_ALTERED, Code("108369006", "SCT", "Neoplasm")),
}
# The standard wants these present and lets them be empty. Anonymisers often remove them.
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)
_SERIES_NUMBER = 9001


def write_segmentation(
    mask: Volume, sources: Sequence[Path], segments: Mapping[int, tuple[str, str | None]], path: Path
) -> None:
    """`mask` is on the grid that `read_series` gave `sources`.

    `segments` holds the name of each label from 1 on, and the structure that it is, if any. Like every DICOM object,
    the file carries its sources' patient and study tags.
    """
    headers = [pydicom.dcmread(source, stop_before_pixels=True) for source in sources]
    upwards = mask.affine[:3, 2] * (-1, -1, 1)
    headers.sort(key=lambda header: np.array(header.ImagePositionPatient, float) @ upwards)
    for header in headers:
        for tag in _MAY_BE_EMPTY:
            setattr(header, tag, header.get(tag))
        if not header.get("FrameOfReferenceUID"):  # as in 3D-IRCADb: the series is then a frame of its own
            header.FrameOfReferenceUID = generate_uid(entropy_srcs=[header.SeriesInstanceUID])
        header.SliceThickness = header.get("SliceThickness") or round(mask.spacing[2], 6)
    release = version("nnunet-ext")
    algorithm = highdicom.AlgorithmIdentificationSequence(
        "nnunet-ext", Code("123110", "DCM", "Artificial Intelligence"), release
    )
    descriptions = [
        highdicom.seg.SegmentDescription(
            value, name[:64], *_CODES.get(structure or "", (_TISSUE, _TISSUE)), "AUTOMATIC", algorithm
        )
        for value, (name, structure) in sorted(segments.items())
    ]
    try:
        with warnings.catch_warnings(action="ignore"):  # about the sources' tags, which are copied as they are
            segmentation = highdicom.seg.Segmentation(
                source_images=headers,
                pixel_array=mask.array.T,
                segmentation_type="BINARY",
                segment_descriptions=descriptions,
                series_instance_uid=highdicom.UID(),
                series_number=_SERIES_NUMBER,
                sop_instance_uid=highdicom.UID(),
                instance_number=1,
                manufacturer="nnunet-ext",
                manufacturer_model_name="nnunet-ext",
                software_versions=release,
                device_serial_number="0",
                series_description="Automatic segmentation, for research use only",
            )
    except (AttributeError, ValueError) as error:
        raise UserError(f"No DICOM SEG can refer to this series ({error}).") from error
    with atomic_path(path) as partial:
        segmentation.save_as(partial)
