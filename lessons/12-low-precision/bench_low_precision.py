"""An fp8 matmul, against the same values in bf16 and against PyTorch's own fp8 matmul."""

from typing import Any

import torch
from torch import Tensor

from course.bench.case import Case, Peer

SIZE = 4096


def peers(inputs: dict[str, Tensor], attributes: dict[str, Any]) -> dict[str, Peer]:
    a, w = inputs["a"][0], inputs["b"][0].T.contiguous()  # so that w.T is column-major, as ours is
    descales = [torch.tensor(attributes[f"descale_{name}"], device=a.device) for name in "ab"]
    a16, w16 = (a * descales[0]).bfloat16(), (w * descales[1]).bfloat16()
    a8, w8 = a.to(torch.float8_e4m3fn), w.to(torch.float8_e4m3fn)
    return {
        "torch_bf16": lambda: {"y": a16 @ w16.T},
        "torch_fp8": lambda: {
            "y": torch._scaled_mm(a8, w8.T, descales[0], descales[1], out_dtype=torch.bfloat16)
        },
    }


CASES = [
    Case(
        "matmul_fp8",
        "e4m3 4096×4096×4096 with two scales, to bf16; autotuned",
        args=f"--tune --mnk {SIZE},{SIZE},{SIZE}",
        timing="fp8",
        flops=2 * SIZE**3,
        bytes=(1 + 1 + 2) * SIZE**2,
        peers=peers,
        tuned=True,
        unit="fp8",
    )
]
