"""nnU-Net's patch loader, with the papers' ways to choose a case and a place in it."""

from collections.abc import Mapping, Sequence
from math import ceil, floor
from typing import Any

import numpy as np
import torch
from acvl_utils.cropping_and_padding.bounding_boxes import crop_and_pad_nd
from nnunetv2.training.dataloading.data_loader import nnUNetDataLoader
from scipy.ndimage import find_objects

from nnunet_ext.evaluation.lesions import label_lesions
from nnunet_ext.training.device_transforms import augmented, opening_geometry
from nnunet_ext.training.recipe import Sampling

Box = list[tuple[int, int]]

CACHE_BYTES = 1 << 30
VOXELS_PER_LESION = 16


def liver_slice_range(
    fractions: Sequence[float], properties: Mapping[str, Any], axis: int, size: int
) -> tuple[int, int]:
    """Carry the liver's extent, as fractions of the raw scan, through nnU-Net's cropping and resampling."""
    start, stop = properties["bbox_used_for_cropping"][axis]
    low, high = ((part * properties["shape_before_cropping"][axis] - start) / (stop - start) for part in fractions)
    return max(floor(low * size + 1e-3), 0), min(ceil(high * size - 1e-3), size)


def _extent(mask: np.ndarray) -> Box:
    boxes = find_objects(mask.view(np.uint8))
    return [(part.start, part.stop) for part in boxes[0]] if boxes else [(0, size) for size in mask.shape]


def lesion_locations(lesions: np.ndarray) -> np.ndarray:
    """As many voxels of each lesion, whatever its size, as rows of nnU-Net's `class_locations`."""
    numbers, sizes = label_lesions(lesions)
    voxels = np.argwhere(numbers)
    voxels = voxels[np.argsort(numbers[tuple(voxels.T)], kind="stable")]
    spread = (np.arange(VOXELS_PER_LESION) + 0.5) / VOXELS_PER_LESION
    chosen = (np.cumsum(sizes) - sizes)[:, None] + (sizes[:, None] * spread).astype(int)
    return np.pad(voxels[chosen.ravel()], ((0, 0), (1, 0)))


class PatchLoader(nnUNetDataLoader):
    """With a default `Sampling` it draws what nnU-Net's loader draws.

    It keeps up to `cache_bytes` of cases decompressed, and leaves its transforms all of the process's threads.

    Args:
        liver_slices: each case's liver extent along `slice_axis`, as the converters record it. For a case without
            one, the extent of its labels serves.
        lesion_labels: the label values that `by_lesion` sampling counts as lesions.
        only_crop: leave the transforms to `AugmentedOnDevice`.
    """

    def __init__(
        self,
        *arguments: Any,
        sampling: Sampling,
        slice_axis: int,
        liver_slices: Mapping[str, Sequence[float]],
        lesion_labels: frozenset[int] = frozenset(),
        cache_bytes: int = 0,
        only_crop: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
        self.sampling, self.slice_axis, self.liver_slices = sampling, slice_axis, liver_slices
        self.lesion_labels, self.cache_bytes = lesion_labels, cache_bytes
        self.only_crop, self.geometry = only_crop, opening_geometry(self.transforms)
        self.batches_drawn = 0
        self.order_seed = int(np.random.randint(2**31))
        self._cases: dict[str, tuple] = {}
        self._regions: dict[str, Box] = {}
        self._lesions: dict[str, np.ndarray] = {}

    def get_indices(self) -> list[str]:
        """In `cases` epochs, every case comes once in each epoch's worth of batches."""
        if self.sampling.epoch != "cases":
            return super().get_indices()
        epoch, position = divmod(self.batches_drawn, ceil(len(self.indices) / self.batch_size))
        order = np.random.default_rng([self.order_seed, self.thread_id, epoch]).permutation(len(self.indices))
        drawn = order.take(range(position * self.batch_size, (position + 1) * self.batch_size), mode="wrap")
        return [self.indices[number] for number in drawn]

    def _case(self, name: str) -> tuple:
        if name in self._cases:
            return self._cases[name]
        data, labels, previous, properties = self._data.load_case(name)
        size = (4 * data.shape[0] + 4) * int(np.prod(data.shape[1:]))
        if size > self.cache_bytes:
            return data, labels, previous, properties
        self.cache_bytes -= size
        self._cases[name] = (data[:], labels[:], None if previous is None else previous[:], properties)
        return self._cases[name]

    def _region(self, name: str, data: Any, labels: Any, properties: dict) -> Box:
        """The part of a case that the paper would have cropped to."""
        if name not in self._regions:
            region = [(0, size) for size in data.shape[1:]]
            if self.sampling.body_only:
                image = data[0]
                region = _extent(image > image.min() + 0.05 * np.ptp(image))
            axis = self.slice_axis
            if self.sampling.liver_slices_only and name in self.liver_slices:
                region[axis] = liver_slice_range(self.liver_slices[name], properties, axis, data.shape[axis + 1])
            elif self.sampling.liver_slices_only:
                region[axis] = _extent(labels[0] > 0)[axis]
            self._regions[name] = region
        return self._regions[name]

    def _locations(self, name: str, labels: Any, stock: dict) -> dict:
        """The voxels of each class or region that a foreground patch can be centred on."""
        key = next((key for key in stock if set(np.ravel(key).tolist()) == self.lesion_labels), None)
        if not self.sampling.by_lesion or key is None or not len(stock[key]):
            return stock
        if name not in self._lesions:
            self._lesions[name] = lesion_locations(np.isin(labels[0], list(self.lesion_labels)))
        return stock | {key: self._lesions[name]}

    def _confined(self, corner: list[int], region: Box, shape: Sequence[int], *, keep_place: bool) -> list[int]:
        """Move a crop so that its patch lies inside `region`, or covers it where the region is the smaller."""
        moved = list(corner)
        for axis, (start, stop) in enumerate(region):
            if stop - start < shape[axis]:
                margin = self.patch_size[axis] // 2 - self.final_patch_size[axis] // 2
                first, last = sorted((start - margin, stop - self.final_patch_size[axis] - margin))
                moved[axis] = min(max(corner[axis], first), last) if keep_place else np.random.randint(first, last + 1)
        return moved

    def _crop(self, name: str, *, foreground: bool) -> dict[str, Any]:
        data, labels, previous, properties = self._case(name)
        shape = data.shape[1:]
        corner, _ = self.get_bbox(shape, foreground, self._locations(name, labels, properties["class_locations"]))
        region = self._region(name, data, labels, properties)
        corner = self._confined(corner, region, shape, keep_place=foreground or self.has_ignore)
        box, drawn = [[start, start + size] for start, size in zip(corner, self.patch_size, strict=True)], {}
        if self.geometry:
            drawn["affine"] = self.geometry.draw()
            box = self.geometry.needed(box, drawn["affine"])
        image = torch.from_numpy(crop_and_pad_nd(data, box, 0)).to(torch.float32, copy=name in self._cases)
        masks = [crop_and_pad_nd(labels, box, -1, cast_cropped_to=np.int16)]
        if previous is not None:
            masks.append(crop_and_pad_nd(previous, box, -1, cast_cropped_to=np.int16)[None])
        mask = torch.from_numpy(np.concatenate(masks, dtype=np.int16))
        if self.patch_size_was_2d:
            image, mask = image[:, 0], mask[:, 0]
        return drawn | {"image": image, "segmentation": mask}

    def generate_train_batch(self) -> dict[str, Any]:
        names = self.get_indices()
        self.batches_drawn += 1
        crops = (self._crop(name, foreground=self.get_do_oversample(i)) for i, name in enumerate(names))
        return {"keys": names} | ({"crops": list(crops)} if self.only_crop else augmented(crops, self.transforms))
