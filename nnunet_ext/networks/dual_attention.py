"""The DA-Block and its two attentions: eq. 2-10 of the dual-attention paper."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from nnunet_ext.networks.layers import Layers


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """softmax(query key^T) value over the last two axes, with no 1/sqrt(d) and without storing the square map."""
    query, key, value = (part.unsqueeze(1).contiguous() for part in (query, key, value))
    return scaled_dot_product_attention(query, key, value, scale=1.0).squeeze(1)


def _widened(x: Tensor) -> Tensor:
    """At least float32: unscaled similarities overflow float16, and bfloat16 is too coarse for their softmax."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


class PositionAttention(nn.Module):
    """E_j = alpha * sum_i softmax_i(P_i . Q_j) M_i + A_j over voxels i and j (eq. 2-3). `alpha` starts at 0."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.p, self.q, self.m = (nn.Conv3d(channels, channels, 1) for _ in range(3))
        self.alpha = nn.Parameter(torch.zeros(1))

    def forward(self, a: Tensor) -> Tensor:
        p, q, m = (_widened(conv(a)).flatten(2).mT for conv in (self.p, self.q, self.m))
        with torch.autocast(a.device.type, enabled=False):
            return self.alpha * _attend(q, p, m).mT.reshape(a.shape) + a


class ChannelAttention(nn.Module):
    """E_j = beta * sum_i softmax_i(A_i . A_j) A_i + A_j over channels i and j (eq. 4-5). `beta` starts at 0."""

    def __init__(self) -> None:
        super().__init__()
        self.beta = nn.Parameter(torch.zeros(1))

    def forward(self, a: Tensor) -> Tensor:
        rows = _widened(a).flatten(2)
        with torch.autocast(a.device.type, enabled=False):
            return self.beta * ((rows @ rows.mT).softmax(-1) @ rows).reshape(a.shape) + a


class DABlock(nn.Module):
    """Conv(Conv(PAM(Conv(x))) + Conv(CAM(Conv(x)))), whose branches are `reduction` times narrower (eq. 6-10)."""

    def __init__(self, channels: int, *, reduction: int = 16, layers: Layers | None = None) -> None:
        super().__init__()
        layers = layers or Layers()
        narrow = max(channels // reduction, 1)
        self.position, self.channel = (
            nn.Sequential(layers.conv(channels, narrow), attention, layers.conv(narrow, narrow))
            for attention in (PositionAttention(narrow), ChannelAttention())
        )
        self.widen = layers.conv(narrow, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.widen(self.position(x) + self.channel(x))
