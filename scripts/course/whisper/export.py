"""Turns the encoder of a Whisper-tiny in the hub's form into one file; see docs/formats.md."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from course import paths
from course.operations.whisper import WIDTH, named, slots
from course.verdict import Invalid
from course.whisper import halves, hub_folder

HUB_NAMES = {
    "norm1": "self_attn_layer_norm",
    "out": "self_attn.out_proj",
    "norm2": "final_layer_norm",
    "up": "fc1",
    "down": "fc2",
}
ABSENT = "k_proj.bias"  # it would add the same to all of a query's scores, which softmax ignores


def _hub_names(name: str) -> list[str]:
    """Of the parameters that lie one after the other in that slot."""
    match name.split("."):
        case ["positions"]:
            return ["embed_positions.weight"]
        case ["final_norm", kind]:
            return [f"layer_norm.{kind}"]
        case [block, "qkv", kind]:
            return [f"layers.{block}.self_attn.{part}_proj.{kind}" for part in "qkv"]
        case [block, layer, kind]:
            return [f"layers.{block}.{HUB_NAMES[layer]}.{kind}"]
    return [name]


def _parameter(state: Mapping[str, Tensor], name: str) -> Tensor:
    if name.endswith(ABSENT):
        return torch.zeros(WIDTH)
    return state[name].mT if state[name].dim() == 3 else state[name]  # filters: channels last


def flat_weights(state: Mapping[str, Tensor]) -> Tensor:
    """From the state of the WhisperEncoder of `transformers`."""
    names = [name for slot in slots() for name in _hub_names(slot)]
    return torch.cat([_parameter(state, name).flatten() for name in names])


def hub_encoder(flat: Tensor) -> Any:
    """The way back."""
    state: dict[str, Tensor] = {}
    for slot, values in named(flat).items():
        names = _hub_names(slot)
        state |= zip(names, values.chunk(len(names)), strict=True)
    encoder = hub_folder.blank_encoder()
    encoder.load_state_dict({name: state[name] for name in state if not name.endswith(ABSENT)})
    return encoder


def export(folder: Path, target: Path) -> None:
    encoder = hub_folder.model_in(folder, needed=".encoder.").model.encoder
    weights = flat_weights(encoder.state_dict()).half()
    if not weights.isfinite().all():
        raise Invalid(f"--model: {paths.shown(folder)} has weights that are not finite in fp16")
    halves.write(target, "whisper-encoder", weights)
