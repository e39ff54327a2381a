"""A model that is loaded once and then segments any number of scans."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from nnunet_ext.acceleration.hardware import return_freed_memory
from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.labels import healthy_liver, structures_in
from nnunet_ext.imaging.geometry import reoriented
from nnunet_ext.imaging.volume import Volume
from nnunet_ext.inference.blend import Blend
from nnunet_ext.inference.doubt import settle
from nnunet_ext.inference.grids import CT, Grids, unsupported
from nnunet_ext.inference.lean import make_lean
from nnunet_ext.inference.model import choose_device, load_model
from nnunet_ext.inference.scores import to_labels, to_probabilities
from nnunet_ext.training.checkpoints import FINAL

NARROWEST_CT_RANGE_HU = 50


@dataclass(frozen=True)
class Prediction:
    """`mask` is on the scan's own grid. `work` is the fraction of nnU-Net's forward passes that were needed.

    `probabilities` are float16, with the channels and axes of nnU-Net's `.npz` files.
    """

    mask: Volume
    work: float
    probabilities: np.ndarray | None = None


class Predictor:
    """Predicts as `nnUNetv2_predict` does, but leaves out the work that would not change the mask.

    Args:
        model: the folder that holds `fold_0`.
        folds: by default, all that are trained.
        device: `cpu` or `cuda`; by default a GPU if there is one.
        exact: run every tile, mirroring and fold, in the precision that nnU-Net would.
        mirror: average over the mirrorings that the model was trained with.
        assume_ct: do not check that a scan's values look like Hounsfield units.
        trust: let the model folder run code.
    """

    def __init__(
        self,
        model: Path | str,
        folds: Sequence[int | str] = (),
        *,
        checkpoint: str = FINAL,
        device: str | None = None,
        exact: bool = False,
        mirror: bool = True,
        assume_ct: bool = False,
        trust: bool = False,
    ) -> None:
        self.device, self.exact, self.mirror = choose_device(device), exact, mirror
        self.model = load_model(Path(model), folds, checkpoint=checkpoint, trust=trust, stock_precision=exact)
        if reason := unsupported(self.model):
            raise UserError(
                f"The model in {model} {reason}. This predictor takes single-channel, single-stage 3D models with "
                "nnU-Net's own preprocessing. Use nnUNetv2_predict for this one."
            )
        for network in self.model.networks:
            make_lean(network.to(self.device))
        self.needs_ct = self.model.configuration.normalization_schemes[0] == CT and not assume_ct
        self.structures = structures_in(self.model.dataset)

    def _liver_channel(self) -> int | None:
        labels = self.model.labels
        channels = labels.foreground_regions if labels.has_regions else labels.foreground_labels
        healthy = healthy_liver(self.structures)
        return next((index for index, values in enumerate(channels) if healthy.intersection(np.ravel(values))), None)

    def _check(self, scan: Volume) -> None:
        low, high = float(scan.array.min()), float(scan.array.max())
        if not np.isfinite([low, high]).all():
            raise UserError("It holds NaN or infinite values. Replace them, for CT with -1024.")
        if self.needs_ct and (low >= 0 or high - low < NARROWEST_CT_RANGE_HU):
            raise UserError(
                f"Its values run from {low:g} to {high:g}, so it is not CT in Hounsfield units, which the model needs. "
                "Give the scan as it was acquired. If the model was trained on such values, add --assume-ct."
            )

    @torch.inference_mode()
    def predict(self, scan: Volume, *, probabilities: bool = False) -> Prediction:
        """Segment one scan. Probabilities are for combining with other models', so they get every view."""
        self._check(scan)
        grids, labels = Grids.of(scan, self.model), self.model.labels
        blend = Blend(grids.network_input(self.device), self.model, mirror=self.mirror)
        return_freed_memory()
        if self.exact or probabilities:
            blend.extend(torch.full_like(blend.views, blend.all_views))
        else:
            settle(blend, self._liver_channel())
        scores, work = blend.scores[(slice(None), *blend.unpadded)], float(blend.views.float().mean() / blend.all_views)
        del blend
        return_freed_memory()
        if not scores.amax().isfinite():
            raise UserError(f"The model in {self.model.folder} puts out NaN. Its weights are damaged: copy it again.")

        mask = Volume(np.zeros(scan.array.shape, np.uint8, order="F"), scan.affine)
        view, chances = reoriented(mask, grids.view.affine).array, None
        if probabilities:
            chances = np.zeros((labels.num_segmentation_heads, *view.shape), np.float16)
            chances[0] = not labels.has_regions
        for box, slab in grids.scores_on_the_scan(scores, everywhere=probabilities):
            view[box] = to_labels(slab, labels).cpu().numpy()
            if chances is not None:
                chances[(slice(None), *box)] = to_probabilities(slab, labels).half().cpu().numpy()
        del scores
        return_freed_memory()
        if chances is not None:
            chances = chances.transpose(0, *(axis + 1 for axis in self.model.plans.transpose_backward))
        return Prediction(mask, work, chances)
