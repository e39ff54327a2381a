"""What a study's file can say."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, NonNegativeInt, PositiveInt, ValidationError, field_validator

from nnunet_ext.errors import UserError
from nnunet_ext.training.recipe import BudgetText, Section
from nnunet_ext.training.recipe_files import explain, read_settings

OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class Entry(Section):
    """One trainer. What it leaves out is the study's. `name` labels it in the report."""

    trainer: str
    name: str | None = None
    plans: str | None = None
    budget: BudgetText | None = None


class ExternalSet(Section):
    """Scans and their reference labels: a raw dataset by its number, or two folders."""

    dataset: PositiveInt | None = None
    images: Path | None = None
    labels: Path | None = None


class Study(Section):
    """The first trainer is the baseline. `slurm` holds submitit's parameters, as in `partition` or `time`."""

    title: str | None = None
    dataset: PositiveInt
    plans: str = "nnUNetPlans"
    configuration: str = "3d_fullres"
    trainers: Annotated[list[Entry], Field(min_length=1)]
    folds: Annotated[list[NonNegativeInt | Literal["all"]], OneOrMany, Field(min_length=1)] = Field([0])
    seeds: Annotated[list[NonNegativeInt], OneOrMany, Field(min_length=1)] = Field([1])
    budget: BudgetText | None = None
    test: list[ExternalSet] = Field([])
    output: Path | None = None
    device: Literal["cpu", "cuda"] | None = None
    slurm: dict[str, JsonValue] | None = None

    @field_validator("trainers", "test", mode="before")
    @classmethod
    def _expand_short_forms(cls, given: Any) -> Any:
        entries = given if isinstance(given, list) else [] if given is None else [given]
        keys = {str: "trainer", int: "dataset"}
        return [{keys[type(entry)]: entry} if type(entry) in keys else entry for entry in entries]

    @field_validator("folds", "seeds")
    @classmethod
    def _refuse_repeats(cls, values: list) -> list:
        if len(set(values)) < len(values) or ("all" in values and len(values) > 1):
            raise ValueError("give each once, and `all` only alone")
        return values


def load_study(path: Path, **changes: Any) -> Study:
    """The study in a YAML file, with `changes` in place of its own values. Its paths are relative to the file."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give a study's YAML file.")
    try:
        study = Study.model_validate(read_settings(path) | changes)
    except ValidationError as error:
        raise UserError(f"{path} is not a valid study:\n{explain(error)}") from None

    def anchored(given: Path | None) -> Path | None:
        return given and (path.parent / given.expanduser()).resolve()

    tests = [
        one.model_copy(update={"images": anchored(one.images), "labels": anchored(one.labels)}) for one in study.test
    ]
    output = anchored(study.output) or Path(path.stem).resolve()
    return study.model_copy(update={"test": tests, "output": output, "title": study.title or path.stem})
