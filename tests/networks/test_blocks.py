import equations
import pytest
import torch
from equations import assert_computes, conv, scrambled, unit
from hypothesis import given, settings
from hypothesis import strategies as st

from nnunet_ext.networks import DAUNet, RMCNet
from nnunet_ext.networks.cbam import CBAM
from nnunet_ext.networks.dual_attention import ChannelAttention, DABlock, PositionAttention
from nnunet_ext.networks.multiscale import MultiScaleConv

BLOCKS = {
    "position_attention": PositionAttention,
    "channel_attention": lambda _: ChannelAttention(),
    "da_block": lambda channels: DABlock(channels, reduction=2),
    "cbam": CBAM,
    "multiscale": MultiScaleConv,
}


@pytest.mark.parametrize("name", BLOCKS)
@settings(max_examples=6)
@given(st.integers(2, 6), st.tuples(*[st.integers(2, 5)] * 3), st.integers(0, 99))
def test_block_equals_its_equation(name, channels, shape, seed):
    block = scrambled(BLOCKS[name](channels), seed)
    assert_computes(block, getattr(equations, name), 0.3 * torch.randn(2, channels, *shape, dtype=torch.float64))


@pytest.mark.parametrize("attention", [PositionAttention(4), ChannelAttention()])
def test_attention_starts_as_the_identity(attention):
    x = torch.randn(1, 4, 3, 3, 3)
    assert torch.equal(attention(x), x)


def test_da_block_narrows_sixteenfold():
    assert DABlock(128).position[1].p.in_channels == 8


def test_folded_multiscale_weight_is_the_same_function():
    block, x = scrambled(MultiScaleConv(4)), torch.randn(1, 4, 5, 8, 9, dtype=torch.float64)
    torch.testing.assert_close(torch.nn.functional.conv3d(x, block.folded_weight(), padding=3), block(x))


def test_residual_stage_of_the_dual_attention_network():
    network = DAUNet(input_channels=1, num_classes=2, features_per_stage=(2, 4), strides=(1, 2))

    def equation(x, stage):
        pooled = x.reshape(2, 2, 2, 3, 2, 3, 2).max((2, 4, 6))
        return unit(unit(pooled, stage[1].body[0]), stage[1].body[1]) + conv(pooled, stage[1].shortcut)

    assert_computes(scrambled(network.encoder.stages[1]), equation, torch.randn(2, 2, 4, 6, 6, dtype=torch.float64))


def test_shallow_stage_of_rmcnet():
    network = RMCNet(input_channels=2, num_classes=2, features_per_stage=(4, 8), strides=((1, 2, 2), 1))

    def equation(x, stage):
        y = x
        for layers, first in zip(stage.body, [conv] + [equations.multiscale, equations.cbam] * 2, strict=True):
            y = unit(y, layers, first)
        return y + conv(x, stage.shortcut)

    assert_computes(scrambled(network.encoder.stages[0]), equation, torch.randn(2, 2, 3, 6, 8, dtype=torch.float64))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["position_attention", "channel_attention", "da_block", "cbam"])
def test_large_activations_stay_finite_in_half_precision(name, dtype):
    block = scrambled(BLOCKS[name](8)).float()
    x = (1e3 * torch.randn(1, 8, 8, 8, 8)).to(dtype).requires_grad_()
    with torch.autocast("cpu", dtype):
        y = block(x)
    y.float().mean().backward()
    assert all(tensor.isfinite().all() for tensor in (y, x.grad, *(p.grad for p in block.parameters())))
