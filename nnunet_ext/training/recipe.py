"""What a recipe can say. Every default is nnU-Net's own protocol."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from nnunet_ext.training.budget import Budget
from nnunet_ext.training.names import nearest

Fraction = Annotated[float, Field(ge=0, le=1)]
Widths = Annotated[list[Annotated[int, Field(gt=0, le=4096)]], Field(min_length=2, max_length=10)]
Strides = list[PositiveInt | tuple[PositiveInt, PositiveInt, PositiveInt]]


def _checked_budget(text: str) -> str:
    Budget.parse(text)
    return text


BudgetText = Annotated[str, AfterValidator(_checked_budget)]


class Section(BaseModel):
    """Refuses a key that it does not know, and names the nearest one."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        valid = [*cls.model_fields, *(["extends"] if "description" in cls.model_fields else [])]
        unknown = [key for key in values if key not in cls.model_fields] if isinstance(values, dict) else []
        if unknown:
            raise ValueError(
                "; ".join(f"unknown key {key!r}, did you mean {nearest(str(key), valid)!r}?" for key in unknown)
            )
        return values


class PlansNetwork(Section):
    """The network that the plans name."""

    type: Literal["plans"] = "plans"


class DAUNetNetwork(Section):
    """`widths: plans` takes widths, kernels and strides from the plans; a list has 3³ kernels and strides of 2."""

    type: Literal["daunet"]
    widths: Widths | Literal["plans"] = "plans"
    width_factor: Annotated[float, Field(gt=0, le=8)] = 1.0
    downsample: Literal["stride", "pool"] = "stride"
    activation: Literal["plans", "prelu"] = "plans"
    residual: bool = True
    cbam_encoder: bool = True
    cbam_skips: list[PositiveInt] | Literal["all"] = "all"
    da_blocks: Annotated[int, Field(ge=0, le=16)] = 2
    da_shortcut: bool = False


class RMCNetNetwork(Section):
    """`strides: plans` gives each stage but the last one of the plans' strides."""

    type: Literal["rmcnet"]
    widths: Widths = [16, 32, 64, 128, 256]
    strides: Strides | Literal["plans"] = "plans"
    final_width: PositiveInt | None = None
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    residual: bool = True
    multiscale: bool = True
    cbam: bool = True


class ClassNetwork(Section):
    """Any `torch.nn.Module` class, by its dotted name."""

    type: Literal["class"]
    name: str
    arguments: dict[str, JsonValue] = {}
    divisor: PositiveInt = 1


class Loss(Section):
    """`nnunet` is Dice plus cross-entropy; in `nested` the liver includes tumour. The weights are Tversky's."""

    type: Literal["nnunet", "nested", "dice", "tversky"] = "nnunet"
    false_positive_weight: NonNegativeFloat = 0.7
    false_negative_weight: NonNegativeFloat = 0.3


class Optimizer(Section):
    """`sgd` has nnU-Net's Nesterov momentum of 0.99. `warmup` is a fraction of the budget."""

    type: Literal["sgd", "adam", "adamw", "muon"] = "sgd"
    learning_rate: PositiveFloat = 0.01
    weight_decay: NonNegativeFloat = 3e-5
    schedule: Literal["poly", "constant"] = "poly"
    warmup: Fraction = 0.0
    max_gradient_norm: PositiveFloat | None = 12.0


class Augmentation(Section):
    """`spatial` is nnU-Net's rotation and scaling alone; `rot90` turns half of the patches in the axial plane."""

    type: Literal["nnunet", "spatial", "rot90", "none"] = "nnunet"
    mirror: bool = True
    synthetic_lesions: Fraction = 0.0


class Sampling(Section):
    """Where training patches come from. With `epoch: cases`, an epoch is one patch from each training case."""

    foreground_fraction: Fraction = 0.33
    by_lesion: bool = False
    liver_slices_only: bool = False
    body_only: bool = False
    epoch: Literal["250steps", "cases"] = "250steps"


class Validation(Section):
    """`every` and `patience` count epochs. `keep` says which weights become the final checkpoint."""

    every: PositiveInt = 1
    patience: PositiveInt | None = None
    keep: Literal["last", "best"] = "last"


class Recipe(Section):
    """One experiment, with everything that it extends merged in."""

    description: str = ""
    network: Annotated[PlansNetwork | DAUNetNetwork | RMCNetNetwork | ClassNetwork, Field(discriminator="type")] = (
        PlansNetwork()
    )
    deep_supervision: bool = True
    batch_size: PositiveInt | None = None
    loss: Loss = Loss()
    optimizer: Optimizer = Optimizer()
    augmentation: Augmentation = Augmentation()
    sampling: Sampling = Sampling()
    validation: Validation = Validation()
    budget: BudgetText = "1000epochs"
    seed: NonNegativeInt | None = None
