"""What each challenge asks for. The tensors have the letters of the reader's file."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from course.operations import operation
from course.operations.attention import attention
from course.operations.convolution import convolution


@operation
def even_rows(x: Tensor, w: Tensor, **shape: Sequence[int]) -> dict[str, Tensor]:
    return convolution(x[:, :, ::2], w, **shape)


@operation
def leaky_layer(
    x: Tensor, w: Tensor, b: Tensor, slope: float, **shape: Sequence[int]
) -> dict[str, Tensor]:
    return {"y": functional.leaky_relu(convolution(x, w, **shape)["y"] + b, slope)}


@operation
def causal_convolution(x: Tensor, w: Tensor, dilation: int) -> dict[str, Tensor]:
    reach = (w.shape[3] - 1) * dilation
    both_ways = functional.conv2d(x, w, padding=(0, reach), dilation=(1, dilation))
    return {"y": both_ways[..., : x.shape[3]]}


@operation
def upsampling_layer(
    x: Tensor, w: Tensor, b: Tensor, stride: int, padding: int
) -> dict[str, Tensor]:
    return {"y": functional.conv_transpose2d(x, w, b.flatten(), stride, padding)}


@operation
def squared_error(x: Tensor, t: Tensor) -> dict[str, Tensor]:
    return {"y": functional.mse_loss(x, t, reduction="none").sum(1, keepdim=True)}


@operation
def gated_linear_unit(x: Tensor, w: Tensor, b: Tensor, v: Tensor) -> dict[str, Tensor]:
    return {"y": functional.glu(torch.cat([v, functional.linear(x, w[0], b.flatten())], -1))}


@operation
def norm_of_each_head(x: Tensor, g: Tensor, epsilon: float) -> dict[str, Tensor]:
    return {"y": functional.rms_norm(x, [len(g)], g, epsilon)}


@operation
def prefix_attention(q: Tensor, k: Tensor, v: Tensor, p: Tensor, scale: float) -> dict[str, Tensor]:
    places = torch.arange(q.shape[2], device=q.device)
    visible = (places <= places[:, None]) | (places < p)
    return attention(q, k, v, scale, torch.where(visible, 0, -math.inf).to(q), with_stats=False)


@operation
def gated_expansion(x: Tensor, w: Tensor, b: Tensor, g: Tensor, z: Tensor) -> dict[str, Tensor]:
    return {"y": torch.relu(functional.conv2d(x, w, b.flatten()) * g + z)}


@operation
def two_way_alibi(q: Tensor, k: Tensor, v: Tensor, m: Tensor, scale: float) -> dict[str, Tensor]:
    places = torch.arange(q.shape[2], device=q.device)
    return attention(q, k, v, scale, -m * (places - places[:, None]).abs(), with_stats=False)


@operation
def conditioning(x: Tensor, a: Tensor, b: Tensor) -> dict[str, Tensor]:
    return {"y": functional.silu(x * a + b)}


@operation
def accumulated_gradient(x: Tensor, g: Tensor, s: Tensor) -> dict[str, Tensor]:
    w = torch.zeros_like(s[0], requires_grad=True)
    return {"y": s + torch.autograd.grad(functional.linear(x, w), w, g)[0]}


@operation
def normed_join(
    x: Tensor, g: Tensor, h: Tensor, z: Tensor, p: Tensor, q: Tensor
) -> dict[str, Tensor]:
    return {"y": (torch.addcmul(h, g, x) + torch.addcmul(q, p, z)).relu()}
