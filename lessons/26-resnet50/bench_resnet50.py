"""The whole network, from a three-channel fp16 batch on the device to its logits."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from course.bench.case import Case, Peer, PeerMaker
from course.bench.convolution_peers import channels_last
from course.operations.resnet import Layer, forward, fused_conv_relu, layers_of

FLOPS_PER_IMAGE = 2 * 4_089_184_256
WEIGHTS = 25_526_632

FUSED = "torch_cudnn_fused"
USUAL = (FUSED, "torch_eager", "torch_compile")
COMPILE_MODES = {
    "torch_compile": "default",
    "torch_compile_max_autotune": "max-autotune-no-cudagraphs",
}


def network_of(peer: str) -> Callable[[Tensor, Sequence[Layer]], Tensor]:
    if peer in COMPILE_MODES:
        return torch.compile(forward, mode=COMPILE_MODES[peer], dynamic=False)
    return functools.partial(forward, convolve=fused_conv_relu) if peer == FUSED else forward


def peers(names: Sequence[str]) -> PeerMaker:
    def make(inputs: dict[str, Tensor], attributes: dict[str, Any]) -> dict[str, Peer]:
        x = channels_last(inputs["x"][torch.arange(attributes["batch"]) % len(inputs["x"])])
        layers = [
            (channels_last(w), None if bias is None else bias.half())
            for w, bias in layers_of(inputs)
        ]
        torch.compiler.reset()

        def peer(name: str) -> Peer:
            run = network_of(name)
            return lambda: {"logits": run(x, layers)}

        return {name: peer(name) for name in names}

    return make


def case(name: str, batch: int, args: str, names: Sequence[str], only_with: str = "") -> Case:
    return Case(
        name,
        f"ResNet-50 in fp16 NHWC, batch {batch}, batch norm folded; autotuned",
        args=args,
        timing="network",
        check="logits",
        flops=batch * FLOPS_PER_IMAGE,
        bytes=2 * (batch * (3 * 224 * 224 + 1000) + WEIGHTS),
        peers=peers(names),
        tuned=True,
        runs=1 if only_with else 3,
        only_with=only_with,
    )


CASES = [
    case("resnet50_b64", 64, "--batch 64 --ideas", USUAL),
    case("resnet50_b1", 1, "--batch 1 --merge", USUAL),
    # Last and in a run of its own, since this peer compiles for minutes.
    case(
        "resnet50_b64_max_autotune",
        64,
        "--ideas --batch 64",
        ["torch_compile_max_autotune"],
        only_with="--max-autotune",
    ),
]
