"""Graphs as NVIDIA's frontend builds them.

frontend_graphs.py                  runs each on the GPU
frontend_graphs.py PROFILE RUNTIME  only describes them; RUNTIME is tests/pretended_runtime.cpp
"""

import ctypes
import sys
from functools import partial
from pathlib import Path

import numpy as np

ONLY_DESCRIBES = len(sys.argv) > 1
if ONLY_DESCRIBES:
    ctypes.CDLL(sys.argv[2])
    sys.modules["torch"] = None  # it needs the real runtime
else:
    import torch

import cudnn  # noqa: E402

HALF, FLOAT, INT32 = cudnn.data_type.HALF, cudnn.data_type.FLOAT, cudnn.data_type.INT32
HEADS, STATISTICS = (2, 3, 64, 32), (2, 3, 64, 1)


class Builder:
    def __init__(self, **target):
        types = {"intermediate_data_type": FLOAT, "compute_data_type": FLOAT}
        self.graph = cudnn.pygraph(io_data_type=HALF, **types, **target)
        self.stored = []

    def input(self, dims, dtype=HALF, order=None, **options):
        order = order or range(len(dims))
        memory = np.empty([dims[axis] for axis in order], "b").transpose(np.argsort(order))
        self.stored.append(self.graph.tensor(dims, memory.strides, dtype, **options))
        return self.stored[-1]

    def scalar(self):
        return self.input((1, 1, 1, 1), FLOAT, is_pass_by_value=True)

    def output(self, tensor, dims=None, dtype=HALF):
        self.stored.append(tensor.set_output(True).set_data_type(dtype))
        if dims:
            tensor.set_dim(dims).set_stride(np.empty(dims, "b").strides)

    def mask(self, kind):
        if kind == "bias":
            return {"bias": self.input((2, 1, 64, 64))}
        if kind == "lengths":
            lengths = {f"seq_len_{each}": self.input((2, 1, 1, 1), INT32) for each in ("q", "kv")}
            return {"use_padding_mask": True, **lengths}
        return {"use_causal_mask": kind == "causal"}


def convolution(b):
    shapes = (2, 16, 8, 8), (16, 16, 3, 3), (1, 16, 1, 1)
    x, w, bias = (b.input(dims, order=(0, 2, 3, 1)) for dims in shapes)
    sums = b.graph.conv_fprop(x, w, padding=[1, 1], stride=[1, 1], dilation=[1, 1])
    b.output(b.graph.relu(b.graph.bias(sums, bias)))


def matmul(b):
    b.output(b.graph.gelu(b.graph.matmul(b.input((2, 16, 32)), b.input((2, 32, 16)))))


def layer_norm(b):
    x, scale, bias = (b.input((rows, 64, 1, 1)) for rows in (16, 1, 1))
    phase = cudnn.norm_forward_phase.TRAINING
    y, *statistics = b.graph.layernorm(phase, x, scale, bias, b.scalar())
    b.output(y)
    for each in statistics:
        b.output(each, dtype=FLOAT)


def attention(kind, b):
    q, k, v = (b.input(HEADS) for _ in range(3))
    o, stats = b.graph.sdpa(q, k, v, generate_stats=True, attn_scale=b.scalar(), **b.mask(kind))
    b.output(o, HEADS)
    b.output(stats, STATISTICS, FLOAT)


def attention_backward(kind, b):
    saved = [*(b.input(HEADS) for _ in range(5)), b.input(STATISTICS, FLOAT)]
    for gradient in b.graph.sdpa_backward(*saved, attn_scale=b.scalar(), **b.mask(kind)):
        b.output(gradient, HEADS)


def memory_for(tensor):
    if tensor.get_is_pass_by_value():
        return torch.full(tensor.get_dim(), 0.125)
    if tensor.get_data_type() == INT32:
        return torch.tensor([64, 40], dtype=torch.int32, device="cuda")
    dtype = torch.half if tensor.get_data_type() == HALF else torch.float
    memory = torch.empty_strided(tensor.get_dim(), tensor.get_stride(), dtype=dtype, device="cuda")
    return memory.normal_()


def run(b, handle):
    b.graph.build([cudnn.heur_mode.A])
    workspace = torch.empty(b.graph.get_workspace_size(), dtype=torch.uint8, device="cuda")
    b.graph.execute({each: memory_for(each) for each in b.stored}, workspace, handle)
    torch.cuda.synchronize()


MASKS = ("none", "causal", "bias", "lengths")
CASES = [convolution, matmul, layer_norm]
CASES += [partial(each, kind) for each in (attention, attention_backward) for kind in MASKS]

if ONLY_DESCRIBES:
    target = {"device_property": cudnn.create_device_properties(Path(sys.argv[1]).read_text())}
else:
    torch.manual_seed(0)
    target = {"handle": cudnn.create_handle()}
for describe in CASES:
    builder = Builder(**target)
    describe(builder)
    if ONLY_DESCRIBES:
        builder.graph.validate()
        builder.graph.build_operation_graph()
    else:
        run(builder, **target)
