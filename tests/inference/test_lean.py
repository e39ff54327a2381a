import weakref
from copy import deepcopy

import pytest
import torch
from dynamic_network_architectures.architectures.unet import ResidualEncoderUNet
from small_networks import NETWORKS, STOCK_LAYERS
from torch import nn

from nnunet_ext.acceleration.network import accelerate
from nnunet_ext.inference.lean import make_lean

MAKERS = NETWORKS | {
    "resenc": lambda: ResidualEncoderUNet(1, 3, [8, 16, 32], nn.Conv3d, 3, [1, 2, 2], 1, 3, 1, True, **STOCK_LAYERS)
}


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("name", MAKERS)
def test_the_logits_stay_the_same(name, bfloat16):
    network, x = accelerate(MAKERS[name](), bfloat16=bfloat16).eval(), torch.randn(2, 1, 8, 12, 16)
    lean = deepcopy(network)
    make_lean(lean)
    assert type(lean.decoder) is not type(network.decoder)
    with torch.inference_mode():
        assert torch.equal(lean(x), network(x))


@pytest.mark.parametrize("name", ["unet", "daunet"])
def test_the_skip_and_its_concatenation_are_gone_before_the_last_convolution(name):
    network, maps, alive = accelerate(NETWORKS[name]()).eval(), [], []
    make_lean(network)
    first, last = (m for m in network.decoder.stages[-1].modules() if getattr(m, "kernel_size", None) == (3, 3, 3))
    network.encoder.register_forward_hook(lambda _, __, skips: maps.append(weakref.ref(skips[0])))
    first.register_forward_pre_hook(lambda _, inputs: maps.append(weakref.ref(inputs[0])))
    last.register_forward_pre_hook(lambda *_: alive.extend(reference() is not None for reference in maps))
    with torch.inference_mode():
        network(torch.randn(1, 1, 8, 12, 16))
    assert alive == [False, False]
