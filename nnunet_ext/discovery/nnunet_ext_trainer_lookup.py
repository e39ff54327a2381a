"""The one module that nnU-Net's search finds. The search unloads it again, so no class is defined here."""

import os

from nnunet_ext.errors import UserError
from nnunet_ext.registration import TRAINER_FOLDER
from nnunet_ext.training.lookup import suggestion, trainer_class
from nnunet_ext.training.preflight import refusing


@refusing()
def __getattr__(name: str) -> type:
    if found := trainer_class(name):
        return found
    searched_last = os.environ.get("nnUNet_extTrainer", "").endswith(TRAINER_FOLDER)  # noqa: SIM112
    if searched_last and not name.startswith("_") and (message := suggestion(name)):
        raise UserError(message)
    raise AttributeError(name)
