from copy import deepcopy
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from small_networks import NETWORKS
from torch import nn

from nnunet_ext.acceleration import convolutions
from nnunet_ext.acceleration.hardware import has_compiler
from nnunet_ext.acceleration.network import accelerate
from nnunet_ext.acceleration.spectral import spectral_conv3d
from nnunet_ext.acceleration.winograd import WinogradConv3d
from nnunet_ext.networks import DAUNet
from nnunet_ext.networks.cbam import CBAM


def error(value, truth):
    return ((value.double() - truth.double()).norm() / truth.double().norm()).item()


def output_and_gradient(network, x):
    y = network(x)
    weights = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    (y * weights).sum().backward()
    return y.detach(), torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None])


@given(st.tuples(*[st.integers(1, 11)] * 3), st.sampled_from([3, 5, 7]), st.integers(1, 3), st.integers(1, 3))
def test_spectral_convolution_equals_the_direct_one(shape, kernel, inputs, outputs):
    x = torch.randn(2, inputs, *shape, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(outputs, inputs, *[kernel] * 3, dtype=torch.float64, requires_grad=True)
    results = spectral_conv3d(x, weight), nn.functional.conv3d(x, weight, padding="same")
    torch.testing.assert_close(*results)
    gradient = torch.randn_like(results[1])
    torch.testing.assert_close(*(torch.autograd.grad(y, (x, weight), gradient) for y in results))


@given(st.tuples(*[st.integers(1, 27)] * 3), st.integers(1, 3), st.integers(1, 3))
def test_winograds_convolution_equals_the_direct_one(shape, inputs, outputs):
    shapes = (2, inputs, *shape), (outputs, inputs, 3, 3, 3), (outputs,)
    arguments = [torch.randn(size, dtype=torch.float64, requires_grad=True) for size in shapes]
    results = WinogradConv3d.apply(*arguments), nn.functional.conv3d(*arguments, padding=1)
    torch.testing.assert_close(*results)
    gradient = torch.randn_like(results[1])
    torch.testing.assert_close(*(torch.autograd.grad(y, arguments, gradient) for y in results))


@pytest.mark.parametrize("winograd", [False, True])
@pytest.mark.parametrize("batch", [1, 2])
def test_wide_float32_convolutions_keep_the_layout_and_match_float64(monkeypatch, winograd, batch):
    monkeypatch.setattr(convolutions, "multiplies_slowly", lambda: winograd)
    plain = nn.Sequential(nn.Conv3d(1, 96, 3, 2, 1), nn.Conv3d(96, 96, 3, 1, 1), nn.ConvTranspose3d(96, 4, 2, 2))
    fast, x, seen = accelerate(deepcopy(plain), bfloat16=False), 1 + torch.randn(batch, 1, 14, 40, 16), []
    for layer in fast:
        layer.register_forward_hook(lambda _, __, y: seen.append(y))
    for found, truth in zip(output_and_gradient(fast, x), output_and_gradient(plain.double(), x.double()), strict=True):
        assert error(found, truth) < 2e-5
    assert all(y.is_contiguous(memory_format=torch.channels_last_3d) for y in seen)
    assert seen[1].grad_fn.name().startswith("Winograd") == winograd


def test_the_planners_dry_run_counts_the_same_on_the_fast_path_and_leaves_it_working(monkeypatch):
    monkeypatch.setattr(convolutions, "multiplies_slowly", lambda: True)
    plain = DAUNet(input_channels=1, num_classes=2, features_per_stage=(24, 32), strides=(1, 2))
    fast, x = accelerate(deepcopy(plain), bfloat16=False), torch.randn(1, 1, 10, 14, 8)
    assert fast.compute_conv_feature_map_size(x.shape[2:]) == plain.compute_conv_feature_map_size(x.shape[2:])
    assert error(fast(x), plain(x)) < 1e-4


@pytest.mark.parametrize("name", NETWORKS)
def test_float32_outputs_and_gradients_match_the_plain_network(name):
    torch.manual_seed(0)
    plain, x = NETWORKS[name](), torch.randn(2, 1, 16, 32, 32)
    fast = accelerate(deepcopy(plain), bfloat16=False)
    (output, gradient), (true_output, true_gradient) = output_and_gradient(fast, x), output_and_gradient(plain, x)
    assert error(output, true_output) < 1e-4
    assert error(gradient, true_gradient) < 1e-2
    torch.testing.assert_close(fast.state_dict(), plain.state_dict())


@pytest.mark.parametrize("name", NETWORKS)
def test_inference_in_place_matches_the_plain_network(name):
    torch.manual_seed(0)
    plain, x = NETWORKS[name]().eval(), torch.randn(2, 1, 16, 32, 32)
    with torch.inference_mode():
        assert error(accelerate(deepcopy(plain), bfloat16=False)(x), plain(x)) < 1e-4


def test_in_prediction_the_first_convolution_only_rounds_its_result():
    torch.manual_seed(0)
    plain, x = nn.Sequential(nn.Conv3d(1, 8, 3, bias=False)).eval(), 3 + torch.randn(2, 1, 8, 12, 12)
    with torch.inference_mode():
        found, truth = accelerate(deepcopy(plain), bfloat16=True)(x), plain(x)
    assert error(found, truth) < 1.05 * error(truth.bfloat16(), truth)


@pytest.mark.parametrize("layer", [nn.BatchNorm3d(6), nn.InstanceNorm3d(6, affine=True), nn.PReLU()])
@pytest.mark.parametrize("shape", [(3, 5, 7), (8, 16, 16)])
def test_each_backward_pass_matches_pytorchs_in_float64(layer, shape):
    torch.manual_seed(0)
    plain, x = nn.Sequential(nn.Conv3d(2, 6, 1), deepcopy(layer)), 1 + torch.randn(2, 2, *shape)
    for parameter in plain.parameters():
        nn.init.normal_(parameter)
    gradient = output_and_gradient(accelerate(deepcopy(plain), bfloat16=False), x)[1]
    assert error(gradient, output_and_gradient(plain.double(), x.double())[1]) < 1e-4


@pytest.mark.parametrize("name", NETWORKS)
def test_bfloat16_stays_close_to_float32(name):
    torch.manual_seed(0)
    plain, x = NETWORKS[name](), torch.randn(2, 1, 8, 12, 12)
    output, gradient = output_and_gradient(accelerate(deepcopy(plain), bfloat16=True), x)
    true_output, true_gradient = output_and_gradient(plain, x)
    assert output.dtype == torch.float32
    assert 0 < error(output, true_output) < 0.05
    assert torch.cosine_similarity(gradient, true_gradient, dim=0) > 0.9


@pytest.mark.parametrize(
    ("kernel", "shape"), [(7, (6, 12, 12)), (5, (4, 4, 4)), (3, (2, 3, 3)), (3, (1, 6, 6)), (3, (4, 4, 4))]
)
@pytest.mark.parametrize("channels", [2, 32])
def test_bfloat16_gradients_are_right_on_maps_shallower_than_the_kernel(kernel, shape, channels):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Conv3d(channels, channels // 2, kernel, padding=kernel // 2, bias=False))
    x = torch.randn(2, channels, *shape)
    gradient = output_and_gradient(accelerate(deepcopy(plain), bfloat16=True), x)[1]
    assert error(gradient, output_and_gradient(plain, x)[1]) < 0.02


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("name", NETWORKS)
def test_cuda_agrees_with_the_cpu(name):
    torch.manual_seed(0)
    network, x = accelerate(NETWORKS[name](), bfloat16=False), torch.randn(2, 1, 16, 32, 32)
    on_gpu = deepcopy(network).cuda()
    assert all(parameter.is_contiguous() for parameter in on_gpu.parameters())
    with torch.autocast("cuda"):
        output = on_gpu(x.cuda())
    assert error(output.cpu(), network(x)) < 0.02


@pytest.mark.parametrize("layer", [nn.BatchNorm3d, partial(nn.InstanceNorm3d, affine=True), lambda _: nn.PReLU(), CBAM])
def test_each_bfloat16_layer_is_close_to_float64_on_a_large_map(layer):
    torch.manual_seed(0)  # one draw in fifty leaves a unit of CBAM's MLP so near zero that rounding switches it
    plain, x = nn.Sequential(nn.Conv3d(2, 8, 1), layer(8)), 1 + torch.randn(2, 2, 24, 48, 48)

    def gradients(network, x):
        (network(x) - x[:, :1].square()).square().mean().backward()
        return torch.cat([p.grad.flatten() for p in network.parameters()])

    assert error(gradients(accelerate(deepcopy(plain), bfloat16=True), x), gradients(plain.double(), x.double())) < 0.02


@pytest.mark.skipif(not has_compiler(), reason="needs a C++ compiler")
def test_compiled_bfloat16_gradients_are_right_down_to_shallow_maps():
    torch.manual_seed(0)
    first = [nn.Conv3d(1, 16, 3, 2, 1), nn.InstanceNorm3d(16, affine=True), nn.Conv3d(16, 16, 3, 2, 1)]
    plain, x = nn.Sequential(*first, nn.Conv3d(16, 16, 3, 1, 1)), torch.randn(2, 1, 8, 12, 12)
    compiled = torch.compile(accelerate(deepcopy(plain), bfloat16=True))
    assert error(output_and_gradient(compiled, x)[1], output_and_gradient(plain, x)[1]) < 0.02
