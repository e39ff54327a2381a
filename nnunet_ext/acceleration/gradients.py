"""Backward passes from vectorised operations, where PyTorch's own channels-last CPU kernels are slower."""

from collections.abc import Callable
from math import gcd
from typing import Any

import torch
from torch import Tensor

VECTOR_ROWS = 8


def applies_to(x: Tensor) -> bool:
    """Whether these passes are the faster ones. The compiler writes its own, and sums in bfloat16 would lose digits."""
    return (
        not torch.compiler.is_compiling()
        and x.is_cpu
        and x.requires_grad
        and x.dtype == torch.float32
        and x.ndim == 5
        and x.is_contiguous(memory_format=torch.channels_last_3d)
    )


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
        repeat = gcd(count, VECTOR_ROWS)  # several voxels to a row, so that few channels still fill a vector
        rows, gradient_rows = (t.movedim(1, -1).reshape(groups, -1, repeat * channels) for t in (x, gradient))

        def total(values: Tensor) -> Tensor:
            return values.sum(1).view(groups, repeat, channels).sum(1)

        def spread(values: Tensor) -> Tensor:
            return values.repeat(1, repeat)[:, None]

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
        return torch.prelu(x, slope)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, slope = ctx.saved_tensors
        to_slope = x.clamp(max=0).mul_(gradient).sum().view(1)
        return torch.ops.aten.leaky_relu_backward(gradient, x, slope.item(), False), to_slope
