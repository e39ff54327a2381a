"""A recipe's augmentation, as a selection from nnU-Net's transforms plus RMCNet's quarter turns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from batchgeneratorsv2.transforms.base.basic_transform import BasicTransform
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
from batchgeneratorsv2.transforms.utils.pseudo2d import Convert2DTo3DTransform
from batchgeneratorsv2.transforms.utils.random import RandomTransform
from torch import Tensor

from nnunet_ext.training.recipe import Augmentation


class QuarterTurn(BasicTransform):
    """Turns half of the patches by 90°, 180° or 270° in the plane across `slice_axis`."""

    def __init__(self, slice_axis: int | None) -> None:
        super().__init__()
        self.plane = (1, 2) if slice_axis is None else tuple(axis + 1 for axis in range(3) if axis != slice_axis)

    def get_parameters(self, **_: Any) -> dict[str, int]:
        return {"turns": np.random.randint(1, 4) if np.random.uniform() < 0.5 else 0}

    def _apply_to_image(self, img: Tensor, **params: int) -> Tensor:
        return img.rot90(params["turns"], self.plane)

    def _apply_to_segmentation(self, segmentation: Tensor, **params: int) -> Tensor:
        return self._apply_to_image(segmentation, **params)

    def source_size(self, patch: Sequence[int]) -> list[int]:
        """The patch, widened to a square in the plane."""
        side = max(patch[axis - 1] for axis in self.plane)
        return [side if axis in self.plane else size for axis, size in enumerate(patch, start=1)]


def after_the_geometry(transforms: ComposeTransforms, addition: BasicTransform) -> ComposeTransforms:
    """With `addition` where a patch has its final shape, but not yet its changes of intensity."""
    steps = transforms.transforms
    last = max(index for index, step in enumerate(steps) if isinstance(step, SpatialTransform | Convert2DTo3DTransform))
    return ComposeTransforms([*steps[: last + 1], addition, *steps[last + 1 :]])


def select_transforms(
    augmentation: Augmentation,
    stock: ComposeTransforms,
    patch: Sequence[int],
    source: Sequence[int],
    slice_axis: int | None,
) -> tuple[ComposeTransforms, list[int]]:
    """Cut nnU-Net's `stock` pipeline down to `augmentation`, and give the size of the crop to feed it.

    What prepares the labels always stays. So do the cascade's changes to the previous stage's mask.
    """
    if augmentation.type == "nnunet":
        return stock, list(source)
    kept = [t for t in stock.transforms if not isinstance(t, RandomTransform) or hasattr(t.transform, "channel_idx")]
    if augmentation.type == "spatial":
        return ComposeTransforms(kept), list(source)
    for transform in kept:
        if isinstance(transform, SpatialTransform):
            transform.p_rotation = transform.p_scaling = 0  # leaves its central crop
    if augmentation.type == "none":
        return ComposeTransforms(kept), list(patch)
    turn = QuarterTurn(slice_axis)
    return ComposeTransforms([turn, *kept]), turn.source_size(patch)
