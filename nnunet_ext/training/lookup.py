"""From a trainer's name to its class."""

from functools import cache

from nnunet_ext.errors import UserError
from nnunet_ext.training import trainers
from nnunet_ext.training.budgeted import BudgetedTrainer
from nnunet_ext.training.names import VANILLA, TrainerName, nearest
from nnunet_ext.training.recipe_files import recipe_files

NEAR_MISS = 0.75


@cache
def trainer_class(name: str) -> type[BudgetedTrainer] | None:
    """The class for any well-formed name of ours, else None. Only training needs the name's recipe file to exist."""
    parts = TrainerName.split(name)
    if not parts.is_ours:
        return None
    base = BudgetedTrainer if parts.family == VANILLA else getattr(trainers, parts.family)
    if name == base.__name__:
        return base
    try:
        budget = parts.parsed_budget()
    except ValueError as error:
        raise UserError(f"{name}: {error}.") from None
    return type(
        name, (base,), {"recipe_name": parts.recipe, "budget": budget, "seed": parts.seed, "__module__": __name__}
    )


def suggestion(name: str) -> str | None:
    """What to tell a user whose `name` is nearly one of ours."""
    parts = TrainerName.split(name)
    meant = nearest(parts.recipe, [VANILLA, *recipe_files()], NEAR_MISS)
    if meant is None:
        return None
    return (
        f"There is no trainer {name}. Did you mean {meant}{parts.suffixes}? A name is "
        "<Trainer>[_<recipe>][_<N>epochs|_<N>steps|_<N>min][_seed<N>], and `nnunet-ext trainers` lists the recipes."
    )


def __getattr__(name: str) -> type[BudgetedTrainer]:
    """Lets pickle, and users' imports, find a class with a suffixed name here."""
    if found := trainer_class(name):
        return found
    raise AttributeError(name)
