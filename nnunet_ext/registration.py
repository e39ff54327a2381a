"""Tells nnU-Net where our trainers are. A .pth file runs this at every start of Python, so it imports only `os`."""

import os

TRAINER_FOLDER = os.path.join(os.path.dirname(__file__), "discovery")  # noqa: PTH118, PTH120


def register() -> None:
    """Append our folder to `nnUNet_extTrainer`, after the user's own entries."""
    folders = [folder for folder in os.environ.get("nnUNet_extTrainer", "").split(os.pathsep) if folder]  # noqa: SIM112
    if TRAINER_FOLDER not in folders:
        os.environ["nnUNet_extTrainer"] = os.pathsep.join([*folders, TRAINER_FOLDER])  # noqa: SIM112
