"""One decoder layer of Llama 3.2 1B's sizes, against the same layer in PyTorch."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import sdpa_kernel

from course.bench.attention_peers import forward_flops
from course.bench.case import Case, Peer
from course.bench.compiled_peers import eager_and_compiled
from course.bench.transformer_peers import CUDNN_FIRST
from course.operations.llama import angles, rotary

BATCH, LENGTH, WIDTH, HEADS, KV_HEADS, HIDDEN = 4, 2048, 2048, 32, 8, 8192
WEIGHTS = WIDTH * (2 * WIDTH + 2 * WIDTH * KV_HEADS // HEADS + 3 * HIDDEN)
ARGS = (
    f"--x {BATCH},{LENGTH},{WIDTH} --heads {HEADS} --kv-heads {KV_HEADS} --hidden {HIDDEN} "
    "--tune --whole-only"
)


def peers(inputs: dict[str, Tensor], shape: dict[str, Any]) -> dict[str, Peer]:
    width, heads, epsilon = inputs["x"].shape[2], shape["heads"], shape["epsilon"]
    x = inputs["x"].bfloat16().view(shape["batch"], -1, width)
    scale1, scale2 = (inputs[name].bfloat16().flatten() for name in ("scale1", "scale2"))
    qkv, out, gate, up, down = (
        inputs[name][0].T.bfloat16().contiguous() for name in ("qkv", "out", "gate", "up", "down")
    )
    dim = width // heads
    kv_heads = (len(qkv) // dim - heads) // 2
    turn = angles(x.shape[1], dim, shape["base"], x.device)[:, None]
    cos, sin = turn.cos().float(), turn.sin().float()

    def run() -> dict[str, Tensor]:
        projected = functional.linear(functional.rms_norm(x, [width], scale1, epsilon), qkv)
        q, k, v = torch.split(projected.unflatten(2, (-1, dim)), [heads, kv_heads, kv_heads], 2)
        q, k = (rotary(each, cos, sin)["y"].bfloat16() for each in (q, k))
        q, k, v = (each.transpose(1, 2) for each in (q, k, v))
        with sdpa_kernel(CUDNN_FIRST, set_priority=True):
            o = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        middle = x + functional.linear(o.transpose(1, 2).flatten(2), out)
        normed = functional.rms_norm(middle, [width], scale2, epsilon)
        hidden = functional.silu(functional.linear(normed, gate)) * functional.linear(normed, up)
        return {"y": middle + functional.linear(hidden, down)}

    return eager_and_compiled(run)


CASES = [
    Case(
        "llama_block",
        "bf16, 4×2048 tokens of width 2048, 32 heads on 8, 8192 hidden; forward; autotuned",
        args=ARGS,
        timing="whole layer",
        flops=2 * BATCH * LENGTH * WEIGHTS
        + forward_flops(BATCH, HEADS, LENGTH, WIDTH // HEADS, causal=True),
        bytes=2 * (WEIGHTS + 2 * BATCH * LENGTH * WIDTH),
        peers=peers,
        tuned=True,
    ),
    Case(
        "swiglu",
        "bf16, 8192×2048→8192: SwiGLU as one graph, beside the other cuts; autotuned",
        args=ARGS,
        timing="SwiGLU in 1",
        flops=2 * 2 * BATCH * LENGTH * WIDTH * HIDDEN,
        bytes=2 * (2 * WIDTH * HIDDEN + BATCH * LENGTH * (WIDTH + HIDDEN)),
        own_peers={"two_graphs": "SwiGLU in 2", "three_graphs": "SwiGLU in 3"},
        tuned=True,
    ),
]
