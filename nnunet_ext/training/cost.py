"""What a trained model's network costs: the columns of RMCNet's Table 1."""

from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import torch
from torch import Tensor, nn

from nnunet_ext.acceleration.layers import STAND_INS
from nnunet_ext.inference.model import choose_device, load_model

REPEATS = 3


@dataclass(frozen=True)
class NetworkCost:
    """`operations` and `inference_seconds` are for one patch."""

    parameters: int
    operations: int
    inference_seconds: float
    patch_size: tuple[int, ...]
    device: str


def count_operations(network: nn.Module, patch: Tensor) -> int:
    """Multiply-accumulates of the convolutions and linear layers as written, counted as RMCNet's paper does.

    That is one for each weight behind each output value, which overstates a strided transposed convolution.
    """
    counts: list[int] = []

    def count(layer: nn.Module, _inputs: object, output: Tensor) -> None:
        outputs = layer.out_features if isinstance(layer, nn.Linear) else output.shape[1]
        counts.append(output.numel() * layer.get_parameter("weight").numel() // outputs)

    parents = {fast: plain for plain, fast in STAND_INS.items()}
    stand_ins = {module: type(module) for module in network.modules() if type(module) in parents}
    layers = [module for module in network.modules() if isinstance(module, nn.modules.conv._ConvNd | nn.Linear)]
    hooks = [layer.register_forward_hook(count) for layer in layers]
    try:
        for module, fast in stand_ins.items():
            module.__class__ = parents[fast]
        with torch.no_grad():
            network(patch)
    finally:
        for module, fast in stand_ins.items():
            module.__class__ = fast
        for hook in hooks:
            hook.remove()
    return sum(counts)


def measure_cost(model_folder: Path) -> NetworkCost:
    """Time the network on this machine as `nnUNetv2_predict` would run it."""
    device = choose_device()
    model = load_model(model_folder, first_fold_only=True)
    network = model.networks[0].to(device)
    patch = torch.randn(1, model.input_channels, *model.configuration.patch_size, device=device)
    operations, seconds = count_operations(network, patch), []
    with torch.no_grad(), torch.autocast("cuda", enabled=device.type == "cuda"):
        for _ in range(REPEATS):
            began = perf_counter()
            network(patch).sum().item()
            seconds.append(perf_counter() - began)
    parameters = sum(parameter.numel() for parameter in network.parameters())
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    return NetworkCost(parameters, operations, min(seconds), tuple(model.configuration.patch_size), name)
