"""Turns a GPT-2 in the hub's form into one checkpoint of the course; see docs/formats.md."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy
import torch
from torch import Tensor

from course import paths
from course.gpt2.tokens import pieces_of
from course.operations.gpt2 import HEADER, MAGIC, Shape
from course.tools import install
from course.verdict import Invalid

FORMAT = 1
MOST_PARAMETERS = 400_000_000  # as in common/gpt2/model.h

# Settings that change the arithmetic, each with the only value that the lesson computes.
FIXED = {
    "activation_function": "gelu_new",
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}
HUB_NAMES = {
    "norm1": "ln_1",
    "qkv": "attn.c_attn",
    "out": "attn.c_proj",
    "norm2": "ln_2",
    "up": "mlp.c_fc",
    "down": "mlp.c_proj",
}


def _shape(file: Path) -> Shape:
    try:
        config = dict(json.loads(paths.read_text(file)))
        if config.get("model_type") != "gpt2":
            raise ValueError(f"its model_type is {config.get('model_type')!r}")
        for name, value in FIXED.items():
            if config.get(name, value) != value:
                raise ValueError(f"its {name} is not {value!r}")
        names = ("n_layer", "n_embd", "n_head", "n_positions", "vocab_size")
        shape = Shape(*(int(config[name]) for name in names))
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise Invalid(f"--model: {file} does not describe a GPT-2: {error}") from None
    if shape.width * (12 * shape.layers * shape.width + shape.vocabulary) > MOST_PARAMETERS:
        raise Invalid(f"--model: {file.parent} is past the limit of 400 million parameters")
    return shape


def _parameter(state: Mapping[str, Tensor], name: str) -> Tensor:
    match name.split("."):
        case ["tokens"]:
            table = state["wte.weight"]
            return torch.cat([table, table.new_zeros(-len(table) % 128, table.shape[1])])
        case ["positions"]:
            return state["wpe.weight"]
        case ["final", kind]:
            return state["ln_f.bias" if kind == "bias" else "ln_f.weight"]
        case [layer, part, "weights"]:  # the hub keeps (inputs, outputs)
            return state[f"h.{layer}.{HUB_NAMES[part]}.weight"].T
        case [layer, part, kind]:
            return state[f"h.{layer}.{HUB_NAMES[part]}.{'bias' if kind == 'bias' else 'weight'}"]
    raise KeyError(name)


def _flat_weights(file: Path, shape: Shape) -> Tensor:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    parts = []
    try:
        state = {name.removeprefix("transformer."): each for name, each in load_file(file).items()}
        for name, dims in shape.slots():
            part = _parameter(state, name)
            if part.shape != dims or not part.isfinite().all():
                raise ValueError(f"{name} should be {list(dims)} finite numbers")
            parts.append(part.float().flatten())
    except (SafetensorError, OSError, ValueError, LookupError, RuntimeError) as error:
        raise Invalid(f"--model: {file} is truncated, or not this GPT-2: {error!r}") from None
    return torch.cat(parts)


def _word_sum(data: bytes | memoryview) -> int:
    return int(numpy.frombuffer(data, "<u4").sum(dtype=numpy.uint64))


def export(folder: Path, target: Path) -> None:
    install.ensure(["gpt2"])
    shape = _shape(folder / "config.json")
    weights = _flat_weights(folder / "model.safetensors", shape).numpy().data
    cut = (piece[:255] for piece in pieces_of(folder, shape.vocabulary))
    pieces = b"".join(bytes([len(piece)]) + piece for piece in cut)
    pieces += bytes(-len(pieces) % 4)
    rest = (*shape, 1, len(pieces), *[0] * 7)  # one array, and no training
    checksum = _word_sum(HEADER.pack(FORMAT, 0, *rest)) + _word_sum(weights) + _word_sum(pieces)
    with paths.replacing(target) as partial, partial.open("wb") as file:
        file.writelines([MAGIC, HEADER.pack(FORMAT, checksum, *rest), weights, pieces])
