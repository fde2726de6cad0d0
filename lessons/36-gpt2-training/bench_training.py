"""A whole training step of GPT-2 124M, against the same one in PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import sdpa_kernel

from course.bench.case import Case, Peer
from course.bench.transformer_peers import (
    BLOCK_WEIGHTS,
    CUDNN_FIRST,
    HEAD_WEIGHTS,
    SMALL,
    causal_flops,
)
from course.operations.gpt2 import Parameters, adamw, final_states, padded_logits, stored

BATCH = 16
TOKENS = BATCH * SMALL.context


def losses_of(w: Parameters, tokens: Tensor, targets: Tensor) -> Tensor:
    """Each token's share of the mean. The peer is spared masking the vocabulary's padding."""
    with torch.autocast("cuda", torch.bfloat16), sdpa_kernel(CUDNN_FIRST, set_priority=True):
        logits = padded_logits(w, final_states(SMALL, w, tokens))
        return functional.cross_entropy(logits.flatten(0, 1), targets, reduction="none") / TOKENS


def peers(inputs: dict[str, Tensor], given: dict[str, Any]) -> dict[str, Peer]:
    tokens, targets = inputs["tokens"].long().view(BATCH, -1), inputs["targets"].long()
    _, start = stored(given["model"], inputs["tokens"].float())

    def training_with(losses: Callable[[Parameters, Tensor, Tensor], Tensor]) -> Peer:
        w = {name: each.clone().requires_grad_() for name, each in start.items()}
        optimizer = adamw(w, 1e-4, on_gpu=True)

        def step() -> dict[str, Tensor]:
            optimizer.zero_grad()
            shares = losses(w, tokens, targets)
            shares.sum().backward()
            torch.nn.utils.clip_grad_norm_(w.values(), 1)
            optimizer.step()
            return {"losses": shares.detach()[: given["count"]]}

        return step

    return {
        "torch_eager": training_with(losses_of),
        "torch_compile": training_with(torch.compile(losses_of, dynamic=False, fullgraph=True)),
    }


CASES = [
    Case(
        "gpt2_train",
        "GPT-2 124M in bf16, a training step on 16×1024 tokens with clipping and AdamW; autotuned",
        args="--bench --tune",
        timing="step",
        flops=6 * TOKENS * (BLOCK_WEIGHTS + HEAD_WEIGHTS)
        + 3.5 * BATCH * causal_flops(SMALL.context),
        bytes=28 * (BLOCK_WEIGHTS + HEAD_WEIGHTS),
        peers=peers,
        tuned=True,
        runs=3,
    )
]
