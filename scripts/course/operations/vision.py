"""A MobileNet block with its steps, and a U-Net step."""

import torch
from torch import Tensor
from torch.nn import functional

from course.operations import operation


@operation
def expansion(x: Tensor, w: Tensor, bias: Tensor) -> dict[str, Tensor]:
    return {"y": functional.relu6(functional.conv2d(x, w, bias.flatten()))}


@operation
def bias_hardswish(x: Tensor, bias: Tensor) -> dict[str, Tensor]:
    biased = x + bias
    if x.dtype == torch.float64:  # PyTorch's CUDA kernel rounds its 1/6 to fp32
        return {"y": biased * functional.relu6(biased + 3) / 6}
    return {"y": functional.hardswish(biased)}


@operation
def projection(x: Tensor, w: Tensor, bias: Tensor, residual: Tensor) -> dict[str, Tensor]:
    return {"y": functional.conv2d(x, w, bias.flatten()) + residual}


@operation
def mobilenet_block(
    x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, w3: Tensor, b3: Tensor
) -> dict[str, Tensor]:
    filtered = functional.conv2d(expansion(x, w1, b1)["y"], w2, padding=1, groups=len(w2))
    return projection(bias_hardswish(filtered, b2)["y"], w3, b3, x)


@operation
def nearest_doubling(x: Tensor) -> dict[str, Tensor]:
    return {"y": functional.interpolate(x, scale_factor=2, mode="nearest")}


@operation
def unet_step(
    x: Tensor, scale: Tensor, bias: Tensor, groups: int, epsilon: float
) -> dict[str, Tensor]:
    doubled = nearest_doubling(x)["y"]
    normed = functional.group_norm(doubled, groups, scale.flatten(), bias.flatten(), epsilon)
    return {"y": functional.silu(normed)}
