"""Four padded batches of experts, against the lesson's other forms and PyTorch's grouped matmul."""

from typing import Any

import torch
from torch import Tensor

from course.bench.case import Case, Peer

TOKENS, TOP_K, EXPERTS, K, N = 8192, 2, 32, 2048, 1024
ROWS = TOKENS * TOP_K


def peers(inputs: dict[str, Tensor], _shape: dict[str, Any]) -> dict[str, Peer]:
    """Both sides get their tokens sorted beforehand."""
    choices = inputs["choices"].long()
    order = choices.flatten().argsort(stable=True)
    rows = inputs["x"][0, order // choices.shape[1]].bfloat16()
    weights = inputs["w"].bfloat16().mT.contiguous().mT
    ends = choices.flatten().bincount(minlength=len(weights)).cumsum(0).int()
    return {"torch_grouped_mm": lambda: {"y": torch._grouped_mm(rows, weights, ends)}}


CASES = [
    Case(
        "experts",
        "bf16, 16384 rows shared unevenly by 32 experts, 2048→1024; four padded batches; autotuned",
        args=f"--mnk {TOKENS},{N},{K} --experts {EXPERTS} --top-k {TOP_K} --tune",
        timing="a few batches",
        flops=2 * ROWS * K * N,
        bytes=2 * (ROWS * (K + N) + EXPERTS * K * N),
        peers=peers,
        own_peers={
            "cudnn_grouped": "grouped",
            "matmul_for_each": "a matmul for each expert",
            "one_batch": "one batch",
        },
        tuned=True,
    )
]
