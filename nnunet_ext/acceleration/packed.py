"""Convolution between few channels, as one between many.

A GPU's matrix units want dozens of channels. In the channels-last layout a run of neighbouring voxels is already one
voxel with that many times the channels, so only the kernel has to be rearranged: into a banded matrix.
"""

import torch
from torch import Tensor
from torch.nn.functional import conv3d


def packed_conv3d(x: Tensor, weight: Tensor, bias: Tensor | None, run: int) -> Tensor:
    """`conv3d(x, weight, bias, padding="same")`, taking `run` voxels of a row at a time. `run` divides the width."""
    outputs, inputs, depth, height, width = weight.shape
    reach = -(-(width // 2) // run)
    sources = torch.arange(-reach * run, (reach + 1) * run, device=x.device).view(-1, run)
    offsets = sources - torch.arange(run, device=x.device)[:, None, None] + width // 2  # [target, run, source]
    taps = weight[..., offsets.clamp(0, width - 1)] * ((offsets >= 0) & (offsets < width))
    banded = taps.permute(4, 0, 2, 3, 5, 6, 1).reshape(run * outputs, depth, height, -1, run * inputs)
    rows = x.movedim(1, -1).unflatten(3, (-1, run)).flatten(4)
    result = conv3d(
        rows.movedim(-1, 1),
        banded.movedim(-1, 1),
        None if bias is None else bias.repeat(run),
        padding=(depth // 2, height // 2, reach),
    )
    return result.movedim(1, -1).unflatten(4, (run, outputs)).flatten(3, 4).movedim(-1, 1)
