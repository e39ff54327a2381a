"""From a scan's grid to a network's and back, as nnU-Net goes there, a slab at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np
import torch
from nnunetv2.preprocessing.normalization import default_normalization_schemes as schemes
from scipy.ndimage import binary_fill_holes
from torch import Tensor

from nnunet_ext.errors import UserError
from nnunet_ext.imaging.geometry import Box, bounding_box, reoriented
from nnunet_ext.imaging.volume import Volume
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.resampling import NONE, RESAMPLERS, Resampling, along_each, slabs, span

# Whether each of nnU-Net's readers turns a scan to RAS.
READERS = {"SimpleITKIO": False, "NibabelIO": False, "SimpleITKIOWithReorient": True, "NibabelIOWithReorient": True}
CT = "CTNormalization"
VOXELWISE_SCHEMES = (CT, "NoNormalization")
SCHEMES = (*VOXELWISE_SCHEMES, "ZScoreNormalization", "RescaleTo01Normalization")
MOST_VOXELS = 1 << 31


def unsupported(model: Model) -> str | None:
    """What of a model's preprocessing is not reproduced here, if anything."""
    settings, reader = model.configuration.configuration, model.plans.plans["image_reader_writer"]
    if len(settings["patch_size"]) != 3:
        return "is two-dimensional"
    if settings.get("previous_stage"):
        return "is the second stage of a cascade"
    if model.input_channels != 1:
        return f"takes {model.input_channels} images of each case"
    if max(model.labels.all_labels) > 255:
        return "has more than 255 labels"
    steps = (
        (reader, READERS),
        (settings["preprocessor_name"], ["DefaultPreprocessor"]),
        (settings["normalization_schemes"][0], SCHEMES),
        (settings["resampling_fn_data"], RESAMPLERS),
        (settings["resampling_fn_probabilities"], RESAMPLERS),
    )
    return next((f"prepares its images with {name}" for name, known in steps if name not in known), None)


@dataclass(frozen=True)
class Grids:
    """How one scan lies against one model's grid.

    `view` is the scan with its axes in the network's order, and `crop` the part of that which is not all zero.
    """

    model: Model
    view: Volume
    crop: Box
    spacing: list[float]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, scan: Volume, model: Model) -> Self:
        read = reoriented(scan, np.eye(4)) if READERS[model.plans.plans["image_reader_writer"]] else scan
        order = [2 - axis for axis in model.plans.transpose_forward]
        view = Volume(read.array.transpose(order), read.affine[:, [*order, 3]])
        crop = bounding_box(view.array.view(f"u{view.array.itemsize}"))
        spacing, shape = [round(mm, 12) for mm in view.spacing], view.array[crop].shape
        if model.configuration.configuration["resampling_fn_data"] != NONE:
            sizes = zip(spacing, model.configuration.spacing, shape, strict=True)
            shape = tuple(round(old / new * size) for old, new, size in sizes)
        if min(shape) < 2 or prod(shape) > MOST_VOXELS:
            extent = " x ".join(f"{mm * size:.4g}" for mm, size in zip(spacing, view.array[crop].shape, strict=True))
            raise UserError(
                f"Its content measures {extent} mm, which is too {'small' if min(shape) < 2 else 'large'} for a scan. "
                "Check that its header gives the spacing in mm, and that it is a whole volume."
            )
        return cls(model, view, crop, spacing, shape)

    def _resampling(self, *, back: bool) -> Resampling:
        key, step = ("resampling_fn_probabilities", -1) if back else ("resampling_fn_data", 1)
        settings = self.model.configuration.configuration
        shapes, spacings = (self.view.array[self.crop].shape, self.shape), (self.spacing, settings["spacing"])
        return Resampling.of(settings[key], settings[f"{key}_kwargs"], shapes[::step], spacings[::step])  # type: ignore[arg-type]

    def _normalised(self) -> Iterator[Tensor]:
        settings, array = self.model.configuration, self.view.array[self.crop]
        name, masked = settings.normalization_schemes[0], settings.use_mask_for_norm[0]
        scheme = getattr(schemes, name)(masked, self.model.plans.foreground_intensity_properties_per_channel["0"])
        if name not in VOXELWISE_SCHEMES:
            body = binary_fill_holes(array != 0).view(np.int8) - 1 if masked else None
            array = scheme.run(array.astype(np.float32), body)
        for part in slabs(array.shape):
            slab = array[part].astype(np.float32, order="C")
            yield torch.from_numpy(scheme.run(slab) if name in VOXELWISE_SCHEMES else slab)

    def network_input(self, device: torch.device) -> Tensor:
        """The scan cropped, normalised and resampled."""
        return self._resampling(back=False).apply(self._normalised(), device)

    def scores_on_the_scan(self, scores: Tensor, *, everywhere: bool) -> Iterator[tuple[Box, Tensor]]:
        """Slabs of resampled scores, each with its place in `view`. By default, only where one could be positive."""
        resampling = self._resampling(back=True)
        matrices = [matrix.to(scores.device) for matrix in resampling.matrices]
        rows = [slice(0, len(matrix)) for matrix in matrices]
        if not (everywhere or resampling.overshoots):
            positive = (scores.amax(0) > 0).cpu().numpy().view(np.uint8)
            box = bounding_box(positive)
            rows = [span(matrix[:, part].any(1)) for matrix, part in zip(matrices, box, strict=True)]
        matrices = [matrix[part] for matrix, part in zip(matrices, rows, strict=True)]
        if not all(map(len, matrices)):
            return
        columns = [span(matrix.any(0)) for matrix in matrices]
        corner = [crop.start + part.start for crop, part in zip(self.crop, rows, strict=True)]
        for part in slabs(tuple(map(len, matrices))):
            used = span(matrices[0][part].any(0))
            cut = (matrices[0][part, used], matrices[1][:, columns[1]], matrices[2][:, columns[2]])
            slab = along_each(scores[:, used, columns[1], columns[2]].float(), cut, (0, 2, 1))
            starts = (corner[0] + part.start, *corner[1:])
            yield tuple(slice(start, start + size) for start, size in zip(starts, slab.shape[1:], strict=True)), slab
