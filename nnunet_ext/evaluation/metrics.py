"""Every per-case metric, from two label arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.detection import LesionScores, score_lesions
from nnunet_ext.evaluation.distances import SurfaceDistances
from nnunet_ext.evaluation.labels import LITS_LABELS, LIVER, TUMOR, Labels
from nnunet_ext.evaluation.masks import Mask, cropped
from nnunet_ext.evaluation.settings import DEFAULT_SETTINGS, MetricSettings
from nnunet_ext.imaging.geometry import bounding_box, memory_order
from nnunet_ext.imaging.io import as_labels


@dataclass(frozen=True, kw_only=True)
class StructureScores:
    """Overlaps are fractions and distances are in mm. None is undefined, because a mask is empty."""

    dice: float | None
    jaccard: float | None
    voe: float | None
    hd: float | None
    hd95: float | None
    hd95_max: float | None
    assd: float | None
    rmsd: float | None
    nsd: float | None
    precision: float | None
    recall: float | None
    rvd: float | None
    reference_ml: float
    prediction_ml: float
    reference_voxels: int
    prediction_voxels: int
    overlap_voxels: int


@dataclass(frozen=True)
class CaseScores:
    """`diagonal_mm` is the image's diagonal: the distance at which summaries count a structure that one side lacks."""

    structures: dict[str, StructureScores]
    lesions: LesionScores | None
    diagonal_mm: float

    @property
    def tumor_burden(self) -> tuple[float, float] | None:
        """Tumour over liver volume, in the reference and in the prediction. No predicted liver is a burden of 0."""
        liver, tumor = self.structures.get(LIVER), self.structures.get(TUMOR)
        if not (liver and tumor and liver.reference_voxels):
            return None
        predicted = _ratio(tumor.prediction_voxels, liver.prediction_voxels) or 0.0
        return tumor.reference_voxels / liver.reference_voxels, predicted


@dataclass(frozen=True)
class CaseMasks:
    """Each structure's reference and prediction, cropped and packed, so that the label arrays can be let go."""

    pairs: dict[str, tuple[Mask, Mask]]
    spacing: tuple[float, ...]
    diagonal_mm: float

    @classmethod
    def of(
        cls, reference: np.ndarray, prediction: np.ndarray, spacing: Sequence[float], labels: tuple[Labels, Labels]
    ) -> CaseMasks:
        """From uint8 arrays on one grid, for the structures that both sides' `labels` have."""
        diagonal_mm = math.hypot(*(size * step for size, step in zip(reference.shape, spacing, strict=True)))
        order, box = memory_order(reference), bounding_box(reference, prediction)
        reference, prediction = reference[box].transpose(order), prediction[box].transpose(order)
        labels[0].check(reference, "reference")
        labels[1].check(prediction, "prediction")
        ignored = Mask.of(reference, labels[0].ignored)
        pairs = {
            structure: cropped(
                Mask.of(reference, values), Mask.of(prediction, labels[1].structures[structure]) - ignored
            )
            for structure, values in labels[0].structures.items()
            if structure in labels[1].structures
        }
        return cls(pairs, tuple(float(spacing[axis]) for axis in order), diagonal_mm)

    def score(self, settings: MetricSettings) -> CaseScores:
        structures = {name: _score_structure(*pair, self.spacing, settings) for name, pair in self.pairs.items()}
        lesions = score_lesions(*self.pairs[TUMOR], math.prod(self.spacing), settings) if TUMOR in self.pairs else None
        return CaseScores(structures, lesions, self.diagonal_mm)


def score_arrays(
    reference: np.ndarray,
    prediction: np.ndarray,
    spacing: Sequence[float],
    *,
    reference_labels: Labels = LITS_LABELS,
    prediction_labels: Labels | None = None,
    settings: MetricSettings = DEFAULT_SETTINGS,
) -> CaseScores:
    """Score two 3D label arrays on one grid. `spacing` gives the mm along each of their axes, in their order.

    The prediction's labels are the reference's unless given.
    """
    if reference.ndim != 3 or reference.shape != prediction.shape or not reference.size:
        raise UserError(f"The arrays have the shapes {reference.shape} and {prediction.shape}. Give one 3D shape.")
    if len(spacing) != 3 or not all(0 < step < math.inf for step in spacing):
        raise UserError(f"The spacing is {spacing}. Give three positive lengths in mm, in the order of the axes.")
    arrays = as_labels(reference, "The reference"), as_labels(prediction, "The prediction")
    return CaseMasks.of(*arrays, spacing, (reference_labels, prediction_labels or reference_labels)).score(settings)


def _score_structure(
    reference: Mask, prediction: Mask, spacing: tuple[float, ...], settings: MetricSettings
) -> StructureScores:
    expected, predicted, overlap = reference.count(), prediction.count(), (reference & prediction).count()
    union = expected + predicted - overlap
    distances = SurfaceDistances.between(reference, prediction, spacing) if expected and predicted else None
    voxel_ml = math.prod(spacing) / 1000
    return StructureScores(
        dice=_ratio(2 * overlap, expected + predicted),
        jaccard=_ratio(overlap, union),
        voe=_ratio(union - overlap, union),
        hd=distances.largest() if distances else None,
        hd95=distances.pooled_percentile(95) if distances else None,
        hd95_max=distances.larger_percentile(95) if distances else None,
        assd=distances.power_mean(1) if distances else None,
        rmsd=distances.power_mean(2) if distances else None,
        nsd=distances.share_within(settings.tolerance_mm) if distances else _ratio(0, union),
        precision=_ratio(overlap, predicted),
        recall=_ratio(overlap, expected),
        rvd=_ratio(predicted - expected, expected),
        reference_ml=expected * voxel_ml,
        prediction_ml=predicted * voxel_ml,
        reference_voxels=expected,
        prediction_voxels=predicted,
        overlap_voxels=overlap,
    )


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
