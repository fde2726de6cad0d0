"""GPT-2 124M's prefill and decoding step, against the same model in PyTorch."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import sdpa_kernel

from course.bench.case import Case, Peer
from course.bench.compiled_peers import eager_and_compiled
from course.bench.transformer_peers import (
    BLOCK_WEIGHTS,
    CUDNN_FIRST,
    HEAD_WEIGHTS,
    SMALL,
    causal_flops,
)
from course.operations.gpt2 import causal, final_states, padded_logits, stored

ARGS = "--bench --tune"
PROMPTS, PREFILLED, CACHED = 8, 1024, 512
CACHE_BYTES_A_TOKEN = 2 * 2 * SMALL.layers * SMALL.width


def prefill_peers(inputs: dict[str, Tensor], given: dict[str, Any]) -> dict[str, Peer]:
    """The peer is spared keeping a cache."""
    shape, w = stored(given["model"], inputs["tokens"].bfloat16())
    tokens = inputs["tokens"].long().repeat(PROMPTS, 1)

    def run() -> dict[str, Tensor]:
        with sdpa_kernel(CUDNN_FIRST, set_priority=True):
            logits = padded_logits(w, final_states(shape, w, tokens)[:, -1])
        return {"last": logits[-1, : shape.vocabulary]}

    return eager_and_compiled(run)


def decode_peers(batch: int, inputs: dict[str, Tensor], given: dict[str, Any]) -> dict[str, Peer]:
    """The peer is compiled for this one length, and so needs no mask."""
    shape, w = stored(given["model"], inputs["tokens"].bfloat16())
    tokens = inputs["tokens"][:CACHED].long().repeat(batch, 1)
    newest = tokens[:, -1:].clone()
    position = torch.tensor([CACHED - 1], device=tokens.device)
    cache: list[tuple[Tensor, Tensor]] = []

    def fill(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        cache.append((k.contiguous(), v.contiguous()))
        return causal(layer, q, k, v)

    def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        keys, values = cache[layer]
        keys[:, :, position], values[:, :, position] = k, v
        return functional.scaled_dot_product_attention(q, keys, values)

    def run() -> dict[str, Tensor]:
        with sdpa_kernel(CUDNN_FIRST, set_priority=True):
            logits = padded_logits(w, final_states(shape, w, newest, attend, CACHED - 1)[:, -1])
        return {"last": logits[-1, : shape.vocabulary]}

    final_states(shape, w, tokens, fill)
    return eager_and_compiled(run)


CASES = [
    Case(
        "gpt2_prefill",
        "GPT-2 124M in bf16, prefill of 8×1024 tokens, to the last tokens' logits; autotuned",
        args=ARGS,
        timing="prefill",
        flops=PROMPTS * (2 * (PREFILLED * BLOCK_WEIGHTS + HEAD_WEIGHTS) + causal_flops(PREFILLED)),
        bytes=2 * (BLOCK_WEIGHTS + HEAD_WEIGHTS) + PROMPTS * PREFILLED * CACHE_BYTES_A_TOKEN,
        peers=prefill_peers,
        tuned=True,
        runs=3,
    ),
    *(
        Case(
            f"gpt2_decode_b{batch}",
            f"GPT-2 124M in bf16, one decoding step at 512 tokens, batch {batch}; autotuned",
            args=ARGS,
            timing=f"decoding, batch {batch}",
            flops=2 * batch * (BLOCK_WEIGHTS + HEAD_WEIGHTS),
            bytes=2 * (BLOCK_WEIGHTS + HEAD_WEIGHTS) + batch * CACHED * CACHE_BYTES_A_TOKEN,
            peers=partial(decode_peers, batch),
            tuned=True,
            runs=3,
        )
        for batch in (1, 32)
    ),
]
