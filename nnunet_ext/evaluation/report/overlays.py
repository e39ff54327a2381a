"""Axial slices of the worst, median and best cases, with overlap, excess and miss painted on the scan."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.cases import Case, listed
from nnunet_ext.evaluation.labels import Labels
from nnunet_ext.evaluation.report.outline import RADIOLOGICAL, WINDOW_HU
from nnunet_ext.evaluation.result import Result
from nnunet_ext.evaluation.scoring import HeaderRepair, Pair, on_one_grid
from nnunet_ext.imaging.geometry import bounding_box, reoriented
from nnunet_ext.imaging.io import read_labels, read_volume
from nnunet_ext.imaging.volume import Volume

# Told apart with any kind of colour blindness.
COLORS = {"overlap": (0, 190, 140), "excess": (255, 190, 0), "miss": (215, 60, 200)}
_OPACITY = 0.55
_PIXELS = 320
_MARGIN_MM = 25.0


@dataclass(frozen=True)
class Overlay:
    """One slice as PNG data URLs: the bare scan, and then the scan under each method's prediction."""

    structure: str
    rank: str
    case: str
    scan: str
    painted: tuple[str, ...]


def draw_overlays(
    result: Result, cases: Sequence[Case], labels: Sequence[tuple[Labels, Labels]], repair: HeaderRepair
) -> tuple[list[Overlay], list[str]]:
    """The overlays among the cases that have a scan, and a warning if a scan cannot be shown."""
    with_scan = {case.name: (case, case.image) for case in cases if case.image}
    overlays, problems = [], {}
    for structure in result.structures:
        dice = [result.values(name, structure, "dice") for name in result.methods]
        ranked = sorted(sorted(with_scan.keys() & dice[0].keys()), key=lambda case: sum(one[case] for one in dice))
        ranks = {0: "Worst", len(ranked) // 2: "Median", len(ranked) - 1: "Best"} if len(ranked) > 1 else {0: "Only"}
        for position, rank in ranks.items() if ranked else ():
            case, image = with_scan[ranked[position]]
            try:
                scan, *painted = _pictures(case, image, structure, labels, repair)
            except UserError as error:
                problems[case.name] = error
            else:
                overlays.append(Overlay(structure, rank, case.name, scan, tuple(painted)))
    return overlays, [f"No overlay of {listed(problems)}. {next(iter(problems.values()))}"] if problems else []


def _pictures(
    case: Case, image: Path, structure: str, labels: Sequence[tuple[Labels, Labels]], repair: HeaderRepair
) -> list[str]:
    """Of the reference's slice where it and the predictions together cover most, cut to a square around the liver."""
    stored = read_labels(case.reference)

    def seen(volume: Volume, path: Path) -> tuple[Volume, np.ndarray]:
        pair = on_one_grid(case, Pair(stored, volume), path, repair)
        return reoriented(pair.reference, RADIOLOGICAL), reoriented(pair.other, RADIOLOGICAL).array

    views = [seen(read_labels(path), path) for path in case.predictions]
    reference = views[0][0]
    maps = [reference.array, *(array for _, array in views)]
    values = [list(one.structures[structure]) for one in (labels[0][0], *(own for _, own in labels))]
    box = bounding_box(*maps)
    areas = np.array([_slice_areas(one[box], own) for one, own in zip(maps, values, strict=True)])
    k = box[2].start + int(np.lexsort((areas.sum(axis=0), areas[0] > 0))[-1])
    truth, *predictions = (np.isin(one[..., k], own) for one, own in zip(maps, values, strict=True))
    ignored = np.isin(reference.array[..., k], list(labels[0][0].ignored))

    spacing = np.array(reference.spacing[:2])
    ends = np.array([(part.start, part.stop) for part in box[:2]]).T
    field = np.minimum((np.ptp(ends, axis=0) * spacing).max() + 2 * _MARGIN_MM, (spacing * truth.shape).max()) / spacing
    corner = np.clip(ends.mean(axis=0) - field / 2, 0, np.maximum(truth.shape - field, 0))
    extent = (*corner, *(corner + field))

    def resized(plane: np.ndarray, method: Image.Resampling) -> np.ndarray:
        picture = Image.fromarray(np.ascontiguousarray(plane.T, np.uint8))
        return np.asarray(picture.transform((_PIXELS, _PIXELS), Image.Transform.EXTENT, extent, method))

    plane = np.nan_to_num(seen(read_volume(image), image)[1][..., k])
    grey = resized(np.interp(plane, WINDOW_HU, (0, 255)), Image.Resampling.BILINEAR)
    pictures = [grey]
    for predicted in predictions:
        picture = np.dstack([grey] * 3)
        regions = {"overlap": truth & predicted, "excess": predicted & ~truth & ~ignored, "miss": truth & ~predicted}
        for name, region in regions.items():
            inside = resized(region, Image.Resampling.NEAREST) > 0
            picture[inside] = (1 - _OPACITY) * picture[inside] + _OPACITY * np.array(COLORS[name])
        pictures.append(picture)
    return [_data_url(picture) for picture in pictures]


def _slice_areas(labels: np.ndarray, values: list[int]) -> list[int]:
    return [sum(int(np.count_nonzero(plane == value)) for value in values) for plane in np.moveaxis(labels, 2, 0)]


def _data_url(picture: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
