"""Whisper-tiny's encoder, and its steps."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from course.operations import operation

MELS, WIDTH, HEADS, HIDDEN, BLOCKS, MOST_TOKENS = 80, 384, 6, 1536, 4, 1500


def slots() -> dict[str, tuple[int, ...]]:
    """The sizes of the weights, in the order of docs/formats.md."""

    def layer(name: str, outputs: int, *inputs: int) -> dict[str, tuple[int, ...]]:
        return {f"{name}.weight": (outputs, *inputs), f"{name}.bias": (outputs,)}

    found = layer("conv1", WIDTH, 3, MELS) | layer("conv2", WIDTH, 3, WIDTH)
    found |= {"positions": (MOST_TOKENS, WIDTH)} | layer("final_norm", WIDTH)
    for i in range(BLOCKS):
        found |= layer(f"{i}.norm1", WIDTH) | layer(f"{i}.qkv", 3 * WIDTH, WIDTH)
        found |= layer(f"{i}.out", WIDTH, WIDTH) | layer(f"{i}.norm2", WIDTH)
        found |= layer(f"{i}.up", HIDDEN, WIDTH) | layer(f"{i}.down", WIDTH, HIDDEN)
    return found


def named(flat: Tensor) -> dict[str, Tensor]:
    """With the filters in PyTorch's order: outputs, inputs, taps."""
    sizes = slots()
    parts = torch.split(flat, [math.prod(each) for each in sizes.values()])
    w = {name: part.view(sizes[name]) for name, part in zip(sizes, parts, strict=True)}
    return {name: (each.mT.contiguous() if each.dim() == 3 else each) for name, each in w.items()}


def forward(features: Tensor, w: Mapping[str, Tensor]) -> Tensor:
    """From (clips, mels, frames) to (clips, tokens, width)."""

    def layer(name: str) -> tuple[Tensor, Tensor]:
        return w[f"{name}.weight"], w[f"{name}.bias"]

    x = functional.gelu(functional.conv1d(features, *layer("conv1"), stride=1, padding=1))
    x = functional.gelu(functional.conv1d(x, *layer("conv2"), stride=2, padding=1))
    x = x.mT.contiguous() + w["positions"][: x.shape[2]]
    for i in range(BLOCKS):
        normed = functional.layer_norm(x, [WIDTH], *layer(f"{i}.norm1"))
        qkv = functional.linear(normed, *layer(f"{i}.qkv"))
        q, k, v = qkv.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = x + functional.linear(attended, *layer(f"{i}.out"))
        normed = functional.layer_norm(x, [WIDTH], *layer(f"{i}.norm2"))
        hidden = functional.gelu(functional.linear(normed, *layer(f"{i}.up")))
        x = x + functional.linear(hidden, *layer(f"{i}.down"))
    return functional.layer_norm(x, [WIDTH], *layer("final_norm"))


@operation
def whisper_encoder(features: Tensor, weights: Tensor) -> dict[str, Tensor]:
    return {"encoded": forward(features.squeeze(2), named(weights))}


@operation
def whisper_convolution(
    x: Tensor, w: Tensor, bias: Tensor, stride: int, positions: Tensor | float = 0
) -> dict[str, Tensor]:
    sums = functional.conv2d(x, w, bias.flatten(), (1, stride), (0, 1))
    return {"y": functional.gelu(sums) + positions}


@operation
def whisper_linear(
    x: Tensor, w: Tensor, bias: Tensor, gelu: bool, residual: Tensor | float = 0
) -> dict[str, Tensor]:
    y = x @ w + bias + residual
    return {"y": functional.gelu(y) if gelu else y}


@operation
def whisper_norm(x: Tensor, scale: Tensor, bias: Tensor) -> dict[str, Tensor]:
    return {"y": functional.layer_norm(x, [WIDTH], scale.flatten(), bias.flatten())}
