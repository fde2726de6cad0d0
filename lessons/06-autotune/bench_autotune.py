"""Lesson 05's layer, and a memory-bound one of ResNet-50, where the ranking can be far off."""

from course.bench.case import Case
from course.bench.convolution_peers import bias_relu_peers

CASES = [
    Case(
        "conv_bias_relu_3x3",
        "fp16 NHWC 8×64×56×56, 32 3×3 filters, bias and ReLU; autotuned",
        args="--x 8,64,56,56 --w 32,64,3,3 --pad 1 --candidates 64 --budget-ms 3000",
        timing="knobs searched",
        flops=2 * 8 * 56 * 56 * 32 * 64 * 9,
        bytes=2 * (8 * 56 * 56 * (64 + 32) + 32 * 64 * 9),
        peers=bias_relu_peers,
        tuned=True,
    ),
    Case(
        "conv_bias_relu_1x1",
        "fp16 NHWC 64×64×56×56, 256 1×1 filters, bias and ReLU; autotuned",
        args="--x 64,64,56,56 --candidates 64 --budget-ms 3000",
        timing="knobs searched",
        flops=2 * 64 * 56 * 56 * 256 * 64,
        bytes=2 * (64 * 56 * 56 * (64 + 256) + 256 * 64),
        peers=bias_relu_peers,
        tuned=True,
    ),
]
