"""A whole training step of ResNet-50, against the same one in PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from course.bench.case import Case, Peer
from course.operations.resnet_training import ResNet

BATCH = 256
FORWARD_FLOPS, PARAMETERS = 8.18e9, 25_557_032  # the first for one picture


def peers(inputs: dict[str, Tensor], sizes: dict[str, Any]) -> dict[str, Peer]:
    """The peers are spared the loss scale, and with it the search for an overflow."""
    distinct = len(inputs["labels"])
    labels = inputs["labels"].long().repeat(BATCH // distinct)
    pictures = inputs["pictures"].half().repeat(BATCH // distinct, 1, 1, 1)
    pictures = pictures.contiguous(memory_format=torch.channels_last)
    start = [inputs[name].float() for name in ("filters", "scales", "biases")]

    def training_with(prepared: Callable[[ResNet], Callable[[Tensor, Tensor], Tensor]]) -> Peer:
        net = ResNet(**sizes).load(*start)
        net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = torch.optim.SGD(net.parameters(), 1e-3, 0.9, fused=True)
        losses_of = prepared(net)

        def step() -> dict[str, Tensor]:
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.float16, cache_enabled=False):
                losses = losses_of(pictures, labels)
            losses.mean().backward()
            optimizer.step()
            return {"losses": losses.detach()[:distinct]}

        return step

    return {
        "torch_eager": training_with(lambda net: net),
        "torch_compile": training_with(lambda net: torch.compile(net, dynamic=False)),
    }


CASES = [
    Case(
        "resnet50_train",
        "ResNet-50 in fp16 NHWC, a training step on 256 pictures with SGD; autotuned",
        args="--bench --tune",
        timing="step",
        flops=3 * BATCH * FORWARD_FLOPS,
        bytes=20 * PARAMETERS + 2 * BATCH * 3 * 224 * 224,
        peers=peers,
        tuned=True,
        runs=3,
    )
]
