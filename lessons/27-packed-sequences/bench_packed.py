"""Packed sequences, against the same batch with padding and PyTorch's variable-length kernel."""

import itertools
from typing import Any

import torch
from torch import Tensor

from course.bench.attention_peers import forward_bytes, forward_flops
from course.bench.case import Case, Peer

LENGTHS, HEADS, DIM = (2048, 100, 700, 33, 1500, 256, 900, 411), 16, 128


def peers(inputs: dict[str, Tensor], shape: dict[str, Any]) -> dict[str, Peer]:
    q, k, v = (inputs[name][0].transpose(0, 1).bfloat16().contiguous() for name in "qkv")
    lengths = shape["query_lengths"]
    starts = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=q.device)
    longest = max(lengths)

    def run() -> dict[str, Tensor]:
        o, *_ = torch.ops.aten._flash_attention_forward(
            q, k, v, starts, starts, longest, longest, 0.0, True, False, scale=shape["scale"]
        )
        return {"o": o.transpose(0, 1)}

    return {"torch_flash_varlen": run}


CASES = [
    Case(
        "attention_packed",
        "bf16, causal, forward; 16 heads of 128; 8 sequences of 33 to 2048 tokens, 5948 in all",
        args=f"--lengths {','.join(map(str, LENGTHS))} --heads {HEADS} --kv-heads {HEADS} "
        f"--dim {DIM} --forward-only",
        timing="packed",
        flops=sum(forward_flops(1, HEADS, length, DIM, causal=True) for length in LENGTHS),
        bytes=forward_bytes(1, HEADS, sum(LENGTHS), DIM),
        peers=peers,
        own_peers={"padded": "padded"},
    )
]
