"""Convolution with a large kernel through the discrete Fourier transform.

Depth and height are transformed, and the width stays a direct convolution, so the kernel's spectrum stays small. All
of it is real matrix products, which keep the channels last, differentiate by themselves and compile.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad


def _angles(frequencies: int, positions: Tensor, period: int) -> Tensor:
    turns = torch.arange(frequencies, device=positions.device)[:, None] * positions % period
    return turns.double() * (2 * torch.pi / period)


def spectral_conv3d(x: Tensor, weight: Tensor) -> Tensor:
    """`conv3d(x, weight, padding="same")` for a cubic kernel of odd size."""
    batch, inputs, depth, height, width = x.shape
    outputs, kernel = weight.shape[0], weight.shape[2]
    reach = kernel // 2
    # The transform wraps round, so one margin of zeros serves both ends. A real signal needs half the frequencies.
    depth_period, height_period = depth + reach, height + reach
    halved = depth_period // 2 + 1
    frequencies = halved * height_period

    angles = _angles(halved, torch.arange(depth, device=x.device), depth_period)
    along_depth = torch.stack([angles.cos(), -angles.sin()], dim=1).flatten(0, 1).to(x.dtype)
    angles = _angles(height_period, torch.arange(height, device=x.device), height_period)
    cos, sin = angles.cos(), angles.sin()
    along_height = torch.cat([cos, sin, -sin, cos], dim=1).view(2 * height_period, 2 * height).to(x.dtype)

    signal = pad(x.permute(2, 3, 0, 4, 1), (0, 0, reach, reach)).reshape(depth, -1)
    spectrum = along_height @ (along_depth @ signal).view(halved, 2 * height, -1)
    windows = spectrum.view(frequencies, 2, batch, -1, inputs).unfold(3, kernel, 1).permute(0, 2, 3, 1, 5, 4)

    # Each complex weight a + bi acts on (real, imaginary) as the real block [[a, b], [-b, a]].
    offsets = torch.arange(kernel, device=x.device) - reach
    phase = _angles(halved, offsets, depth_period)[:, None, :, None]
    phase = (phase + _angles(height_period, offsets, height_period)[None, :, None, :]).reshape(frequencies, -1)
    taps = weight.permute(2, 3, 4, 1, 0).reshape(kernel**2, kernel * inputs, outputs).to(x.dtype)
    blocks = torch.stack([phase.cos(), phase.sin(), -phase.sin(), phase.cos()], dim=1).to(x.dtype)
    response = (blocks.flatten(0, 1) @ taps.flatten(1)).view(frequencies, 2, 2, -1, outputs).transpose(2, 3)

    product = windows.reshape(frequencies, batch * width, -1) @ response.reshape(frequencies, -1, 2 * outputs)
    product = product.view(frequencies, -1, 2, outputs).transpose(1, 2).reshape(halved, 2 * height_period, -1)

    # Every kept frequency stands for its mirror image too, unless it is its own.
    mirrored = 2 * torch.arange(halved, device=x.device) % depth_period != 0
    share = (1 + mirrored.double()).repeat_interleave(2)[:, None] / (depth_period * height_period)
    result = (along_depth * share).to(x.dtype).T @ (along_height.T @ product).view(2 * halved, -1)
    return result.view(depth, height, batch, width, outputs).permute(2, 0, 1, 3, 4).contiguous().permute(0, 4, 1, 2, 3)
