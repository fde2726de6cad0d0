"""Long sequences in fp8, against cuDNN's 16-bit attention under PyTorch."""

from typing import Any

from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from course.bench.attention_peers import forward_bytes, forward_flops
from course.bench.case import Case, Peer

DIMS = (2, 16, 8192, 128)


def peers(inputs: dict[str, Tensor], shape: dict[str, Any]) -> dict[str, Peer]:
    """The scale of O is a power of two, so V can take it beforehand at no cost."""
    q, k = inputs["q"].bfloat16(), inputs["k"].bfloat16()
    v = (inputs["v"] * shape["scale_o"]).bfloat16()

    def run() -> dict[str, Tensor]:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return {"o": functional.scaled_dot_product_attention(q, k, v, scale=shape["scale"])}

    return {"torch_cudnn": run}


CASES = [
    Case(
        "attention_fp8",
        "e4m3 BHSD 2×16×8192×128, no mask, forward; the peer is in bf16",
        args=f"--q {','.join(map(str, DIMS))} --timed-only",
        timing="fp8",
        flops=forward_flops(*DIMS),
        bytes=forward_bytes(*DIMS) / 2,
        peers=peers,
        unit="fp8",
    )
]
