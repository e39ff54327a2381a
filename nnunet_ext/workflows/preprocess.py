"""nnU-Net's preprocessing, with its resamplers replaced by their matrices."""

import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from nnunetv2.utilities.utils import get_filenames_of_train_images_and_targets

from nnunet_ext.files import atomic_path, read_json
from nnunet_ext.inference.resampling import SPLINE, TORCH, Resampling, slabs
from nnunet_ext.paths import dataset_folder, environment

CPU = torch.device("cpu")
PLANNED_KEYWORDS = {"is_seg", "order", "order_z", "force_separate_z"}
TIE = 1e-5


def _resample_image(
    name: str, settings: dict[str, Any], image: np.ndarray, shape: Sequence[int], *spacings: Any
) -> np.ndarray:
    resampling = Resampling.of(name, settings, (image.shape[1:], shape), spacings)
    channels = torch.from_numpy(image)
    return np.stack([resampling.apply((one[part] for part in slabs(one.shape)), CPU, one.dtype) for one in channels])


def _resample_labels(
    name: str, settings: dict[str, Any], labels: np.ndarray, shape: Sequence[int], *spacings: Any
) -> np.ndarray:
    """The label of greatest linear weight. In a tie, nnU-Net's splines take the nearest, its torch the lowest."""
    volume, shapes = torch.from_numpy(labels[0].astype(np.int16)), (labels.shape[1:], shape)
    resampling, nearest = Resampling.of(name, settings, shapes, spacings), volume
    if name == SPLINE:
        for axis, matrix in enumerate(Resampling.of(SPLINE, {"order": 0}, shapes, spacings).matrices):
            nearest = nearest.index_select(axis, matrix.argmax(1))
    result, best = volume.new_zeros(tuple(shape)), torch.zeros(tuple(shape))
    for label in np.unique(volume.numpy()).tolist():
        indicator = ((volume[part] == label).float() for part in slabs(volume.shape))
        weight = resampling.apply(indicator, CPU, best.dtype)
        if name == SPLINE:
            weight.add_(nearest == label, alpha=2 * TIE)
        result.masked_fill_(weight > best, label)
        torch.maximum(best, weight.add_(TIE), out=best)
    return result[None].numpy()


class MatrixConfiguration(ConfigurationManager):
    """A resampler that was set up otherwise than by a planner stays nnU-Net's."""

    def _replaced(self, key: str, function: Callable, *, highest_order: int) -> Callable | None:
        name, settings = self.configuration[key], self.configuration[f"{key}_kwargs"]
        planned = name in (SPLINE, TORCH) and settings.keys() <= PLANNED_KEYWORDS and not settings.get("order_z")
        order = settings.get("order", 3 if name == SPLINE else 1)
        return partial(function, name, settings) if planned and order <= highest_order else None

    @property
    def resampling_fn_data(self) -> Callable:
        return self._replaced("resampling_fn_data", _resample_image, highest_order=3) or super().resampling_fn_data

    @property
    def resampling_fn_seg(self) -> Callable:
        return self._replaced("resampling_fn_seg", _resample_labels, highest_order=1) or super().resampling_fn_seg


class MatrixPreprocessor(DefaultPreprocessor):
    """Cropping, normalisation and the files are nnU-Net's own."""

    def run_case_npy(
        self, data: Any, seg: Any, properties: dict, plans: PlansManager, settings: ConfigurationManager, dataset: Any
    ) -> tuple:
        return super().run_case_npy(data, seg, properties, plans, MatrixConfiguration(settings.configuration), dataset)


def preprocess(dataset: int, plans: Path, configuration: str, workers: int, *, show_progress: bool) -> None:
    """Write what `nnUNetv2_preprocess` does for one configuration."""
    named = PlansManager(str(plans)).get_configuration(configuration).preprocessor_class
    preprocessor = (MatrixPreprocessor if named is DefaultPreprocessor else named)(verbose=False)
    preprocessor.show_progress_bar = show_progress
    with environment(OMP_NUM_THREADS=str(max((os.process_cpu_count() or 1) // workers, 1))):
        preprocessor.run(dataset, configuration, plans.stem, num_processes=workers)
    raw, references = dataset_folder("nnUNet_raw", dataset), plans.with_name("gt_segmentations")
    described = read_json(raw / "dataset.json")
    references.mkdir(exist_ok=True)
    for case, files in get_filenames_of_train_images_and_targets(str(raw), described).items():
        with atomic_path(references / f"{case}{described['file_ending']}") as partial_copy:
            shutil.copyfile(files["label"], partial_copy)
