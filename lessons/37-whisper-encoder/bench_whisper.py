"""Whisper-tiny's encoder on clips of 30 s, against the WhisperEncoder of `transformers`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import sdpa_kernel

from course.bench.attention_peers import forward_flops
from course.bench.case import Case, Peer
from course.bench.transformer_peers import CUDNN_FIRST
from course.operations.whisper import BLOCKS, HEADS, MELS, MOST_TOKENS, WIDTH
from course.whisper.export import hub_encoder

# The first convolution has two outputs for each token.
PRODUCTS_A_TOKEN = 2 * 3 * MELS * WIDTH + 3 * WIDTH**2 + BLOCKS * 12 * WIDTH**2
ATTENTION_FLOPS = forward_flops(BLOCKS, HEADS, MOST_TOKENS, WIDTH // HEADS, causal=False)
WEIGHTS = 8_209_920


def peers(batch: int, inputs: dict[str, Tensor], given: dict[str, Any]) -> dict[str, Peer]:
    features = inputs["features"].squeeze(2).half().repeat(batch, 1, 1)
    encoder = hub_encoder(inputs["weights"]).to(features)

    def last_clip(model: Callable[[Tensor], Any]) -> dict[str, Tensor]:
        with torch.no_grad(), sdpa_kernel(CUDNN_FIRST, set_priority=True):
            return {"encoded": model(features).last_hidden_state[-1]}

    return {
        "torch_eager": partial(last_clip, encoder),
        "torch_compile": partial(last_clip, torch.compile(encoder, dynamic=False)),
    }


CASES = [
    Case(
        f"whisper_encoder_b{batch}",
        f"Whisper-tiny's encoder in fp16, 30 s of features, batch {batch}; autotuned",
        args=f"--random --seconds 30 --batch {batch} --tune",
        timing="encoder",
        flops=batch * (2 * MOST_TOKENS * PRODUCTS_A_TOKEN + ATTENTION_FLOPS),
        bytes=2 * (WEIGHTS + batch * MOST_TOKENS * (2 * MELS + WIDTH)),
        peers=partial(peers, batch),
        tuned=True,
    )
    for batch in (1, 16)
]
