import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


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
