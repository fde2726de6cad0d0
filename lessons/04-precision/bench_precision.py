"""fp32 and TF32 convolutions, against PyTorch and a plain CUDA kernel."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from course.bench.case import Case, Peer


def conv2d_peers(inputs: dict[str, Tensor], shape: dict[str, Any], tf32: bool) -> dict[str, Peer]:
    """On the same NCHW tensors as the lesson."""
    x, w = inputs["x"].float(), inputs["w"].float()

    def conv2d() -> dict[str, Tensor]:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=tf32):
            return {"y": torch.conv2d(x, w, None, shape["stride"], shape["pre_pad"])}

    return {"torch_eager": conv2d}


def pair(n: int, c: int, side: int) -> list[Case]:
    args = f"--x {n},{c},{side},{side} --w {c},{c},3,3 --layout nchw"
    flops, size = 2 * n * side**2 * c * c * 9, 4 * (2 * n * c * side**2 + c * c * 9)
    about = f"NCHW {n}×{c}×{side}×{side}, {c} 3×3 filters"
    direct = {"direct_kernel": "direct kernel"}
    return [
        Case(
            f"conv_fp32_{side}",
            f"true fp32, {about}",
            args,
            "fp32",
            flops,
            size,
            peers=partial(conv2d_peers, tf32=False),
            own_peers=direct,
            unit="fp32",
        ),
        Case(
            f"conv_tf32_{side}",
            f"TF32, {about}",
            args,
            "TF32",
            flops,
            size,
            peers=partial(conv2d_peers, tf32=True),
            own_peers=direct,
            unit="tf32",
        ),
    ]


CASES = [*pair(8, 64, 56), *pair(16, 128, 28)]
