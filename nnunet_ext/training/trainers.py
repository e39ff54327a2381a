"""The trainers that follow a recipe."""

import os
from math import ceil, prod
from typing import Any, ClassVar

import numpy as np
import torch
from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
from batchgeneratorsv2.transforms.utils.random import RandomTransform
from nnunetv2.training.loss.deep_supervision import DeepSupervisionWrapper
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import nn

from nnunet_ext.acceleration.hardware import has_compiler, multiplies_slowly
from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.labels import TUMOR, healthy_liver, structures_in
from nnunet_ext.training import preflight
from nnunet_ext.training.architecture import build_network, fit_architecture
from nnunet_ext.training.augmentation import after_the_geometry, select_transforms
from nnunet_ext.training.budget import Budget
from nnunet_ext.training.budgeted import BudgetedTrainer
from nnunet_ext.training.checkpoints import bare_network
from nnunet_ext.training.device_transforms import AugmentedOnDevice, on_device
from nnunet_ext.training.loading import in_workers, loading_in_process
from nnunet_ext.training.losses import build_loss
from nnunet_ext.training.model_folder import ModelRecord, earlier_plans, model_folder
from nnunet_ext.training.muon import Muon
from nnunet_ext.training.preflight import refusing
from nnunet_ext.training.recipe_files import load_recipe
from nnunet_ext.training.sampling import CACHE_BYTES, PatchLoader
from nnunet_ext.training.schedule import BudgetSchedule
from nnunet_ext.training.synthetic_lesions import SyntheticLesions

MINUTES_THAT_REPAY_COMPILING = 120
VOXELS_THAT_REPAY_COMPILING = 1e10
AUGMENT_VARIABLE = "NNUNET_EXT_AUGMENT"


class RecipeTrainer(BudgetedTrainer):
    """Trains what the recipe `recipe_name` describes, on the fast path.

    A subclass can change nnU-Net's usual attributes after `super().__init__`, and override its usual methods.
    """

    recipe_name: ClassVar[str]

    @refusing()
    def __init__(
        self,
        plans: dict,
        configuration: str,
        fold: int,
        dataset_json: dict,
        device: torch.device = torch.device("cuda"),  # noqa: B008 - nnU-Net requires exactly its own signature
    ) -> None:
        settings = preflight.configuration_of(plans, configuration)
        folder = model_folder(type(self).__name__, plans, configuration)
        stored = ModelRecord.from_plans(earlier_plans(folder) or {})
        started = any(folder.glob(f"fold_{fold}/checkpoint_*.pth"))
        record, edits = self._choose_record(settings, stored, started=started)
        super().__init__(record.added_to(plans), configuration, fold, dataset_json, device)
        if started and edits:
            self.print_to_log_file("The recipe file has changed. This run keeps its own recipe:", "; ".join(edits))
        elif edits:
            self.changed_settings += edits
        recipe = self.recipe = record.recipe
        self.run_budget = self.budget or Budget.parse(recipe.budget)
        self.run_seed = recipe.seed if self.seed is None else self.seed
        if self.run_budget.unit == "epochs":
            self.num_epochs = int(self.run_budget.amount)
        self.initial_lr, self.weight_decay = recipe.optimizer.learning_rate, recipe.optimizer.weight_decay
        self.enable_deep_supervision = recipe.deep_supervision
        self.oversample_foreground_percent = recipe.sampling.foreground_fraction
        self.validation = recipe.validation
        if recipe.batch_size:
            self.configuration_manager = ConfigurationManager(settings | {"batch_size": recipe.batch_size})
        # nnU-Net reserves whole patches of each batch for foreground, which in a batch of one is none or all.
        self.probabilistic_oversampling = self.configuration_manager.batch_size == 1

    @classmethod
    def _choose_record(
        cls, settings: dict[str, Any], stored: ModelRecord | None, *, started: bool
    ) -> tuple[ModelRecord, list[str]]:
        """The record to train with, and how the recipe file differs from the model folder's."""
        try:
            recipe = load_recipe(cls.recipe_name)
        except UserError:
            if stored and started:
                return stored, []
            raise
        if stored is None:
            return ModelRecord(recipe, fit_architecture(recipe, settings)), []
        edits = stored.edits_in(recipe)
        return stored if started else ModelRecord(recipe, fit_architecture(recipe, settings)), edits

    @classmethod
    def build_network_architecture(
        cls,
        plans_manager: PlansManager,
        configuration_manager: ConfigurationManager,
        num_input_channels: int,
        num_output_channels: int,
        enable_deep_supervision: bool = True,
    ) -> nn.Module:
        """The network that a model's plans record. On plans that hold no record, this class's recipe gives it."""
        with refusing():
            record = ModelRecord.from_plans(plans_manager.plans)
            settings = configuration_manager.configuration
            architecture = record.architecture if record else fit_architecture(load_recipe(cls.recipe_name), settings)
            return build_network(
                architecture, num_input_channels, num_output_channels, deep_supervision=enable_deep_supervision
            )

    def _do_i_compile(self) -> bool:
        if self.device.type != "cpu":
            return super()._do_i_compile()
        if forced := os.environ.get("nnUNet_compile"):  # noqa: SIM112
            return forced.lower() in ("true", "1", "t")
        if multiplies_slowly():  # compiled, it would lose Winograd's convolution
            return False
        budget, settings = self.current_budget(), self.configuration_manager
        if budget.unit == "min":
            return budget.amount >= MINUTES_THAT_REPAY_COMPILING and has_compiler()
        steps = budget.amount * (self.num_iterations_per_epoch if budget.unit == "epochs" else 1)
        return steps * settings.batch_size * prod(settings.patch_size) >= VOXELS_THAT_REPAY_COMPILING and has_compiler()

    def initialize(self) -> None:
        if self.recipe.sampling.epoch == "cases":
            train, val = self.do_split()
            self.num_iterations_per_epoch = ceil(len(train) / self.configuration_manager.batch_size)
            self.num_val_iterations_per_epoch = ceil(len(val) / self.configuration_manager.batch_size)
        super().initialize()

    def configure_optimizers(self) -> tuple[torch.optim.Optimizer, Any]:
        settings = self.recipe.optimizer
        if settings.type == "sgd":
            optimizer, _ = super().configure_optimizers()
        elif settings.type == "muon":
            optimizer = Muon(self.network.parameters(), self.initial_lr, self.weight_decay)
        else:
            adam = torch.optim.Adam if settings.type == "adam" else torch.optim.AdamW
            optimizer = adam(self.network.parameters(), self.initial_lr, weight_decay=self.weight_decay)
        decay = settings.schedule == "poly"
        return optimizer, BudgetSchedule(
            optimizer, self.initial_lr, self.budget_spent, decay=decay, warmup=settings.warmup
        )

    def _get_deep_supervision_scales(self) -> list[list[float]] | None:
        strides = getattr(bare_network(self.network), "output_strides", None)
        if strides is None or not self.enable_deep_supervision:
            return super()._get_deep_supervision_scales()
        return [[1 / step for step in stride] for stride in strides]

    def _build_loss(self) -> nn.Module:
        pool_batch = self.configuration_manager.batch_dice
        loss = build_loss(self.recipe.loss, self.label_manager, pool_batch=pool_batch, ddp=self.is_ddp).to(self.device)
        scales = self._get_deep_supervision_scales()
        if scales is None:
            return loss
        weights = 0.5 ** np.arange(len(scales))
        if len(weights) > 1:
            # nnU-Net leaves out the coarsest output. Under DDP its head must still get a gradient.
            weights[-1] = 1e-6 if self.is_ddp else 0
        return DeepSupervisionWrapper(loss, weights / weights.sum())

    def configure_rotation_dummyDA_mirroring_and_inital_patch_size(self) -> tuple:
        *others, axes = super().configure_rotation_dummyDA_mirroring_and_inital_patch_size()
        self.inference_allowed_mirroring_axes = axes if self.recipe.augmentation.mirror else None
        return *others, self.inference_allowed_mirroring_axes

    def loader_workers(self) -> int:
        """On CPU, workers would only take cores from the network."""
        return 0 if self.device.type == "cpu" else super().loader_workers()

    def get_dataloaders(self) -> tuple[Any, Any]:
        workers = self.loader_workers()
        with loading_in_process():
            train, val = (stock.data_loader for stock in super().get_dataloaders())
        patch, slice_axis = self.configuration_manager.patch_size, self.plans_manager.transpose_forward.index(0)
        transforms, source = select_transforms(
            self.recipe.augmentation,
            train.transforms,
            patch,
            train.patch_size[-len(patch) :],
            slice_axis if len(patch) == 3 else None,
        )
        transforms = self._with_synthetic_lesions(transforms)

        def loader(stock: Any, size: list[int], transforms: Any, only_crop: bool, **changes: Any) -> PatchLoader:
            return PatchLoader(
                stock._data,
                self.batch_size,
                size,
                patch,
                self.label_manager,
                oversample_foreground_percent=self.oversample_foreground_percent,
                probabilistic_oversampling=self.probabilistic_oversampling,
                transforms=transforms,
                sampling=self.recipe.sampling.model_copy(update=changes),
                slice_axis=slice_axis,
                liver_slices=self.dataset_json.get("nnunet_ext", {}).get("liver_slices", {}),
                lesion_labels=structures_in(self.dataset_json).get(TUMOR, frozenset()),
                cache_bytes=0 if workers else CACHE_BYTES,
                only_crop=only_crop,
            )

        self._reseed(3)
        late = self._augments_on_device()
        train = loader(train, source, on_device(transforms, torch.device("cpu")), only_crop=late)
        val = loader(val, patch, val.transforms, only_crop=False, epoch="250steps")
        train.batches_drawn = self.run_state.steps
        pin = self.device.type == "cuda"
        train, val = in_workers(train, workers, pin_memory=pin), in_workers(val, ceil(workers / 2), pin_memory=pin)
        return AugmentedOnDevice(train, transforms, self.device) if late else train, val

    def _with_synthetic_lesions(self, transforms: ComposeTransforms) -> ComposeTransforms:
        share, settings = self.recipe.augmentation.synthetic_lesions, self.configuration_manager
        if not share:
            return transforms
        structures = structures_in(self.dataset_json)
        livers, tumors = healthy_liver(structures), structures.get(TUMOR, frozenset())
        is_ct_volume = settings.normalization_schemes == ["CTNormalization"] and len(settings.patch_size) == 3
        if not (is_ct_volume and len(livers) == len(tumors) == 1):
            self.print_to_log_file("No synthetic lesions: they need 3D CT alone, with one liver and one tumour label.")
            return transforms
        intensities = self.plans_manager.foreground_intensity_properties_per_channel["0"]
        painter = SyntheticLesions(min(livers), min(tumors), settings.spacing, intensities)
        return after_the_geometry(transforms, RandomTransform(painter, share))

    def _augments_on_device(self) -> bool:
        """Whether loaders only crop. No GPU has timed this, so it must be asked for. The cascade's needs NumPy."""
        place = os.environ.get(AUGMENT_VARIABLE, "loader")
        if place not in ("loader", "device"):
            raise UserError(f"{AUGMENT_VARIABLE} is {place!r}. Set it to loader or device.")
        return place == "device" and not self.is_cascaded

    def train_step(self, batch: dict) -> dict:
        data, target = batch["data"].to(self.device, non_blocking=True), batch["target"]
        if isinstance(target, list):
            target = [level.to(self.device, non_blocking=True) for level in target]
        else:
            target = target.to(self.device, non_blocking=True)
        self.optimizer.zero_grad()
        with torch.autocast("cuda", enabled=self.device.type == "cuda"):
            loss = self.loss(self.network(data), target)
        scaler = self.grad_scaler or torch.amp.GradScaler(enabled=False)
        scaler.scale(loss).backward()
        scaler.unscale_(self.optimizer)
        limit = self.recipe.optimizer.max_gradient_norm
        norm = nn.utils.clip_grad_norm_(self.network.parameters(), limit or float("inf"))
        # On a GPU the scaler skips a step whose gradients are not finite. Elsewhere that falls to us.
        if self.grad_scaler or norm.isfinite():
            scaler.step(self.optimizer)
            scaler.update()
        else:
            loss = norm
        return {"loss": loss.detach().cpu().numpy()}

    def validation_step(self, batch: dict) -> dict:
        # On CPU, a second compilation for evaluation mode would take longer than all validation does.
        with torch.compiler.set_stance("force_eager" if self.device.type == "cpu" else "default"):
            return super().validation_step(batch)


class DAUNetTrainer(RecipeTrainer):
    """The dual-attention Res-UNet under nnU-Net's protocol."""

    recipe_name = "DAUNetTrainer"


class RMCNetTrainer(RecipeTrainer):
    """RMCNet under nnU-Net's protocol."""

    recipe_name = "RMCNetTrainer"


class FastUNetTrainer(RecipeTrainer):
    """The network that the plans name, on the same training path: the control that isolates a network."""

    recipe_name = "FastUNetTrainer"


class LiverTrainer(RecipeTrainer):
    """The recommended recipe."""

    recipe_name = "LiverTrainer"
