"""From files and folders of scans to masks, measurements and pictures."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from nnunet_ext.errors import UserError
from nnunet_ext.imaging.scans import Scan, find_scans
from nnunet_ext.imaging.volume import Volume
from nnunet_ext.inference.predictor import Prediction, Predictor
from nnunet_ext.workflows.prediction_folder import PredictionFolder
from nnunet_ext.workflows.raw_lits import true_scan

SCAN_ERRORS = (UserError, OSError, MemoryError, RuntimeError)


@dataclass
class Outcome:
    """Each scan by its name: the masks that are new, those that were already there, and why the others have none."""

    predicted: dict[str, Path] = field(default_factory=dict)
    skipped: dict[str, Path] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)


def _check(scan: Scan, scans: list[Scan], names: Counter[str], folder: PredictionFolder) -> None:
    mask = folder.mask(scan.name)
    if names[scan.name.casefold()] > 1:
        rivals = " and ".join(str(other.files[0]) for other in scans if other.name.casefold() == scan.name.casefold())
        raise UserError(f"{rivals} would share the mask {mask.name}. Rename one.")
    if mask.exists() and any(other.files[0].exists() and mask.samefile(other.files[0]) for other in scans):
        raise UserError(f"Its mask would overwrite the input {mask}. Choose another -o.")
    if scan.is_dicom and scan.modality != "CT" and folder.predictor.needs_ct:
        raise UserError(f"Its modality is {scan.modality}, and the model needs CT.")


def predict(
    source: Path,
    output: Path,
    predictor: Predictor,
    *,
    probabilities: bool = False,
    overwrite: bool = False,
    announce: Callable[[str], None] = lambda _: None,
) -> Outcome:
    """Segment every scan in `source` that `output` lacks. A scan that fails does not stop the others.

    While one scan is computed, the next is read and the last is written. `announce` is told of each as it ends.
    """
    scans, not_scans = find_scans(source, ignore=output)
    folder, outcome = PredictionFolder(output, predictor, probabilities=probabilities, overwrite=overwrite), Outcome()
    scans = [scan for scan in scans if not folder.wrote(scan.files[0])] or scans
    folder.prepare()
    for line in not_scans:
        announce(f"Left out: {line}")

    def fail(scan: Scan, error: Exception) -> None:
        outcome.failed[scan.name] = str(error) or "There is too little memory for it."
        announce(f"{scan.name}: FAILED. {outcome.failed[scan.name]}")

    names, waiting = Counter(scan.name.casefold() for scan in scans), []
    for scan in scans:
        try:
            _check(scan, scans, names, folder)
            if folder.is_finished(scan):
                outcome.skipped[scan.name] = folder.mask(scan.name)
            else:
                waiting.append(scan)
        except SCAN_ERRORS as error:
            fail(scan, error)

    def finish(number: int, scan: Scan, stored: Volume, image: Volume, found: Prediction, notes: list[str]) -> None:
        try:
            folder.write(scan, stored.affine, image, found, notes)
        except SCAN_ERRORS as error:
            return fail(scan, error)
        outcome.predicted[scan.name] = folder.mask(scan.name)
        return announce(" ".join([f"{scan.name}: done ({number} of {len(waiting)}).", *notes]))

    with ThreadPoolExecutor(2) as pool:
        reading = [pool.submit(scan.read) for scan in waiting[:1]]
        writing: list[Future] = []
        for number, scan in enumerate(waiting, start=1):
            try:
                reading[0].exception()  # waits, so that only one scan is ever being read
                reading += [pool.submit(following.read) for following in waiting[number : number + 1]]
                stored = reading.pop(0).result()
                image, notes = true_scan(scan.name, stored)
                found = predictor.predict(image, probabilities=probabilities)
            except SCAN_ERRORS as error:
                fail(scan, error)
                continue
            if writing:
                writing.pop().result()
            writing.append(pool.submit(finish, number, scan, stored, image, found, notes))
            del stored, image, found
        for last in writing:
            last.result()
    folder.summarise()
    return outcome
