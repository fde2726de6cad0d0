"""PyTorch's fused attention backends, for the cases of several lessons."""

from typing import Any

from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from course.bench.case import Case, Peer

BACKENDS = {"torch_flash": SDPBackend.FLASH_ATTENTION, "torch_cudnn": SDPBackend.CUDNN_ATTENTION}


def forward_flops(batch: int, heads: int, length: int, dim: int, causal: bool = False) -> float:
    return (2 if causal else 4) * batch * heads * length**2 * dim


def forward_bytes(batch: int, heads: int, length: int, dim: int) -> float:
    """Q, K, V and O in 16 bits."""
    return 2 * 4 * batch * heads * length * dim


def forward_peers(inputs: dict[str, Tensor], shape: dict[str, Any]) -> dict[str, Peer]:
    """In fp16 and BHSD, with no mask or a top-left causal one."""
    q, k, v = (inputs[name].half() for name in "qkv")
    causal = shape["causal"] == "top_left"

    def peer(backend: SDPBackend) -> Peer:
        def run() -> dict[str, Tensor]:
            with sdpa_kernel(backend):  # raises rather than fall back on another
                o = functional.scaled_dot_product_attention(
                    q, k, v, is_causal=causal, scale=shape["scale"]
                )
            return {"o": o}

        return run

    return {name: peer(backend) for name, backend in BACKENDS.items()}


def forward_case(
    name: str,
    dims: tuple[int, int, int, int],
    timing: str,
    *,
    causal: bool = False,
    plain: bool = False,
) -> Case:
    """With `plain`, the plain CUDA kernel is timed in the same run."""
    return Case(
        name,
        f"fp16 BHSD {'×'.join(map(str, dims))}, {'causal' if causal else 'no mask'}, forward",
        args=f"--q {','.join(map(str, dims))} --timed-only{'' if plain else ' --no-plain'}",
        timing=timing,
        flops=forward_flops(*dims, causal),
        bytes=forward_bytes(*dims),
        peers=forward_peers,
        own_peers={"plain_kernel": "plain kernel"} if plain else {},
    )
