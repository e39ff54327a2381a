"""A study spelt out as models, test sets and jobs, and checked before any work starts."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name

from nnunet_ext.errors import UserError
from nnunet_ext.evaluation.cases import image_files, label_files, listed, matched
from nnunet_ext.evaluation.sources import training_data
from nnunet_ext.paths import dataset_folder
from nnunet_ext.training.architecture import check_installed
from nnunet_ext.training.model_folder import ModelRecord, earlier_plans, model_folder
from nnunet_ext.training.names import VANILLA, TrainerName
from nnunet_ext.training.recipe_files import load_recipe
from nnunet_ext.workflows.leaks import check_test_cases
from nnunet_ext.workflows.plan import plans_name
from nnunet_ext.workflows.study.jobs import Job, Prediction, Training
from nnunet_ext.workflows.study.settings import Entry, ExternalSet, Study


@dataclass(frozen=True)
class Model:
    """One trainer with one seed: a row of the report. `trainer` is its full name for nnU-Net."""

    name: str
    trainer: str
    plans: str
    folder: Path


@dataclass(frozen=True)
class ExternalCases:
    name: str
    images: Path
    labels: Path


@dataclass(frozen=True)
class Layout:
    study: Study
    output: Path
    models: list[Model]
    tests: list[ExternalCases]

    def trainings(self, model: Model) -> list[Job]:
        study = self.study
        return [
            Training(study.dataset, study.configuration, fold, model.trainer, model.plans, model.folder)
            for fold in study.folds
        ]

    def prediction(self, model: Model, test: ExternalCases) -> Prediction:
        folds = "_".join(map(str, self.study.folds))
        output = self.output / "predictions" / test.name / f"{model.folder.name}__folds_{folds}"
        return Prediction(model.folder, tuple(self.study.folds), test.name, test.images, output)


def _trainer_names(entry: Entry, study: Study) -> dict[int | None, str]:
    """By seed. A budget or seed in the trainer's own name wins over the study's."""
    given = TrainerName.split(entry.trainer)
    if not given.is_ours:
        try:
            recursive_find_trainer_class_by_name(entry.trainer)
        except RuntimeError:
            raise UserError(f"There is no trainer {entry.trainer}. `nnunet-ext trainers` lists ours.") from None
        if entry.budget or study.budget:
            raise UserError(
                f"{entry.trainer} is not one of ours, so it takes no budget. Give each other trainer its own."
            )
        return {None: entry.trainer}
    if given.recipe != VANILLA:
        check_installed(load_recipe(given.recipe))
    budget = given.budget or entry.budget or study.budget
    seeds = study.seeds if given.seed is None else [given.seed]
    return {seed: given.recipe + replace(given, budget=budget, seed=seed).suffixes for seed in seeds}


def _refuse_changed_recipe(model: Model) -> None:
    record = ModelRecord.from_plans(earlier_plans(model.folder) or {})
    name = TrainerName.split(model.trainer)
    if record and name.is_ours and (edits := record.edits_in(load_recipe(name.recipe))):
        raise UserError(
            f"{model.folder} was trained with another recipe ({'; '.join(edits)}). Undo the change, give the new "
            "recipe another name, or move that folder away."
        )


def _models(study: Study, dataset: str) -> list[Model]:
    models, repeated = [], Counter(entry.trainer for entry in study.trainers if not entry.name)
    for entry in study.trainers:
        plans, trainers = plans_name(study.dataset, entry.plans or study.plans), _trainer_names(entry, study)
        own = [entry.plans, entry.budget] if repeated[entry.trainer] > 1 else []
        label = entry.name or " ".join(filter(None, [entry.trainer, *own]))
        for seed, trainer in trainers.items():
            folder = model_folder(trainer, {"dataset_name": dataset, "plans_name": plans}, study.configuration)
            models.append(Model(f"{label}, seed {seed}" if len(trainers) > 1 else label, trainer, plans, folder))
            _refuse_changed_recipe(models[-1])
    for values in ([model.name for model in models], [model.folder.name for model in models]):
        if twice := [value for value, count in Counter(values).items() if count > 1]:
            raise UserError(f"The study has {listed(twice)} twice. Remove one, or give them other names and settings.")
    return models


def _external_cases(given: ExternalSet, study: Study, raw: Path) -> ExternalCases:
    if given.images and given.labels and not given.dataset:
        test = ExternalCases(given.images.parent.name + "_" + given.images.name, given.images, given.labels)
    elif given.dataset and not (given.images or given.labels):
        home = dataset_folder("nnUNet_raw", given.dataset)
        part = "Ts" if given.dataset == study.dataset or any(home.glob("labelsTs/*")) else "Tr"
        test = ExternalCases(home.name, home / f"images{part}", home / f"labels{part}")
    else:
        raise UserError("A test set is a dataset's number, or both `images` and `labels`. Give one or the other.")
    cases = label_files(test.labels)
    if missing := cases.keys() - matched(cases, image_files(test.images)).keys():
        raise UserError(f"{test.images} has no scan of {listed(missing)}, which {test.labels} labels. Add them.")
    if test.images.resolve() == (raw / "imagesTr").resolve():
        raise UserError(f"{test.images} holds the training cases, so it is no test set. Leave it out.")
    check_test_cases(f"A model of {raw.name}", training_data(raw / "dataset.json"), list(cases))
    return test


def lay_out(study: Study) -> Layout:
    """Every mistake that can be seen now is refused now, not after days of training."""
    raw = dataset_folder("nnUNet_raw", study.dataset)
    tests = [_external_cases(given, study, raw) for given in study.test]
    if len({test.name for test in tests}) < len(tests):
        raise UserError("Two test sets have the same name. Remove one, or rename its folder.")
    if study.folds == ["all"] and not tests:
        raise UserError("The fold `all` holds no case out, so there is nothing to score. Add a `test` set.")
    assert study.output
    return Layout(study, study.output, _models(study, raw.name), tests)
