"""RMCNet's multi-scale convolution (its section 2.1.3)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from nnunet_ext.networks.layers import same_conv

KERNELS = (3, 5, 7)


class MultiScaleConv(nn.Module):
    """Parallel 3³, 5³ and 7³ convolutions of half the width each, concatenated and mixed by a 1³ convolution."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = max(channels // 2, 1)
        self.branches = nn.ModuleList(same_conv(channels, half, kernel, bias=False) for kernel in KERNELS)
        self.mix = same_conv(half * len(KERNELS), channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.mix(torch.cat([branch(x) for branch in self.branches], dim=1))

    def folded_weight(self) -> Tensor:
        """The weight of the single 7³ convolution that this module equals, as all of it is linear."""
        weights = [
            pad(branch.get_parameter("weight"), [(max(KERNELS) - kernel) // 2] * 6)
            for branch, kernel in zip(self.branches, KERNELS, strict=True)
        ]
        return torch.tensordot(self.mix.weight.flatten(1), torch.cat(weights), dims=1)
