"""The forward pass with a virtual mask, against PyTorch's flash attention."""

from typing import Any

import torch
from torch import Tensor

from course.bench.attention_peers import forward_bytes, forward_flops
from course.bench.case import Case, Peer

DIMS = (4, 16, 1024, 128)


def peers(inputs: dict[str, Tensor], shape: dict[str, Any]) -> dict[str, Peer]:
    """The peer draws its own mask, so it is checked by its statistics, which no mask changes."""
    q, k, v = (inputs[name].bfloat16() for name in "qkv")

    def run() -> dict[str, Tensor]:
        _, stats, *_ = torch.ops.aten._scaled_dot_product_flash_attention(
            q, k, v, 1 - shape["keep"], True, scale=shape["scale"]
        )
        return {"stats": stats}

    return {"torch_flash": run}


CASES = [
    Case(
        "attention_dropout",
        "bf16 BHSD 4×16×1024×128, causal, forward, dropping 10%",
        args=f"--q {','.join(map(str, DIMS))} --forward-only",
        timing="virtual mask",
        flops=forward_flops(*DIMS, causal=True),
        bytes=forward_bytes(*DIMS),
        peers=peers,
    )
]
