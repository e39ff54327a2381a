"""nnU-Net's augmentation on whichever device a patch is on.

Most of batchgeneratorsv2's transforms already run anywhere. Those that do not are replaced by ones that make the same
random draws and give the same result.
"""

from collections.abc import Iterable, Iterator
from copy import copy
from itertools import product
from typing import Any

import numpy as np
import torch
from batchgeneratorsv2.transforms.base.basic_transform import BasicTransform, ImageOnlyTransform
from batchgeneratorsv2.transforms.noise.gaussian_blur import GaussianBlurTransform, _build_kernel
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
from batchgeneratorsv2.transforms.utils.pseudo2d import Convert3DTo2DTransform
from batchgeneratorsv2.transforms.utils.random import RandomTransform
from batchgeneratorsv2.transforms.utils.seg_to_regions import ConvertSegmentationToRegionsTransform
from torch import Tensor
from torch.nn.functional import grid_sample
from torch.utils.data import default_collate

OUTSIDE = -1
PURE = 1e-3
BLUR_WIDTH_IN_SIGMAS = 6


def _vote(labels: Tensor, channels: Tensor, positions: Tensor) -> Tensor:
    """The label with the greatest linear weight among the voxels around each position."""
    corners = torch.tensor(list(product((0, 1), repeat=positions.shape[1])), device=labels.device)
    voxels, shape = positions.floor().long()[:, None] + corners, torch.tensor(labels.shape[1:], device=labels.device)
    weights = (1 - (voxels - positions[:, None]).abs()).prod(2)
    inside = voxels.clamp(min=0).minimum(shape - 1)
    around = labels[(channels[:, None], *inside.unbind(2))].masked_fill((voxels != inside).any(2), OUTSIDE)
    votes = ((around[:, :, None] == around[:, None]) * weights[:, None]).sum(2)
    return around.gather(1, votes.argmax(1, keepdim=True))[:, 0]


class RotateAndScale(BasicTransform):
    """nnU-Net interpolates a mask of each label. This interpolates once, and votes only where labels meet."""

    def __init__(self, stock: SpatialTransform) -> None:
        super().__init__()
        self.patch, self.draws = list(stock.patch_size), copy(stock)
        self.draws.patch_size = [1] * len(self.patch)  # so that it builds no grid of its own

    def draw(self) -> np.ndarray | None:
        """The matrix from a patch's voxels to its source's, or None for a plain central crop."""
        return self.draws.get_parameters(image=torch.empty(1, *self.draws.patch_size))["affine"]

    def needed(self, box: list[list[int]], affine: np.ndarray | None) -> list[list[int]]:
        """The middle of the source `box` that gives the same patch as all of it. Leading axes are left whole."""
        whole, patch = len(box) - len(self.patch), np.array(self.patch)
        starts, stops = np.array(box[whole:]).T
        if affine is None:
            starts = starts + (stops - starts) // 2 - patch // 2
            stops = starts + patch
        else:
            spare = np.maximum((stops - starts - 1 - np.abs(affine) @ (patch - 1)) // 2 - 1, 0).astype(int)
            starts, stops = starts + spare, stops - spare
        return box[:whole] + np.stack([starts, stops], axis=1).tolist()

    def get_parameters(self, **sample: Any) -> dict[str, Any]:
        return {"affine": sample["affine"] if "affine" in sample else self.draw()}

    def apply(self, sample: dict[str, Tensor], **params: Any) -> dict[str, Tensor]:
        image, labels, patch = sample["image"], sample["segmentation"], self.patch
        if params["affine"] is None:
            starts = [size // 2 - width // 2 for size, width in zip(image.shape[1:], patch, strict=True)]
            middle = (slice(None), *(slice(start, start + width) for start, width in zip(starts, patch, strict=True)))
            return sample | {"image": image[middle].contiguous(), "segmentation": labels[middle].contiguous()}

        # grid_sample wants the last axis first, and -1 to 1 across the source.
        sizes = image.new_tensor(image.shape[1:])
        steps = (image.new_tensor(params["affine"]) * 2 / sizes[:, None]).flip(0).T
        grid = image.new_zeros(len(patch))
        for width, step in zip(patch, steps, strict=True):
            grid = grid.unsqueeze(-2) + (torch.arange(width, device=image.device) - (width - 1) / 2)[:, None] * step
        # Its CPU kernel gives each thread one item of a batch.
        parts = max(n for n in range(1, min(torch.get_num_threads(), patch[0]) + 1) if patch[0] % n == 0)
        source = image.new_empty(len(image) + 2 * len(labels), *image.shape[1:])
        groups = [len(image), len(labels), len(labels)]
        intensities, shifted, squares = source.split(groups)
        intensities.copy_(image)
        torch.square(shifted.copy_(labels).sub_(OUTSIDE), out=squares)
        sampled = grid_sample(source.expand(parts, *source.shape), grid.unflatten(0, (parts, -1)), align_corners=False)
        image, mean, mean_square = sampled.transpose(0, 1).flatten(1, 2).split(groups)
        result = mean.round().to(labels.dtype) + OUTSIDE
        mixed = (mean_square - mean.square() > PURE).nonzero(as_tuple=True)
        result[mixed] = _vote(labels, mixed[0], ((grid[mixed[1:]].flip(1) + 1) * sizes - 1) / 2)
        return sample | {"image": image.contiguous(), "segmentation": result}


class Blur(ImageOnlyTransform):
    """As a matrix product along each axis."""

    def __init__(self, stock: GaussianBlurTransform) -> None:
        super().__init__()
        self.draws = stock

    def get_parameters(self, **sample: Any) -> dict[str, Any]:
        return self.draws.get_parameters(**sample)

    def _apply_to_image(self, img: Tensor, **params: Any) -> Tensor:
        for channel, sigmas in zip(params["apply_to_channel"].nonzero().flatten(), params["sigmas"], strict=True):
            values = img[channel]
            for size, sigma in zip(img.shape[1:], sigmas, strict=True):
                kernel = _build_kernel(sigma, BLUR_WIDTH_IN_SIGMAS)
                reached = torch.arange(size)[:, None] + torch.arange(len(kernel)) - len(kernel) // 2
                reflected = (size - 1 - (size - 1 - reached.abs()).abs()).clamp(min=0)
                matrix = torch.zeros(size, size).scatter_add_(1, reflected, kernel.expand(size, -1))
                values = torch.tensordot(values, matrix.to(img.device), dims=([0], [1]))  # moves that axis last
            img[channel] = values
        return img


def on_device(stock: ComposeTransforms, device: torch.device) -> ComposeTransforms:
    """nnU-Net's pipeline for patches on `device`. A transform that a subclass has set up otherwise is left as it is."""

    def replaced(transform: Any) -> Any:
        if isinstance(transform, RandomTransform):
            return RandomTransform(replaced(transform.transform), transform.apply_probability)
        if type(transform) is SpatialTransform:
            unusual = transform.p_elastic_deform or transform.random_crop or transform.padding_mode_image != "zeros"
            modes = (transform.mode_image, transform.mode_seg, transform.border_mode_seg, transform.padding_value_seg)
            if not unusual and modes == ("bilinear", "bilinear", "constant", OUTSIDE):
                return RotateAndScale(transform)
        if type(transform) is GaussianBlurTransform and not transform.synchronize_channels:
            return Blur(transform)
        if isinstance(transform, ConvertSegmentationToRegionsTransform):
            transform = copy(transform)
            transform.regions = [region.to(device) for region in transform.regions]
        return transform

    return ComposeTransforms([replaced(transform) for transform in stock.transforms])


def opening_geometry(transforms: ComposeTransforms) -> RotateAndScale | None:
    """The rotation and scaling, if nothing comes before it. A loader can then draw it, and read only what it needs."""
    first = next((step for step in transforms.transforms if not isinstance(step, Convert3DTo2DTransform)), None)
    return first if isinstance(first, RotateAndScale) else None


def augmented(crops: Iterable[dict[str, Any]], transforms: ComposeTransforms) -> dict[str, Any]:
    """One batch, as a trainer takes it."""
    with torch.no_grad():
        samples = [transforms(**crop) for crop in crops]
    images, targets = default_collate([(sample["image"], sample["segmentation"]) for sample in samples])
    return {"data": images, "target": targets}


class AugmentedOnDevice(Iterator[dict[str, Any]]):
    """Batches of bare `crops` from `source`, moved to `device` and transformed there."""

    def __init__(self, source: Iterator[dict[str, Any]], transforms: ComposeTransforms, device: torch.device) -> None:
        self.source, self.transforms, self.device = source, on_device(transforms, device), device

    def __next__(self) -> dict[str, Any]:
        batch = next(self.source)
        crops = [
            crop | {key: crop[key].to(self.device, non_blocking=True) for key in ("image", "segmentation")}
            for crop in batch.pop("crops")
        ]
        return batch | augmented(crops, self.transforms)
