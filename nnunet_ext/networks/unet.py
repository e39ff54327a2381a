"""The encoder-decoder frame that both networks fill, on dynamic-network-architectures' contract."""

from collections.abc import Sequence
from copy import deepcopy
from math import prod

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode
from torch.nn.functional import pad

from nnunet_ext.networks.layers import Size, triple


def total_stride(strides: Sequence[Size]) -> tuple[int, ...]:
    """How many input voxels one voxel spans on each axis after all of `strides`."""
    return tuple(prod(triple(stride)[axis] for stride in strides) for axis in range(3))


def pad_to_multiple(x: Tensor, divisor: Sequence[int]) -> Tensor:
    """Append zeros on each spatial axis until `divisor` divides it."""
    missing = [-size % step for size, step in zip(x.shape[2:], divisor, strict=True)]
    return pad(x, [side for count in reversed(missing) for side in (0, count)]) if any(missing) else x


def crop(x: Tensor, size: Sequence[int]) -> Tensor:
    """Undo `pad_to_multiple`."""
    return x[:, :, : size[0], : size[1], : size[2]]


class Encoder(nn.Module):
    """Runs `stages` in turn and returns each one's output, passed through its entry of `exits`."""

    def __init__(self, stages: Sequence[nn.Module], exits: Sequence[nn.Module] | None = None) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.exits = nn.ModuleList(exits or [nn.Identity() for _ in stages])

    def forward(self, x: Tensor) -> list[Tensor]:
        skips = []
        for stage, leave in zip(self.stages, self.exits, strict=True):
            x = stage(x)
            skips.append(leave(x))
        return skips


class Decoder(nn.Module):
    """From the deepest level up: upsample, append that level's skip if there is one, convolve.

    `seg_layers` has one head for each level, and always exists, since nnU-Net loads weights strictly.
    """

    def __init__(
        self,
        *,
        upsamplers: Sequence[nn.Module],
        stages: Sequence[nn.Module],
        heads: Sequence[nn.Module],
        deep_supervision: bool,
    ) -> None:
        super().__init__()
        self.upsamplers = nn.ModuleList(upsamplers)
        self.stages = nn.ModuleList(stages)
        self.seg_layers = nn.ModuleList(heads)
        self.deep_supervision = deep_supervision

    @property
    def deep_supervision(self) -> bool:
        """Whether every head answers. Idle heads are frozen, so that DDP waits for no gradient of theirs."""
        return self._deep_supervision

    @deep_supervision.setter
    def deep_supervision(self, enabled: bool) -> None:
        self._deep_supervision = enabled
        for head in list(self.seg_layers)[:-1]:
            head.requires_grad_(enabled)

    def forward(self, skips: list[Tensor]) -> list[Tensor]:
        """The logits of each active head, largest first."""
        *waiting, x = skips
        logits = []
        for level, (upsample, stage, head) in enumerate(
            zip(self.upsamplers, self.stages, self.seg_layers, strict=True)
        ):
            x = upsample(x)
            x = stage(torch.cat([x, waiting.pop()], dim=1) if waiting else x)
            if self._deep_supervision or level == len(self.stages) - 1:
                logits.append(head(x))
        return logits[::-1]


class UNet(nn.Module):
    """Returns logits: a list, largest first, while `decoder.deep_supervision` is on, and otherwise one tensor.

    `strides` are the encoder's and `output_strides` each output's total stride. Any patch size works: one that the
    strides do not divide is padded, and the logits are cropped back.
    """

    def __init__(
        self, encoder: Encoder, decoder: Decoder, *, strides: Sequence[Size], output_strides: Sequence[Sequence[int]]
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = decoder
        self.divisor = total_stride(strides)
        self.output_strides = [tuple(stride) for stride in output_strides]

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        outputs = self.decoder(self.encoder(pad_to_multiple(x, self.divisor)))
        logits = [
            crop(output, [round(size / step) for size, step in zip(x.shape[2:], stride, strict=True)])
            for output, stride in zip(outputs, self.output_strides, strict=False)
        ]
        return logits if self.decoder.deep_supervision else logits[0]

    @staticmethod
    def initialize(module: nn.Module) -> None:
        """PyTorch's default initialisation, for `network.apply`.

        nnU-Net's own doubles the variance at each convolution. On shortcuts, which no normalisation follows, that
        compounds until they drown the stages beside them.
        """
        if isinstance(module, nn.Conv3d | nn.ConvTranspose3d):
            module.reset_parameters()

    def compute_conv_feature_map_size(self, input_size: Sequence[int]) -> int:
        """The number of values that all convolutions put out for one patch: the planner's measure of memory."""
        twin = deepcopy(self).cpu().eval()
        convs = [module for module in twin.modules() if isinstance(module, nn.Conv3d | nn.ConvTranspose3d)]
        sizes: list[int] = []
        for conv in convs:
            conv.register_forward_hook(lambda _module, _inputs, output: sizes.append(output.numel()))
        with FakeTensorMode(allow_non_fake_inputs=True):
            twin(torch.empty(1, convs[0].in_channels, *input_size))
        return sum(sizes)
