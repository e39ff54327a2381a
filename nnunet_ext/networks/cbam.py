"""The convolutional block attention module: eq. 11-20 of the dual-attention paper, eq. 2-3 of RMCNet's."""

import torch
from torch import Tensor, nn

from nnunet_ext.networks.layers import same_conv

MIN_HIDDEN_CHANNELS = 4
SPACE = (2, 3, 4)


class CBAM(nn.Module):
    """A' = Mc(A) A, then A'' = Ms(A') A'.

    Mc = sigmoid(MLP(max over space) + MLP(mean over space)), and Ms = sigmoid(conv([max; mean] over channels)).
    """

    def __init__(self, channels: int, *, reduction: int = 16, kernel: int = 7) -> None:
        super().__init__()
        hidden = max(channels // reduction, MIN_HIDDEN_CHANNELS)
        self.mlp = nn.Sequential(
            nn.Linear(channels, hidden, bias=False), nn.ReLU(), nn.Linear(hidden, channels, bias=False)
        )
        self.spatial = same_conv(2, 1, kernel, bias=False)

    def forward(self, a: Tensor) -> Tensor:
        a = a * (self.mlp(a.amax(SPACE)) + self.mlp(a.mean(SPACE))).sigmoid()[..., None, None, None]
        return a * self.spatial(torch.stack([a.amax(1), a.mean(1)], dim=1)).sigmoid()
