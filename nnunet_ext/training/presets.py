"""Plans for a CPU and for the two papers, made by nnU-Net's own planner."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import ExperimentPlanner
from nnunetv2.preprocessing.resampling.resample_torch import resample_torch_fornnunet

from nnunet_ext.errors import UserError
from nnunet_ext.files import read_json

CONFIGURATION = "3d_fullres"
ENOUGH_MEMORY_GB = 1000.0


@dataclass(frozen=True, kw_only=True)
class Preset:
    """Sizes are in the order slice, row, column. What is None is left to the planner.

    Args:
        spacing: from the dataset's median spacing to the target spacing, in mm.
        window: the lowest and highest Hounsfield units kept.
        fast_resampling: nnU-Net's linear torch resampler in place of its cubic one.
    """

    plans_name: str
    spacing: Callable[[np.ndarray], tuple[float, float, float]] | None = None
    patch: tuple[int, int, int] | None = None
    window: tuple[float, float] | None = None
    batch_size: int | None = None
    memory_gb: float = ENOUGH_MEMORY_GB
    fast_resampling: bool = False

    def check(self, described: Path) -> None:
        """Refuse a dataset, given by its `dataset.json`, that this preset does not suit."""
        if self.window and str(read_json(described).get("channel_names", {}).get("0")).lower() != "ct":
            raise UserError(
                f"{self.plans_name} window Hounsfield units, but channel 0 in {described} is not CT. "
                "Choose other plans."
            )


PRESETS = {
    "cpu": Preset(plans_name="cpuPlans", spacing=lambda _: (3.0, 3.0, 3.0), memory_gb=1.5, fast_resampling=True),
    "daunet-paper": Preset(
        plans_name="DAUNetPaperPlans",
        spacing=lambda median: (1.0, 2 * median[1], 2 * median[2]),
        patch=(48, 256, 256),
        window=(-200, 200),
        batch_size=1,
    ),
    "rmcnet-paper": Preset(plans_name="RMCNetPaperPlans", patch=(64, 96, 96), window=(-53, 163), batch_size=2),
}


class PresetPlanner(ExperimentPlanner):
    """Writes plans with the single configuration `3d_fullres`."""

    def __init__(self, dataset: int, preset: Preset) -> None:
        super().__init__(dataset, preset.memory_gb, plans_name=preset.plans_name, suppress_transpose=bool(preset.patch))
        self.preset = preset
        self.lowres_creation_threshold = 0
        if preset.spacing:
            self.overwrite_target_spacing = preset.spacing(np.median(self.dataset_fingerprint["spacings"], axis=0))
        if preset.window:
            intensities = self.dataset_fingerprint["foreground_intensity_properties_per_channel"]["0"]
            intensities["percentile_00_5"], intensities["percentile_99_5"] = map(float, preset.window)

    def get_plans_for_configuration(
        self, spacing: Any, median_shape: Any, data_identifier: str, voxels: float, _cache: dict
    ) -> dict[str, Any]:
        if len(spacing) == 2:
            return {}
        patch = self.preset.patch
        if patch is None:
            return super().get_plans_for_configuration(spacing, median_shape, data_identifier, voxels, _cache)
        # The planner starts from the median shape, so this gets it to choose the network for the preset's patch.
        plan = super().get_plans_for_configuration(spacing, patch, data_identifier, voxels, _cache)
        strides = np.array(plan["architecture"]["arch_kwargs"]["strides"])
        for axis, size in enumerate(patch):
            while size % strides[:, axis].prod():
                strides[np.flatnonzero(strides[:, axis] > 1)[-1], axis] = 1
        plan["architecture"]["arch_kwargs"]["strides"] = strides.tolist()
        return plan | {"patch_size": patch, "median_image_size_in_voxels": median_shape}

    def determine_resampling(self, *args: Any, **kwargs: Any) -> tuple:
        if not self.preset.fast_resampling:
            return super().determine_resampling(*args, **kwargs)
        return *self._torch_resampler(is_seg=False), *self._torch_resampler(is_seg=True)

    def determine_segmentation_softmax_export_fn(self, *args: Any, **kwargs: Any) -> tuple:
        if not self.preset.fast_resampling:
            return super().determine_segmentation_softmax_export_fn(*args, **kwargs)
        return self._torch_resampler(is_seg=False)

    @staticmethod
    def _torch_resampler(*, is_seg: bool) -> tuple[Callable, dict[str, Any]]:
        return resample_torch_fornnunet, {"is_seg": is_seg, "force_separate_z": False}

    def save_plans(self, plans: dict[str, Any]) -> None:
        configuration = plans["configurations"][CONFIGURATION]
        configuration["batch_size"] = self.preset.batch_size or configuration["batch_size"]
        # nnU-Net pools Dice over the batch when a patch shows less than a quarter of a scan.
        shown = np.prod(configuration["patch_size"]) / np.prod(configuration["median_image_size_in_voxels"])
        configuration["batch_dice"] = bool(shown < 0.25)
        plans["configurations"] = {CONFIGURATION: configuration}
        super().save_plans(plans)
