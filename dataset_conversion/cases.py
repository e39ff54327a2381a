"""One case on its way from a source to a dataset's image and label files."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from dataset_conversion.sources import Opener, SourceFile
from dataset_conversion.tasks import Task, liver_extent, relabel, remove_small_lesions
from nnunet_ext.files import atomic_path
from nnunet_ext.imaging.nifti import VolumeStream, write_stream
from nnunet_ext.imaging.volume import Volume


@dataclass(frozen=True)
class Scan:
    """A repaired image and, on its grid, a uint8 map of background, liver and tumour."""

    image: VolumeStream
    labels: Volume | None
    repairs: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Case:
    """What a converter found for one case, and how to read it. `ircadb_patient` is set if the case shows one."""

    name: str
    files: Sequence[SourceFile]
    read: Callable[[Opener], Scan]
    in_training: bool
    ircadb_patient: int | None = None

    @property
    def outputs(self) -> tuple[Path, Path]:
        """The image and the label, within the dataset's folder."""
        part = "Tr" if self.in_training else "Ts"
        return Path(f"images{part}", f"{self.name}_0000.nii.gz"), Path(f"labels{part}", f"{self.name}.nii.gz")


@dataclass(frozen=True)
class Receipt:
    """What became of a case. It is saved after the case's files, so a later run can skip the case."""

    inputs: list[str]
    sizes: dict[str, int]
    repairs: list[str]
    warnings: list[str]
    liver_slices: list[float] | None
    lesions_removed: int


def check_case(case: Case) -> None:
    """Read a case to its end, for the sake of its problems alone."""
    with Opener() as opener:
        case.read(opener).image.drain()


def convert_case(case: Case, folder: Path, receipts: Path, *, task: Task, min_lesion_voxels: int) -> Receipt:
    """Write a case into `folder`, unless an earlier run wrote it from the same files with the same options."""
    inputs = [str(case.outputs[0]), task, str(min_lesion_voxels), *(file.fingerprint for file in case.files)]
    saved = receipts / f"{case.name}.json"
    if (earlier := _valid_receipt(saved, folder)) and earlier.inputs == inputs:
        return earlier
    saved.unlink(missing_ok=True)

    with Opener() as opener:
        scan = case.read(opener)
        streams, extent, removed = [scan.image], None, 0
        if scan.labels is not None:
            extent = list(liver_extent(scan.labels))
            removed = remove_small_lesions(scan.labels.array, min_lesion_voxels)
            relabel(scan.labels.array, task)
            streams.append(VolumeStream.of(scan.labels))
        sizes = {}
        for stream, output in zip(streams, case.outputs, strict=False):
            (folder / output).parent.mkdir(exist_ok=True)
            write_stream(stream, folder / output)
            sizes[str(output)] = (folder / output).stat().st_size

    receipt = Receipt(inputs, sizes, scan.repairs, scan.warnings, extent, removed)
    with atomic_path(saved) as partial:
        partial.write_text(json.dumps(asdict(receipt)))
    return receipt


def _valid_receipt(saved: Path, folder: Path) -> Receipt | None:
    """A saved receipt whose files are still as it describes them. A power cut can leave any of them empty."""
    try:
        receipt = Receipt(**json.loads(saved.read_text()))
        intact = all((folder / name).stat().st_size == size for name, size in receipt.sizes.items())
    except FileNotFoundError, TypeError, ValueError:
        return None
    return receipt if intact else None
