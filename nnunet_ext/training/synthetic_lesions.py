"""Made-up hypodense lesions, painted into the healthy liver of training patches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from batchgeneratorsv2.transforms.base.basic_transform import BasicTransform
from torch import Tensor
from torch.nn.functional import interpolate

MOST_LESIONS = 6
RADIUS_MM = (4, 15)
CONTRAST_HU = (15, 65)
EDGE_MM = (0.75, 1.8)
ELONGATION = 0.25
ROUGHNESS = 0.2
MOTTLE = 0.25
REACH = 2.0
SMALLEST_LIVER_MM3 = 50e3


def _smooth_noise(knots: int, like: Tensor) -> Tensor:
    coarse = torch.randn(1, 1, *[knots] * 3).to(like.device)
    return interpolate(coarse, like.shape, mode="trilinear", align_corners=True)[0, 0]


class SyntheticLesions(BasicTransform):
    """Darkens rough ellipsoids and labels them as tumour. The scan's own noise stays, and vessels fade.

    Args:
        intensities: the plans' statistics of the first channel, by which nnU-Net normalised its Hounsfield units.
    """

    def __init__(self, liver: int, tumor: int, spacing: Sequence[float], intensities: Mapping[str, float]) -> None:
        super().__init__()
        self.liver, self.tumor, self.spacing, self.unit_hu = liver, tumor, np.array(spacing), intensities["std"]
        self.darkest = (intensities["percentile_00_5"] - intensities["mean"]) / self.unit_hu

    def apply(self, sample: dict[str, Tensor], **_: Any) -> dict[str, Tensor]:
        healthy = (sample["segmentation"][0] == self.liver).nonzero()
        if len(healthy) * self.spacing.prod() < SMALLEST_LIVER_MM3:
            return sample
        image, labels = sample["image"].clone(), sample["segmentation"].clone()
        spread, mean = torch.std_mean(image[0][healthy.unbind(1)])
        contrast = np.random.uniform(*CONTRAST_HU) / self.unit_hu
        for index in np.random.randint(len(healthy), size=np.random.randint(1, MOST_LESIONS + 1)):
            self._paint(image[0], labels[0], np.array(healthy[index].tolist()), contrast, mean + spread)
        return sample | {"image": image, "segmentation": labels}

    def _paint(self, image: Tensor, labels: Tensor, voxel: np.ndarray, contrast: float, bright: Tensor) -> None:
        radius = np.exp(np.random.uniform(*np.log(RADIUS_MM)))
        radii = radius * np.exp(np.random.uniform(-ELONGATION, ELONGATION, 3)) / self.spacing
        reach, centre = np.ceil(REACH * radii).astype(int), voxel + np.random.uniform(-0.5, 0.5, 3)
        box = tuple(map(slice, np.maximum(voxel - reach, 0), np.minimum(voxel + reach + 1, image.shape), strict=True))
        squares = sum(
            ((axis - at) / length) ** 2 for axis, at, length in zip(np.ogrid[box], centre, radii, strict=True)
        )
        values, inside = image[box], labels[box] == self.liver
        depth_mm = radius * (1 - values.new_tensor(np.sqrt(squares)) + ROUGHNESS * _smooth_noise(5, values))
        cover = torch.sigmoid(depth_mm / np.random.uniform(*EDGE_MM)) * inside
        darkening = contrast * np.random.uniform(0.8, 1.25) * (1 + MOTTLE * _smooth_noise(7, values))
        values -= (cover * (darkening + (values - bright).clamp(min=0))).minimum((values - self.darkest).clamp(min=0))
        labels[box][cover > 0.5] = self.tumor
