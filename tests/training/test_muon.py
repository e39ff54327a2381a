from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny_dataset import DEVICES
from torch import nn

from nnunet_ext.training import muon
from nnunet_ext.training.muon import Muon, orthogonalised


@pytest.mark.parametrize("native", [True, False])
@given(rows=st.integers(4, 24), seed=st.integers(0, 999), tall=st.booleans(), scale=st.sampled_from([1e-8, 1, 1e4]))
def test_it_keeps_the_singular_vectors_and_evens_out_the_values(native, rows, seed, tall, scale):
    matrix = scale * torch.randn(rows, 9 * rows, generator=torch.Generator().manual_seed(seed))
    matrix = matrix.T if tall else matrix
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(muon, "has_native_bfloat16", lambda: native)
        values = left.T @ orthogonalised(matrix).float() @ right.T
    assert 0.6 < values.diag().min() <= values.diag().max() < 1.25
    assert (values - values.diag().diag()).abs().max() < 0.1


@pytest.mark.parametrize("device", DEVICES)
def test_kernels_follow_pytorchs_muon_and_the_rest_its_adamw(device):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv3d(1, 8, 3), nn.Conv3d(8, 16, 3)).to(device, memory_format=torch.channels_last_3d)
    kernel, twin = network[1].weight, deepcopy(network)
    twin[1].weight, start = nn.Parameter(kernel.detach().flatten(1)), kernel.detach().flatten(1)
    others = [twin[0].weight, twin[0].bias, twin[1].bias]
    optimizers = [
        Muon(network.parameters(), 0.01, 0.5),
        torch.optim.Muon([twin[1].weight], 0.01, 0.5, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, 0.01, (0.9, 0.99), weight_decay=0.5),
    ]
    start = start.clone()
    for _ in range(4):
        for ours, theirs in zip(network.parameters(), twin.parameters(), strict=True):
            ours.grad = torch.randn_like(ours)
            theirs.grad = ours.grad.reshape_as(theirs).clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (kernel.flatten(1) - twin[1].weight).norm() < 0.05 * (twin[1].weight - start).norm()
    torch.testing.assert_close([network[0].weight, network[0].bias, network[1].bias], others)
