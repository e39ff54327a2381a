"""Backward passes from vectorised operations, where PyTorch's own channels-last CPU kernels are slower."""

from collections.abc import Callable
from math import gcd
from typing import Any

import torch
from torch import Tensor

VECTOR_ROWS = 8
BLOCK_ROWS = 128


def suits(x: Tensor) -> bool:
    """Whether these passes are the faster ones. The compiler writes its own."""
    return (
        not torch.compiler.is_compiling()
        and x.is_cpu
        and x.ndim == 5
        and x.is_contiguous(memory_format=torch.channels_last_3d)
    )


def voxel_rows(x: Tensor, groups: int) -> Tensor:
    """Channels-last `x` as [group, row, column], with several voxels to a row so that few channels fill a vector."""
    voxels = x.numel() // (groups * x.shape[1])
    return x.movedim(1, -1).reshape(groups, -1, gcd(voxels, VECTOR_ROWS) * x.shape[1])


def _column_sums(rows: Tensor) -> Tensor:
    """Of [group, row, column], in at least float32. Each block's sum is rounded apart, so those errors cancel."""
    blocks = rows.unflatten(1, (-1, gcd(rows.shape[1], BLOCK_ROWS))).sum(2)
    return blocks.sum(1, dtype=torch.promote_types(rows.dtype, torch.float32))


class Normalise(torch.autograd.Function):
    """y = weight (x - mean) / std + bias. `kernel` gives y, mean and 1/std: for each channel, or channel and sample."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, kernel: Callable[[], tuple[Tensor, ...]]) -> Tensor:
        y, mean, inverse_std = kernel()
        ctx.save_for_backward(x, weight, mean.view(-1, len(weight)), inverse_std.view(-1, len(weight)))
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, weight, mean, inverse_std = ctx.saved_tensors
        groups, channels = mean.shape
        count = x.numel() // mean.numel()
        rows, gradient_rows = voxel_rows(x, groups), voxel_rows(gradient, groups)
        repeat = rows.shape[2] // channels

        def total(values: Tensor) -> Tensor:
            return _column_sums(values).view(groups, repeat, channels).sum(1)

        def spread(values: Tensor) -> Tensor:
            return values.to(x.dtype).repeat(1, repeat)[:, None]

        result = gradient_rows * rows
        to_bias = total(gradient_rows)
        to_weight = (total(result) - mean * to_bias) * inverse_std
        scale = weight * inverse_std
        slope = -scale * inverse_std * to_weight / count
        torch.addcmul(spread(-slope * mean - scale * to_bias / count), rows, spread(slope), out=result)
        result.addcmul_(gradient_rows, spread(scale))
        return result.view(x.movedim(1, -1).shape).movedim(-1, 1), to_weight.sum(0), to_bias.sum(0), None


class SharedSlopePReLU(torch.autograd.Function):
    """y = x where x > 0 and slope * x elsewhere, with one learned slope."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, slope: Tensor) -> Tensor:
        ctx.save_for_backward(x, slope)
        return torch.nn.functional.leaky_relu(x, slope.item())

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, slope = ctx.saved_tensors
        to_slope = x.clamp(max=0).mul_(gradient).sum().to(slope.dtype).view(1)
        return torch.ops.aten.leaky_relu_backward(gradient, x, slope.item(), False), to_slope
