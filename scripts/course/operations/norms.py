"""Batch, layer and RMS norm. Gradients come from autograd."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from course.operations import operation
from course.operations.autograd import gradients, leaves
from course.operations.convolution import convolution


@operation
def batch_norm_training(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
    momentum: float,
) -> dict[str, Tensor]:
    next_mean, next_variance = mean.clone(), variance.clone()  # updated in place
    flat = (each.view(-1) for each in (scale, bias, next_mean, next_variance))
    y, saved_mean, inv_std = torch.ops.aten.native_batch_norm(x, *flat, True, momentum, epsilon)
    return {
        "y": y,
        "mean": saved_mean.view_as(mean),
        "inv_std": inv_std.view_as(mean),
        "next_mean": next_mean,
        "next_variance": next_variance,
    }


@operation
def batch_norm_backward(x: Tensor, scale: Tensor, dy: Tensor, epsilon: float) -> dict[str, Tensor]:
    x, scale, bias = leaves(x, scale, torch.zeros_like(scale))
    y = functional.batch_norm(x, None, None, scale.flatten(), bias.flatten(), True, eps=epsilon)
    return gradients(y, dy, dx=x, dscale=scale, dbias=bias)


@operation
def batch_norm_inference(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float
) -> dict[str, Tensor]:
    y = functional.batch_norm(
        x, mean.flatten(), variance.flatten(), scale.flatten(), bias.flatten(), eps=epsilon
    )
    return {"y": y}


@operation
def convolution_batch_norm_relu(
    x: Tensor,
    w: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
    **shape: Sequence[int],
) -> dict[str, Tensor]:
    sums = convolution(x, w, **shape)["y"]
    return {"y": batch_norm_inference(sums, scale, bias, mean, variance, epsilon)["y"].relu()}


@operation
def norm_relu_convolution(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    w: Tensor,
    dy: Tensor,
    epsilon: float,
    **shape: Sequence[int],
) -> dict[str, Tensor]:
    normed = functional.batch_norm(x, None, None, scale.flatten(), bias.flatten(), True, 0, epsilon)
    normed, w = leaves(normed, w)
    y = convolution(normed.relu(), w, **shape)["y"]
    return {"y": y, **gradients(y, dy, d=normed, dw=w)}


@operation
def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor, epsilon: float, dy: Tensor | None = None
) -> dict[str, Tensor]:
    x, scale, bias = leaves(x, scale, bias)
    y, mean, inv_std = torch.native_layer_norm(x, x.shape[1:], scale[0], bias[0], epsilon)
    backward = gradients(y, dy, dx=x, dscale=scale, dbias=bias)
    return {"y": y, "mean": mean, "inv_std": inv_std, **backward}


@operation
def rms_norm(
    x: Tensor, scale: Tensor, epsilon: float, dy: Tensor | None = None
) -> dict[str, Tensor]:
    length = torch.linalg.vector_norm(x, dim=list(range(1, x.dim())), keepdim=True)
    inv_std = (length.square() / scale.numel() + epsilon).rsqrt()
    x, scale = leaves(x, scale)
    y = functional.rms_norm(x, list(x.shape[1:]), scale[0], epsilon)
    return {"y": y, "inv_std": inv_std, **gradients(y, dy, dx=x, dscale=scale)}
