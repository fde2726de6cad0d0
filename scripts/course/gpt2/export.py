"""Turns a GPT-2 in the hub's form into one checkpoint of the course; see docs/formats.md."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy
import torch
from torch import Tensor

from course import paths
from course.gpt2 import tokens
from course.operations.gpt2 import HEADER, MAGIC, Shape
from course.tools import hub
from course.verdict import Invalid

FORMAT = 1
MOST_PARAMETERS = 400_000_000  # as in common/gpt2/model.h

# Settings that change the arithmetic, each with the only values that the lesson computes.
FIXED = {
    "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),  # one formula
    "layer_norm_epsilon": (1e-5,),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "tie_word_embeddings": (True,),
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
        for name, values in FIXED.items():
            if config.get(name, values[0]) not in values:
                raise ValueError(f"its {name} is not {values[0]!r}")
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


def _flat_weights(folder: Path, shape: Shape) -> Tensor:
    model = hub.model_in(folder, "GPT2LMHeadModel")
    state = model.transformer.state_dict()
    if not torch.equal(model.lm_head.weight, state["wte.weight"]):
        raise Invalid(f"--model: in {folder}, the head is not the tokens' embedding")
    parts = {name: _parameter(state, name).flatten() for name, _ in shape.slots()}
    if broken := [name for name, part in parts.items() if not part.isfinite().all()]:
        raise Invalid(f"--model: in {folder}, {broken[0]} is not finite")
    return torch.cat(list(parts.values()))


def _word_sum(data: bytes | memoryview) -> int:
    return int(numpy.frombuffer(data, "<u4").sum(dtype=numpy.uint64))


def export(folder: Path, target: Path) -> None:
    shape = _shape(folder / "config.json")
    weights = _flat_weights(folder, shape).numpy().data
    tokenizer = tokens.tokenizer_in(folder)
    cut = (piece[:255] for piece in tokens.pieces_of(tokenizer, shape.vocabulary))
    pieces = b"".join(bytes([len(piece)]) + piece for piece in cut)
    pieces += bytes(-len(pieces) % 4)
    rest = (*shape, 1, len(pieces), *[0] * 7)  # one array, and no training
    checksum = _word_sum(HEADER.pack(FORMAT, 0, *rest)) + _word_sum(weights) + _word_sum(pieces)
    with paths.replacing(target) as partial, partial.open("wb") as file:
        file.writelines([MAGIC, HEADER.pack(FORMAT, checksum, *rest), weights, pieces])
    paths.write_text(tokens.kept_beside(target), tokenizer.to_str())
