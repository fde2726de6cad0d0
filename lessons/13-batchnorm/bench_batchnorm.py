"""Batch norm in training, beside the kernels that PyTorch picks for itself."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from course.bench.case import Case, Peer
from course.bench.compiled_peers import compiled, eager_and_compiled
from course.bench.convolution_peers import channels_last

ELEMENTS = 32 * 128 * 56 * 56
ARGS = "--x 32,128,56,56 --training-only --tune"
ABOUT = "fp16 NHWC 32×128×56×56; autotuned"


def forward_peers(inputs: dict[str, Tensor], attributes: dict[str, Any]) -> dict[str, Peer]:
    x = channels_last(inputs["x"])
    mean, variance, scale, bias = (
        inputs[name].float().flatten() for name in ("mean", "variance", "scale", "bias")
    )
    settings = (True, attributes["momentum"], attributes["epsilon"])
    return eager_and_compiled(
        lambda: {"y": functional.batch_norm(x, mean, variance, scale, bias, *settings)}
    )


def backward_peers(inputs: dict[str, Tensor], attributes: dict[str, Any]) -> dict[str, Peer]:
    x, scale = channels_last(inputs["x"]), inputs["scale"].float().flatten()
    dy, epsilon = channels_last(inputs["dy"]), attributes["epsilon"]
    bias = torch.zeros_like(scale)
    _, mean, inv_std = torch.native_batch_norm(x, scale, bias, None, None, True, 0.0, epsilon)
    leaves = [each.detach().requires_grad_() for each in (x, scale, bias)]
    y = functional.batch_norm(leaves[0], None, None, leaves[1], leaves[2], True, eps=epsilon)

    def by_autograd() -> dict[str, Tensor]:
        dx, dscale, dbias = torch.autograd.grad(y, leaves, dy, retain_graph=True)
        return {"dx": dx, "dscale": dscale, "dbias": dbias}

    def by_formula() -> dict[str, Tensor]:
        """What the compiler is given, in the backward pass of a compiled network."""
        dx, dscale, dbias = torch.ops.aten.native_batch_norm_backward(
            dy, x, scale, None, None, mean, inv_std, True, epsilon, [True, True, True]
        )
        return {"dx": dx, "dscale": dscale, "dbias": dbias}

    return {"torch_eager": by_autograd, "torch_compile": compiled(by_formula)}


CASES = [
    Case(
        "batchnorm_fwd",
        f"batch norm with running statistics, {ABOUT}",
        args=ARGS,
        timing="training",
        flops=7 * ELEMENTS,
        bytes=2 * 2 * ELEMENTS,
        peers=forward_peers,
        tuned=True,
        unit="fp32",
    ),
    Case(
        "batchnorm_bwd",
        f"batch norm's three gradients, {ABOUT}",
        args=ARGS,
        timing="backward",
        check="dx",
        flops=13 * ELEMENTS,
        bytes=3 * 2 * ELEMENTS,
        peers=backward_peers,
        tuned=True,
        unit="fp32",
    ),
]
