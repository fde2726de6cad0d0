"""A transformer's norms, on tensors too large for the L2 cache. The cases share one run."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from course.bench.case import Case, Peer
from course.bench.compiled_peers import eager_and_compiled

ROWS, COLUMNS = 16384, 4096
ELEMENTS = ROWS * COLUMNS
ARGS = f"--x {ROWS},{COLUMNS} --timed-only --tune"
ABOUT = f"bf16 {ROWS}×{COLUMNS}, bf16 weights; autotuned"


def stored(inputs: dict[str, Tensor], *names: str) -> list[Tensor]:
    """Matrices and vectors, without the dimensions of size 1 that cuDNN wants."""
    return [inputs[name].bfloat16().squeeze() for name in names]


def forward_peers(inputs: dict[str, Tensor], attributes: dict[str, Any]) -> dict[str, Peer]:
    x, scale, bias = stored(inputs, "x", "scale", "bias")
    epsilon = attributes["epsilon"]
    return eager_and_compiled(
        lambda: {"y": functional.layer_norm(x, [COLUMNS], scale, bias, epsilon)}
    )


def backward_peers(inputs: dict[str, Tensor], attributes: dict[str, Any]) -> dict[str, Peer]:
    x, dy, scale, bias = stored(inputs, "x", "dy", "scale", "bias")
    _, mean, inv_std = torch.native_layer_norm(x, [COLUMNS], scale, bias, attributes["epsilon"])

    def backward() -> dict[str, Tensor]:
        """The call that autograd makes."""
        dx, dscale, dbias = torch.ops.aten.native_layer_norm_backward(
            dy, x, [COLUMNS], mean, inv_std, scale, bias, [True, True, True]
        )
        return {"dx": dx, "dscale": dscale, "dbias": dbias}

    return eager_and_compiled(backward)


def rms_peers(inputs: dict[str, Tensor], attributes: dict[str, Any]) -> dict[str, Peer]:
    x, scale = stored(inputs, "x", "scale")
    epsilon = attributes["epsilon"]
    return eager_and_compiled(lambda: {"y": functional.rms_norm(x, [COLUMNS], scale, epsilon)})


CASES = [
    Case(
        "layernorm_fwd",
        f"layer norm, {ABOUT}",
        args=ARGS,
        timing="layer norm forward",
        check="layer norm y",
        flops=7 * ELEMENTS,
        bytes=2 * 2 * ELEMENTS,
        peers=forward_peers,
        tuned=True,
        unit="fp32",
    ),
    Case(
        "layernorm_bwd",
        f"layer norm's three gradients, {ABOUT}",
        args=ARGS,
        timing="layer norm backward",
        check="layer norm dx",
        flops=13 * ELEMENTS,
        bytes=3 * 2 * ELEMENTS,
        peers=backward_peers,
        tuned=True,
        unit="fp32",
    ),
    Case(
        "rmsnorm_fwd",
        f"RMS norm, {ABOUT}",
        args=ARGS,
        timing="RMS norm forward",
        check="RMS norm y",
        flops=4 * ELEMENTS,
        bytes=2 * 2 * ELEMENTS,
        peers=rms_peers,
        tuned=True,
        unit="fp32",
    ),
]
