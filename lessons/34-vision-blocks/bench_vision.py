"""Both blocks, against the same ones in PyTorch and in the same layouts."""

import math
from typing import Any

import torch
from torch import Tensor

from course.bench.case import Case, Peer
from course.bench.compiled_peers import eager_and_compiled
from course.operations.vision import mobilenet_block, unet_step

MOBILE, UNET = (32, 24, 56, 56), (8, 320, 32, 32)
ARGS = f"--mobile {','.join(map(str, MOBILE))} --unet {','.join(map(str, UNET))} --groups 32 --tune"
EXPANDED = 6 * math.prod(MOBILE)


def mobile_peers(inputs: dict[str, Tensor], _shape: dict[str, Any]) -> dict[str, Peer]:
    given = {
        name: each.to(torch.bfloat16, memory_format=torch.channels_last)
        for name, each in inputs.items()
    }
    return eager_and_compiled(lambda: mobilenet_block(**given))


def unet_peers(inputs: dict[str, Tensor], shape: dict[str, Any]) -> dict[str, Peer]:
    x, scale, bias = (inputs[name].bfloat16() for name in ("x", "scale", "bias"))
    return eager_and_compiled(lambda: unet_step(x, scale, bias, **shape))


CASES = [
    Case(
        "mobilenet_block",
        "bf16 NHWC 32×24×56×56, expanded six times, 3×3 depthwise; autotuned",
        args=ARGS,
        timing="MobileNet block",
        flops=2 * EXPANDED * (2 * MOBILE[1] + 9),
        bytes=2 * 2 * math.prod(MOBILE),
        peers=mobile_peers,
        own_peers={"four_graphs": "four graphs"},
        tuned=True,
    ),
    Case(
        "unet_step",
        "bf16 NCHW 8×320×32×32, doubled; group norm in 32 groups and SiLU; autotuned",
        args=ARGS,
        timing="U-Net step",
        flops=12 * 4 * math.prod(UNET),
        bytes=2 * 5 * math.prod(UNET),
        peers=unet_peers,
        tuned=True,
        unit="fp32",
    ),
]
