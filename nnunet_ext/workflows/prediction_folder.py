"""The output folder of `predict`: what is written for each scan, and what may be replaced."""

import pickle
from collections.abc import Iterable
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from isal.isal_zlib import crc32

from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.cases import in_order
from nnunet_ext.evaluation.findings import measure
from nnunet_ext.evaluation.labels import LIVER, TUMOR
from nnunet_ext.evaluation.report.formats import csv_text
from nnunet_ext.evaluation.report.outline import draw_outlines
from nnunet_ext.evaluation.report.templating import template
from nnunet_ext.files import atomic_path, read_json, write_json, write_text
from nnunet_ext.imaging.io import write_volume
from nnunet_ext.imaging.nifti import VolumeStream, write_stream
from nnunet_ext.imaging.scans import Scan
from nnunet_ext.imaging.volume import Volume
from nnunet_ext.inference.predictor import Prediction, Predictor

FORMAT_VERSION = 1
NOTICE = "For research use only. These are a model's predictions, not a diagnosis, and no one has checked them."
MODEL_FILES = ("dataset.json", "plans.json")
PAGE = "predictions.html"
BLOCK_BYTES = 1 << 20


def _fingerprint(files: Iterable[Path]) -> str:
    """A checksum of the files' content, so copying or moving them does not change it."""
    checksum = 0
    for path in files:
        with path.open("rb") as stream:
            while block := stream.read(BLOCK_BYTES):
                checksum = crc32(block, checksum)
    return f"{checksum:08x}"


class PredictionFolder:
    """A scan's record in `reports/` is written before its mask, so a mask with a record is one of ours, and whole."""

    def __init__(self, folder: Path, predictor: Predictor, *, probabilities: bool, overwrite: bool) -> None:
        self.folder, self.reports, self.predictor = folder, folder / "reports", predictor
        self.probabilities, self.overwrite = probabilities, overwrite

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that decides a scan's mask."""
        model = self.predictor.model
        return {
            "model": model.folder.resolve().name,
            "folds": [path.parent.name for path in model.checkpoints],
            "weights": _fingerprint(model.checkpoints),
            "mirror": self.predictor.mirror,
            "exact": self.predictor.exact,
        }

    def prepare(self) -> None:
        """Put the model's two files beside the masks, as nnU-Net does, unless that would spoil other work."""
        home = self.predictor.model.folder
        for name in MODEL_FILES:
            target = self.folder / name
            if target.exists() and read_json(target) != read_json(home / name):
                if not self.reports.is_dir():
                    raise UserError(f"{target} is not this model's, and would be overwritten. Choose another -o.")
                if not self.overwrite:
                    raise UserError(
                        f"{self.folder} holds another model's masks. Choose another -o, or add --overwrite."
                    )
        self.reports.mkdir(parents=True, exist_ok=True)
        for name in MODEL_FILES:
            write_json(self.folder / name, read_json(home / name))

    def mask(self, name: str) -> Path:
        return self.folder / f"{name}{self.predictor.model.dataset['file_ending']}"

    def _record(self, name: str) -> dict[str, Any] | None:
        path = self.reports / f"{name}.json"
        return read_json(path) if path.is_file() and self.mask(name).is_file() else None

    def wrote(self, path: Path) -> bool:
        """Whether a file is one of the masks here."""
        name = path.name.removesuffix(self.predictor.model.dataset["file_ending"])
        return self._record(name) is not None and path.exists() and path.samefile(self.mask(name))

    def is_finished(self, scan: Scan) -> bool:
        """Whether the scan can be skipped. A mask that is in its way, and would be lost, is an error."""
        mask, record = self.mask(scan.name), self._record(scan.name)
        if self.overwrite or not mask.exists():
            return False
        if record is None:
            raise UserError(f"{mask} was not written by this command. Choose another -o, or add --overwrite.")
        if record["source"] != _fingerprint(scan.files) or record["settings"] != self.settings:
            other = "another scan of this name" if record["settings"] == self.settings else "other weights or options"
            raise UserError(f"{mask} comes from {other}. Choose another -o, or add --overwrite.")
        extras = [".npz"] * self.probabilities + [".seg.dcm"] * scan.is_dicom
        return all((self.folder / f"{scan.name}{ending}").is_file() for ending in extras)

    def write(self, scan: Scan, stored_affine: np.ndarray, image: Volume, found: Prediction, notes: list[str]) -> None:
        """`image` and the prediction have the scan's true geometry. The mask's file gets the scan's own header."""
        structures, path = self.predictor.structures, self.mask(scan.name)
        extras = {ending: self.folder / f"{scan.name}{ending}" for ending in (".npz", ".pkl", ".seg.dcm")}
        for stale in (path, *extras.values()):
            stale.unlink(missing_ok=True)
        with atomic_path(self.reports / f"{scan.name}.png") as partial:
            tumor = structures.get(TUMOR, frozenset())
            draw_outlines(image, found.mask, tumor, is_ct=self.predictor.needs_ct).save(partial, compress_level=1)
        record = {"format_version": FORMAT_VERSION, "scan": scan.name, "notice": NOTICE, "notes": notes}
        record |= asdict(measure(found.mask, structures))
        record |= {"settings": self.settings, "source": _fingerprint(scan.files), "work": round(found.work, 4)}
        write_json(self.reports / f"{scan.name}.json", record)
        mask = Volume(found.mask.array, stored_affine)
        with atomic_path(path) as partial:
            if path.name.endswith(".nii.gz"):
                write_stream(VolumeStream.of(mask), partial)
            else:
                write_volume(mask, partial)
            if found.probabilities is not None:
                properties = self.predictor.model.plans.image_reader_writer_class().read_seg(str(partial))[1]
                with atomic_path(extras[".pkl"]) as pickled, atomic_path(extras[".npz"]) as zipped:
                    pickled.write_bytes(pickle.dumps(properties))
                    np.savez_compressed(zipped, probabilities=found.probabilities)
        if scan.is_dicom:
            self._write_segmentation(scan, found.mask, extras[".seg.dcm"])

    def _write_segmentation(self, scan: Scan, mask: Volume, path: Path) -> None:
        from nnunet_ext.imaging.dicom_seg import write_segmentation  # highdicom is slow to import

        labels, structures = self.predictor.model.labels, self.predictor.structures
        names = [name for name in labels.label_dict if name not in ("background", "ignore")]
        values = labels.regions_class_order if labels.has_regions else [labels.label_dict[name] for name in names]
        segments = {
            value: (name, next((key for key in (TUMOR, LIVER) if value in structures.get(key, ())), None))
            for name, value in zip(names, values, strict=True)
        }
        try:
            write_segmentation(mask, scan.files, segments, path)
        except UserError as error:
            raise UserError(f"{error} Its mask and report are written.") from error

    def summarise(self) -> None:
        """The tables and the page, of every finished scan in the folder."""
        names = in_order(path.stem for path in self.reports.glob("*.json"))
        scans = [record for name in names if (record := self._record(name))]
        totals = ["scan", "liver_ml", "tumor_ml", "tumor_burden"]
        rows = [
            [*(scan[key] for key in totals), None if scan["tumor_ml"] is None else len(scan["lesions"])]
            for scan in scans
        ]
        write_text(self.reports / "scans.csv", csv_text([[*totals, "lesions"], *rows]))
        rows = [
            [scan["scan"], number, lesion["volume_ml"], lesion["diameter_mm"], *lesion["centre_mm"]]
            for scan in scans
            for number, lesion in enumerate(scan["lesions"], start=1)
        ]
        header = ["scan", "lesion", "volume_ml", "diameter_mm", "right_mm", "anterior_mm", "superior_mm"]
        write_text(self.reports / "lesions.csv", csv_text([header, *rows]))
        write_text(self.folder / PAGE, template("scans.html").render(scans=scans, notice=NOTICE))
