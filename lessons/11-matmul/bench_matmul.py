"""A linear layer with GELU. Both sides get w as (N, K), a bf16 bias and the tanh formula."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from course.bench.case import Case, Peer

SIZE = 4096


def peers(inputs: dict[str, Tensor], attributes: dict[str, Any]) -> dict[str, Peer]:
    x, w = inputs["x"][0].bfloat16(), inputs["w"][0].bfloat16()
    bias, formula = inputs["bias"].bfloat16().flatten(), attributes["approximate"]
    return {
        "torch_cublaslt": lambda: {"y": torch._addmm_activation(bias, x, w.T, use_gelu=True)},
        "torch_eager": lambda: {
            "y": functional.gelu(functional.linear(x, w, bias), approximate=formula)
        },
    }


CASES = [
    Case(
        "matmul_bias_gelu",
        "bf16 4096×4096×4096, bias and tanh GELU; autotuned, cuDNN's cuBLASLt engine included",
        args=f"--tune --dtype bf16 --mnk {SIZE},{SIZE},{SIZE}",
        timing="tuned",
        flops=2 * SIZE**3,
        bytes=2 * (3 * SIZE**2 + SIZE),
        peers=peers,
        tuned=True,
    )
]
