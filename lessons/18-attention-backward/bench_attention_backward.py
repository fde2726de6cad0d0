"""The causal backward pass alone, against PyTorch's two fused backends."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from course.bench.attention_peers import BACKENDS, forward_bytes, forward_flops
from course.bench.case import Case, Peer


def peers(inputs: dict[str, Tensor], shape: dict[str, Any]) -> dict[str, Peer]:
    d_o = inputs["d_o"].half()

    def peer(backend: SDPBackend) -> Peer:
        q, k, v = (inputs[name].half().requires_grad_() for name in "qkv")
        with sdpa_kernel(backend):  # once, and not timed; it decides the backward kernel too
            o = functional.scaled_dot_product_attention(
                q, k, v, is_causal=bool(shape["causal"]), scale=shape["scale"]
            )

        def run() -> dict[str, Tensor]:
            dq, dk, dv = torch.autograd.grad(o, (q, k, v), d_o, retain_graph=True)
            return {"dq": dq, "dk": dk, "dv": dv}

        return run

    return {name: peer(backend) for name, backend in BACKENDS.items()}


CASES = [
    Case(
        "attention_bwd_1024_causal",
        "fp16 4×16×1024×128, causal; dQ, dK and dV; first-ranked plan",
        args="--q 4,16,1024,128 --kv-heads 16 --accumulating-only",
        timing="accumulating",
        check="accumulating dQ",
        flops=2.5 * forward_flops(4, 16, 1024, 128, causal=True),  # five matmuls against two
        bytes=2 * forward_bytes(4, 16, 1024, 128),  # Q, K, V and O, and the gradient of each
        peers=peers,
    )
]
