"""nnU-Net's resamplers as one matrix for each axis.

Each of them is linear and treats the axes separately, so three matrix products give its result: in float32, on any
device, and for any part of a volume.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np
import torch
from scipy.ndimage import zoom
from torch import Tensor
from torch.nn.functional import interpolate

SPLINE, TORCH, NONE = "resample_data_or_seg_to_shape", "resample_torch_fornnunet", "no_resampling_hack"
RESAMPLERS = (SPLINE, TORCH, NONE)
ANISOTROPY = 3
NEGLIGIBLE = 1e-9
SLAB_VOXELS = 1 << 21
FLOAT32_UP_TO = 1 << 26


def storage_type(shape: tuple[int, ...]) -> torch.dtype:
    """Large volumes are kept in float16, as nnU-Net keeps all of its logits."""
    return torch.float32 if prod(shape) <= FLOAT32_UP_TO else torch.float16


def slabs(shape: tuple[int, ...]) -> Iterator[slice]:
    """Runs along the first axis that are small enough to stay in a cache."""
    step = max(SLAB_VOXELS // prod(shape[1:]), 1)
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))


def span(flags: Tensor) -> slice:
    """From the first true flag to the last."""
    indices = flags.nonzero()
    return slice(int(indices[0]), int(indices[-1]) + 1) if len(indices) else slice(0, 0)


def _spline_matrix(old: int, new: int, order: int) -> Tensor:
    matrix = zoom(np.eye(old), (new / old, 1), order=order, mode="nearest", grid_mode=True)
    return torch.from_numpy(np.where(np.abs(matrix) < NEGLIGIBLE, 0, matrix)).float()  # denormals are slow


def _torch_matrix(old: int, new: int, mode: str) -> Tensor:
    return interpolate(torch.eye(old)[None], new, mode=mode)[0].T.contiguous()


def _thick_axis(settings: Mapping[str, Any], old: Sequence[float], new: Sequence[float]) -> int | None:
    """The axis that nnU-Net resamples apart from the others, if there is one."""
    forced = settings["force_separate_z"]
    limit = settings.get("separate_z_anisotropy_threshold", ANISOTROPY)
    for spacing in (old, new):
        if forced or (forced is None and max(spacing) / min(spacing) > limit):
            thickest = [axis for axis, mm in enumerate(spacing) if mm == max(spacing)]
            return thickest[0] if len(thickest) == 1 else None
    return None


def along(values: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """Apply `matrix` to one of the last three axes of `values`."""
    matrix = matrix.to(values.device)
    if axis == 0:
        return (matrix @ values.flatten(-2)).unflatten(-1, values.shape[-2:])
    return matrix @ values if axis == 1 else values @ matrix.T


def along_each(values: Tensor, matrices: Sequence[Tensor], order: Sequence[int]) -> Tensor:
    """Apply one matrix to each of the last three axes. Their `order` decides only the cost."""
    for axis in order:
        values = along(values, matrices[axis], axis)
    return values


@dataclass(frozen=True)
class Resampling:
    """`matrices[axis]` has a row for each new position and a column for each old one.

    A resampler that `overshoots` has its result clipped to the range of its input: slice by slice along `thick_axis`,
    and otherwise as a whole.
    """

    matrices: tuple[Tensor, ...]
    thick_axis: int | None
    overshoots: bool

    @classmethod
    def of(
        cls,
        name: str,
        settings: Mapping[str, Any],
        shapes: tuple[Sequence[int], Sequence[int]],
        spacings: tuple[Sequence[float], Sequence[float]],
    ) -> Self:
        """From a resampler's name and keywords in plans. `shapes` and `spacings` are the old and then the new."""
        thick = _thick_axis({"force_separate_z": False if name == SPLINE else None} | dict(settings), *spacings)
        order = settings.get("order", 3) if name == SPLINE else 1

        def matrix(axis: int, old: int, new: int) -> Tensor:
            if old == new or name == NONE:
                return torch.eye(old)
            if name == SPLINE:
                return _spline_matrix(old, new, settings.get("order_z", 0) if axis == thick else order)
            if thick is None:
                return _torch_matrix(old, new, "linear")
            mode = settings.get("aniso_axis_mode", "nearest-exact") if axis == thick else settings.get("mode", "linear")
            return _torch_matrix(old, new, mode)

        return cls(
            tuple(matrix(axis, *sizes) for axis, sizes in enumerate(zip(*shapes, strict=True))), thick, order > 1
        )

    def apply(self, source: Iterable[Tensor], device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
        """The volume that `source` gives as float32 slabs along its first axis, resampled."""
        first, second, third = (matrix.to(device) for matrix in self.matrices)
        thick, shape = self.thick_axis, tuple(map(len, self.matrices))
        planes = torch.empty(first.shape[1], *shape[1:], dtype=dtype or storage_type(shape), device=device)
        others, ranges, done = tuple(axis for axis in range(3) if axis != thick), [], 0
        for slab in source:
            slab = slab.to(device)
            planes[done : done + len(slab)] = along(along(slab, second, 1), third, 2)
            done += len(slab)
            if self.overshoots:
                ranges.append(torch.stack([slab.amin(others, keepdim=True), slab.amax(others, keepdim=True)]))
        image = planes.new_empty(shape)
        for part in slabs(shape):
            used = span(first[part].any(0))
            image[part] = along(planes[used].float(), first[part, used], 0)
        if ranges:
            low, high = torch.cat(ranges, dim=1)
            if thick != 0:
                low, high = low.amin(0, keepdim=True), high.amax(0, keepdim=True)
            if thick is not None:
                low, high = (along(limit, self.matrices[thick], thick) for limit in (low, high))
            image.clamp_(low.to(image.dtype), high.to(image.dtype))
        return image
