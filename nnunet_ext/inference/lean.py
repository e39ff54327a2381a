"""Decoders that free each feature map as soon as it is spent. With large tiles, the last stage sets the peak memory."""

from collections.abc import Iterable

import torch
from dynamic_network_architectures.building_blocks.simple_conv_blocks import StackedConvBlocks
from dynamic_network_architectures.building_blocks.unet_decoder import UNetDecoder
from torch import Tensor, nn

from nnunet_ext.acceleration.network import Accelerated
from nnunet_ext.networks.residual import Residual
from nnunet_ext.networks.unet import Decoder


def _blocks(stage: nn.Module) -> Iterable[nn.Module]:
    """A call keeps its input until it returns, so a stage is called a block at a time."""
    stage = stage.get_submodule("convs") if type(stage) is StackedConvBlocks else stage
    return stage if type(stage) is nn.Sequential else [stage]


def _decoded(skips: list[Tensor], upsamplers: nn.ModuleList, stages: nn.ModuleList) -> Tensor:
    x = skips.pop()
    for upsample, stage in zip(upsamplers, stages, strict=True):
        x = upsample(x)
        if skips:
            x = torch.cat([x, skips.pop()], dim=1)
        body, shortcut = (stage.body, stage.shortcut(x)) if type(stage) is Residual else (stage, None)
        for block in _blocks(body):
            x = block(x)
        if shortcut is not None:
            x = x + shortcut
    return x


class _LeanStockDecoder(UNetDecoder):
    def forward(self, skips: list[Tensor]) -> Tensor:
        return self.seg_layers[-1](_decoded(skips, self.transpconvs, self.stages))


class _LeanDecoder(Decoder):
    def forward(self, skips: list[Tensor]) -> list[Tensor]:
        return [self.seg_layers[-1](_decoded(skips, self.upsamplers, self.stages))]


_LEAN: dict[type[nn.Module], type[nn.Module]] = {UNetDecoder: _LeanStockDecoder, Decoder: _LeanDecoder}


def make_lean(network: nn.Module) -> None:
    """Change a `network` without deep supervision in place. Its logits stay the same to the last bit."""
    if isinstance(network, Accelerated):  # any other may use its skips again
        for module in network.children():
            module.__class__ = _LEAN.get(type(module), type(module))
