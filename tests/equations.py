"""The papers' equations in NumPy float64, for one sample of shape (channels, depth, height, width)."""

import numpy as np
import torch
from scipy.ndimage import correlate
from scipy.special import expit, softmax


def array(tensor):
    return tensor.detach().double().numpy()


def scrambled(module, seed=0):
    """In float64 and evaluation mode, with no parameter left at a value that would hide a mistake."""
    torch.manual_seed(seed)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    for name, buffer in module.named_buffers():
        if name.endswith(("running_mean", "running_var")):
            buffer.uniform_(0.5, 1.5)
    return module.double().eval()


def assert_computes(module, equation, x):
    np.testing.assert_allclose(
        array(module(x)), [equation(sample, module) for sample in array(x)], rtol=1e-7, atol=1e-9
    )


def conv(x, layer):
    y = np.array(
        [sum(correlate(a, k, mode="constant") for a, k in zip(x, w, strict=True)) for w in array(layer.weight)]
    )
    y = y[:, :: layer.stride[0], :: layer.stride[1], :: layer.stride[2]]
    return y if layer.bias is None else y + array(layer.bias)[:, None, None, None]


def unit(x, layers, first=conv):
    """An operation, then normalisation and PReLU."""
    operation, norm, _, prelu = layers
    y = first(x, operation).T
    if norm.running_mean is None:
        mean, variance = y.mean((0, 1, 2)), y.var((0, 1, 2))
    else:
        mean, variance = array(norm.running_mean), array(norm.running_var)
    y = ((y - mean) / np.sqrt(variance + norm.eps) * array(norm.weight) + array(norm.bias)).T
    return np.where(y > 0, y, array(prelu.weight) * y)


def position_attention(a, module):
    p, q, m = (conv(a, layer).reshape(len(a), -1) for layer in (module.p, module.q, module.m))
    s = softmax(np.einsum("ci,cj->ji", p, q), axis=1)
    return array(module.alpha) * np.einsum("ji,ci->cj", s, m).reshape(a.shape) + a


def channel_attention(a, module):
    rows = a.reshape(len(a), -1)
    x = softmax(np.einsum("in,jn->ji", rows, rows), axis=1)
    return array(module.beta) * np.einsum("ji,in->jn", x, rows).reshape(a.shape) + a


def da_block(x, module):
    first = unit(position_attention(unit(x, module.position[0]), module.position[1]), module.position[2])
    second = unit(channel_attention(unit(x, module.channel[0]), module.channel[1]), module.channel[2])
    return unit(first + second, module.widen)


def cbam(a, module):
    w0, w1 = array(module.mlp[0].weight), array(module.mlp[2].weight)
    b, c = (w1 @ np.maximum(w0 @ pooled, 0) for pooled in (a.max((1, 2, 3)), a.mean((1, 2, 3))))
    refined = expit(b + c)[:, None, None, None] * a
    return expit(conv(np.stack([refined.max(0), refined.mean(0)]), module.spatial)) * refined


def multiscale(x, module):
    return conv(np.concatenate([conv(x, branch) for branch in module.branches]), module.mix)
