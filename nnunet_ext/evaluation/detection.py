"""Matching predicted lesions to the reference's, by a rule that does not depend on their numbering.

A reference lesion is scored against all predicted lesions that overlap it, without their voxels inside other reference
lesions. So the pieces of a split count together, and a merge gives a lesion no credit for its neighbour. A predicted
lesion is a false positive unless it overlaps a detected reference lesion. Precision counts each detected lesion once,
so that breaking it into pieces gains nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np

from nnunet_ext.evaluation.lesions import label_lesions, size_class
from nnunet_ext.evaluation.masks import Mask
from nnunet_ext.evaluation.settings import MetricSettings

IOU_THRESHOLDS = {"iou0": 0.0, "iou50": 0.5}
LISTED_FALSE_POSITIVES = 1000


@dataclass(frozen=True)
class Lesion:
    """A reference lesion, or a predicted one that overlaps none. `pieces` counts the predicted lesions on it."""

    voxels: int
    volume_mm3: float
    dice: float = 0.0
    jaccard: float = 0.0
    pieces: int = 0
    merged: bool = False

    @property
    def size(self) -> str:
        return size_class(self.volume_mm3)


@dataclass(frozen=True)
class Detection:
    """Lesion counts at one IoU threshold, of one case or of many."""

    references: int
    detected: int
    false_positives: int

    @classmethod
    def total(cls, parts: Iterable[Detection]) -> Detection:
        parts = list(parts)
        return cls(*(sum(getattr(part, field.name) for part in parts) for field in fields(cls)))

    @property
    def recall(self) -> float | None:
        return self.detected / self.references if self.references else None

    @property
    def precision(self) -> float | None:
        predicted = self.detected + self.false_positives
        return self.detected / predicted if predicted else None

    @property
    def f1(self) -> float | None:
        if self.precision and self.recall:
            return 2 * self.precision * self.recall / (self.precision + self.recall)
        return 0.0 if self.references or self.false_positives else None


@dataclass(frozen=True)
class LesionScores:
    """One case's lesions, largest first. Only the largest false positives are listed; `detection` counts all."""

    references: tuple[Lesion, ...]
    false_positives: tuple[Lesion, ...]
    detection: dict[str, Detection]


def score_lesions(reference: Mask, prediction: Mask, voxel_mm3: float, settings: MetricSettings) -> LesionScores:
    """Match the lesions of two tumour masks."""
    overlap = (reference & prediction).flat_indices()
    reference_at, reference_voxels = _lesions_at(reference, overlap, settings.connectivity)
    prediction_at, prediction_voxels = _lesions_at(prediction, overlap, settings.connectivity)

    # One entry for each pair of a reference lesion and a predicted piece that overlap.
    stride = max(len(prediction_voxels), 1)
    pairs, shared = np.unique(reference_at * stride + prediction_at, return_counts=True)
    lesion, piece = np.divmod(pairs, stride)

    def per_lesion(values: np.ndarray) -> np.ndarray:
        return np.bincount(lesion, values, len(reference_voxels))

    hit = per_lesion(shared)
    excess = per_lesion(prediction_voxels[piece] - np.bincount(piece, shared)[piece])
    jaccard = hit / (reference_voxels + excess)
    counted = reference_voxels >= settings.min_lesion_voxels
    pieces = per_lesion(np.ones(len(pairs)))
    merged = per_lesion(np.bincount(piece, counted[lesion])[piece] > 1)

    # A piece that overlaps only lesions which are left out is neither true nor false.
    stray = np.delete(prediction_voxels, piece)
    judged = len(stray) + len(np.unique(piece[counted[lesion]]))
    detection = {}
    for name, threshold in IOU_THRESHOLDS.items():
        detected = counted & (jaccard > threshold)
        true = len(np.unique(piece[detected[lesion]]))
        detection[name] = Detection(int(counted.sum()), int(detected.sum()), judged - true)

    columns = (column[counted].tolist() for column in (reference_voxels, jaccard, pieces, merged))
    references = tuple(
        Lesion(voxels, voxels * voxel_mm3, 2 * iou / (1 + iou), iou, int(parts), bool(joined))
        for voxels, iou, parts, joined in sorted(zip(*columns, strict=True), reverse=True)
    )
    largest = np.sort(stray)[::-1][:LISTED_FALSE_POSITIVES].tolist()
    return LesionScores(references, tuple(Lesion(voxels, voxels * voxel_mm3) for voxels in largest), detection)


def _lesions_at(mask: Mask, flat_indices: np.ndarray, connectivity: int) -> tuple[np.ndarray, np.ndarray]:
    """The lesion, counted from 0, at each of some set voxels, and every lesion's size. The large map is dropped."""
    numbers, voxels = label_lesions(mask.unpacked(), connectivity)
    return numbers.ravel()[flat_indices].astype(np.int64) - 1, voxels
