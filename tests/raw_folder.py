"""A pytest plugin with the fixture `raw`."""

import pytest


@pytest.fixture
def raw(tmp_path, monkeypatch):
    """nnU-Net's three folders, all empty. The value is nnUNet_raw."""
    for root in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"):
        monkeypatch.setenv(root, str(tmp_path / root))
    return tmp_path / "nnUNet_raw"
