import os
import random
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run in parallel
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # nnU-Net's commands take every core regardless
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded():
    import numpy as np
    import torch

    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("NNUNET_EXT_TEST_DATA"):
        pytest.skip("NNUNET_EXT_TEST_DATA is not set")
    return Path(os.environ["NNUNET_EXT_TEST_DATA"])


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    from tiny_dataset import prepare

    return prepare(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def lab(tiny_data, tmp_path, monkeypatch):
    from tiny_dataset import Lab

    return Lab(tiny_data, tmp_path, monkeypatch)


@pytest.fixture(scope="session")
def model_folder(tiny_data, tmp_path_factory):
    """Two folds that have learnt enough to find a liver, with a patch so small that a scan has many tiles."""
    from tiny_dataset import Lab

    with pytest.MonkeyPatch.context() as monkeypatch:
        lab = Lab(tiny_data, tmp_path_factory.mktemp("trained"), monkeypatch)
        lab.edit_configuration(patch_size=[8, 12, 12])
        lab.recipe("FastUNetTrainer_quick", "optimizer: {type: adamw, learning_rate: 0.02}\nloss: {type: nested}")
        for fold in (0, 1):
            lab.train("FastUNetTrainer_quick_100steps_seed1", fold)
    return lab.model("FastUNetTrainer_quick_100steps_seed1")


@pytest.fixture(scope="session")
def trained(model_folder):
    from nnunet_ext.inference.model import load_model

    return load_model(model_folder)
