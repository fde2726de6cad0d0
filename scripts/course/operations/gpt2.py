"""GPT-2, its gradients and its optimizer. docs/formats.md has the order of the parameters."""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy
import torch
from torch import Tensor
from torch.nn import functional

from course.operations import operation

MAGIC = b"GPT2CKPT"
# The format, the checksum, the shape, the arrays, the pieces' bytes, the step, the recipe.
HEADER = struct.Struct("<qQ5q3q5qd")

Parameters = Mapping[str, Tensor]
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]  # from a block's number, Q, K and V


def in_fp32(number: float) -> float:
    return float(numpy.float32(number))


EPSILON = in_fp32(1e-5)


class Shape(NamedTuple):
    layers: int
    width: int
    heads: int
    context: int
    vocabulary: int

    def slots(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Each parameter's name and dimensions: the matrices first, and then the vectors."""
        width = self.width
        linear = {
            "qkv": (3 * width, width),
            "out": (width, width),
            "up": (4 * width, width),
            "down": (width, 4 * width),
        }
        yield "tokens", (-(-self.vocabulary // 128) * 128, width)
        yield "positions", (self.context, width)
        for layer in range(self.layers):
            yield from ((f"{layer}.{name}.weights", dims) for name, dims in linear.items())
        for layer in range(self.layers):
            for name in ("norm1", "qkv", "out", "norm2", "up", "down"):
                if name not in linear:
                    yield f"{layer}.{name}.scale", (width,)
                yield f"{layer}.{name}.bias", linear[name][:1] if name in linear else (width,)
        yield from (("final.scale", (width,)), ("final.bias", (width,)))

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        parts, first = {}, 0
        for name, dims in self.slots():
            count = torch.Size(dims).numel()
            parts[name] = flat[first : first + count].view(dims)
            first += count
        return parts


def stored(model: str, like: Tensor) -> tuple[Shape, dict[str, Tensor]]:
    """A checkpoint's weights as the layers see them: rounded to bf16."""
    with Path(model).open("rb") as file:
        shape = Shape(*HEADER.unpack(file.read(len(MAGIC) + HEADER.size)[len(MAGIC) :])[2:7])
        count = sum(torch.Size(dims).numel() for _, dims in shape.slots())
        flat = torch.from_numpy(numpy.fromfile(file, "<f4", count))
    return shape, shape.split(flat.to(like.device).bfloat16().to(like.dtype))


def causal(_layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scale = in_fp32(q.shape[-1] ** -0.5)
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale)


def _norm(x: Tensor, w: Parameters, name: str) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], w[f"{name}.scale"], w[f"{name}.bias"], EPSILON)


def _linear(x: Tensor, w: Parameters, name: str) -> Tensor:
    return functional.linear(x, w[f"{name}.weights"], w[f"{name}.bias"])


def final_states(
    shape: Shape, w: Parameters, tokens: Tensor, attend: Attend = causal, first_position: int = 0
) -> Tensor:
    """(B, S, width) before the final norm, from (B, S)."""
    x = functional.embedding(tokens, w["tokens"])
    x = x + w["positions"][first_position : first_position + tokens.shape[1]]
    for layer in range(shape.layers):
        projected = _linear(_norm(x, w, f"{layer}.norm1"), w, f"{layer}.qkv")
        q, k, v = (each.unflatten(2, (shape.heads, -1)) for each in projected.chunk(3, 2))
        o = attend(layer, q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2))
        x = x + _linear(o.transpose(1, 2).flatten(2), w, f"{layer}.out")
        hidden = _linear(_norm(x, w, f"{layer}.norm2"), w, f"{layer}.up")
        x = x + _linear(functional.gelu(hidden, approximate="tanh"), w, f"{layer}.down")
    return x


def padded_logits(w: Parameters, states: Tensor) -> Tensor:
    return functional.linear(_norm(states, w, "final"), w["tokens"])


def _losses(shape: Shape, w: Parameters, tokens: Tensor, targets: Tensor) -> Tensor:
    logits = padded_logits(w, final_states(shape, w, tokens.long()))[..., : shape.vocabulary]
    return functional.cross_entropy(logits.flatten(0, 1), targets.long(), reduction="none")


def _leaves(shape: Shape, flat: Tensor) -> dict[str, Tensor]:
    return {name: each.clone().requires_grad_() for name, each in shape.split(flat).items()}


def adamw(w: Parameters, rate: float, on_gpu: bool = False) -> torch.optim.AdamW:
    groups = [
        {"params": [each for each in w.values() if each.dim() == 2], "weight_decay": in_fp32(0.1)},
        {"params": [each for each in w.values() if each.dim() == 1], "weight_decay": 0},
    ]
    betas = (in_fp32(0.9), in_fp32(0.95))
    return torch.optim.AdamW(groups, rate, betas, in_fp32(1e-8), fused=on_gpu, capturable=on_gpu)


@operation
def gpt2_linear(x: Tensor, w: Tensor, bias: Tensor, residual: Tensor, gelu: bool) -> Parameters:
    y = x @ w + bias + residual
    return {"y": functional.gelu(y, approximate="tanh") if gelu else y}


@operation
def gpt2_norm(x: Tensor, scale: Tensor, bias: Tensor) -> Parameters:
    return {"y": functional.layer_norm(x, x.shape[-1:], scale.flatten(), bias.flatten(), EPSILON)}


@operation
def gpt2_logits(tokens: Tensor, model: str, lengths: Sequence[int]) -> Parameters:
    """For what follows each sequence's last token."""
    shape, w = stored(model, tokens)
    sequences = torch.split(tokens[: sum(lengths)].long(), list(lengths))
    states = torch.stack([final_states(shape, w, each[None])[0, -1] for each in sequences])
    logits = padded_logits(w, states)[:, : shape.vocabulary]
    return {"last": logits[-1], "centred": (logits - logits.mean(1, keepdim=True))[None]}


@operation
def gpt2_first_losses(tokens: Tensor, targets: Tensor, model: str, count: int) -> Parameters:
    """Each one's share of the whole batch's mean."""
    shape, w = stored(model, tokens)
    return {"losses": _losses(shape, w, tokens[None, :count], targets[:count]) / len(tokens)}


@operation
def gpt2_gradients(
    weights: Tensor, tokens: Tensor, targets: Tensor, shape: Sequence[int]
) -> Parameters:
    sizes = Shape(*shape)
    w = _leaves(sizes, weights)
    loss = _losses(sizes, w, tokens.view(-1, sizes.context), targets).mean()
    gradients = torch.autograd.grad(loss, list(w.values()))
    return {name: each.view(1, -1, each.shape[-1]) for name, each in zip(w, gradients, strict=True)}


@operation
def gpt2_training(
    weights: Tensor, tokens: Tensor, targets: Tensor, shape: Sequence[int], rate: float, steps: int
) -> Parameters:
    sizes, losses = Shape(*shape), []
    w = _leaves(sizes, weights)
    optimizer = adamw(w, rate)
    for _ in range(steps):
        optimizer.zero_grad()
        losses.append(_losses(sizes, w, tokens.view(-1, sizes.context), targets).mean())
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(w.values(), 1)
        optimizer.step()
    return {"losses": torch.stack(losses)}


@operation
def gpt2_adamw(
    weights: Tensor,
    means: Tensor,
    squares: Tensor,
    gradient: Tensor,
    shape: Sequence[int],
    rate: float,
    steps: int,
) -> Parameters:
    """The last of that many steps."""
    sizes = Shape(*shape)
    w = _leaves(sizes, weights)
    optimizer = adamw(w, rate)
    mean_of, square_of, gradient_of = (sizes.split(each) for each in (means, squares, gradient))
    for name, each in w.items():
        each.grad = gradient_of[name]
        optimizer.state[each] = {
            "step": torch.tensor(steps - 1.0),
            "exp_avg": mean_of[name],
            "exp_avg_sq": square_of[name],
        }
    torch.nn.utils.clip_grad_norm_(w.values(), 1)
    optimizer.step()
    return {"weights": torch.cat([each.flatten() for each in w.values()])}
