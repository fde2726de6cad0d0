"""Seeded graphs as NVIDIA's frontend builds them.

frontend_graphs.py                  runs each on the GPU
frontend_graphs.py PROFILE RUNTIME  only prints each: as written, validated and built;
                                    RUNTIME is tests/pretended_runtime.cpp
"""

import ctypes
import json
import random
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
NHWC, BSHD = (0, 2, 3, 1), (0, 2, 1, 3)
draws = random.Random(0)


def eights(count):
    return [8 * each for each in draws.sample(range(1, 9), count)]


def strides_of(dims, order):
    order = order or range(len(dims))
    return list(np.empty([dims[axis] for axis in order], "b").transpose(np.argsort(order)).strides)


class Builder:
    def __init__(self, **target):
        types = {"intermediate_data_type": FLOAT, "compute_data_type": FLOAT}
        self.graph = cudnn.pygraph(io_data_type=HALF, **types, **target)
        self.stored = []
        self.meaning = None  # of attention, whose graph a log cannot tell apart so easily

    def input(self, dims, dtype=HALF, order=None, **options):
        options |= {"name": f"input{len(self.stored)}", "data_type": dtype}
        self.stored.append(self.graph.tensor(list(dims), strides_of(dims, order), **options))
        return self.stored[-1]

    def scalar(self):
        return self.input((1, 1, 1, 1), FLOAT, is_pass_by_value=True)

    def output(self, tensor, dims=None, dtype=HALF):
        self.stored.append(tensor.set_output(True).set_data_type(dtype))
        if dims:
            tensor.set_dim(list(dims)).set_stride(strides_of(dims, None))


def geometry():
    return {"padding": [1, draws.randint(0, 1)], "stride": [1, 1], "dilation": [1, 1]}


def convolution(b):
    c, k = eights(2)
    x, w, bias = (b.input(dims, order=NHWC) for dims in ((2, c, 8, 9), (k, c, 3, 3), (1, k, 1, 1)))
    sums = b.graph.bias(b.graph.conv_fprop(x, w, **geometry()), bias)
    b.output(b.graph.leaky_relu(sums, negative_slope=draws.choice([0.125, 0.25])))


def data_gradient(b):
    c, k = eights(2)
    dy, w = b.input((2, k, 8, 8), order=NHWC), b.input((k, c, 1, 1), order=NHWC)
    dx = b.graph.conv_dgrad(dy, w, padding=[0, 0], stride=[2, 2], dilation=[1, 1])
    b.output(dx.set_dim([2, c, 16, 16]))


def matmul(b):
    m, n, k = eights(3)
    b.output(b.graph.gelu(b.graph.matmul(b.input((2, m, k)), b.input((2, k, n)))))


def layer_norm(b):
    rows, columns = eights(2)
    x, scale, bias = (b.input((each, columns, 1, 1)) for each in (rows, 1, 1))
    phase = cudnn.norm_forward_phase.TRAINING
    y, *statistics = b.graph.layernorm(
        norm_forward_phase=phase, input=x, scale=scale, bias=bias, epsilon=b.scalar()
    )
    b.output(y)
    for each in statistics:
        b.output(each, dtype=FLOAT)


def convolution_with_sums(b):
    x, w = (b.input(dims, order=NHWC) for dims in ((2, 16, 8, 9), (32, 16, 3, 3)))
    y = b.graph.conv_fprop(x, w, padding=[1, 1], stride=[1, 1], dilation=[1, 1])
    b.output(y)
    for each in b.graph.genstats(y):
        b.output(each, dtype=FLOAT)


def attention_operands(b, kind):
    """With "square", K's length is its head dimension, so only strides show a transposition."""
    keys, dim = (64, 64) if kind == "square" else (128, draws.choice([32, 64]))
    order = draws.choice([None, BSHD])
    q, k, v = (b.input((2, 3, length, dim), order=order) for length in (64, keys, keys))
    options = {"attn_scale": b.scalar(), "use_causal_mask": kind == "causal"}
    if kind == "bias":
        options["bias"] = b.input((2, 1, 64, keys))
    if kind == "lengths":
        options["use_padding_mask"] = True
        options |= {f"seq_len_{each}": b.input((2, 1, 1, 1), INT32) for each in ("q", "kv")}
    b.meaning = {"kind": kind, "qkv": [[x.get_dim(), x.get_stride()] for x in (q, k, v)]}
    return q, k, v, options


def attention(kind, b):
    q, k, v, options = attention_operands(b, kind)
    o, stats = b.graph.sdpa(q, k, v, generate_stats=True, **options)
    b.output(o, q.get_dim())
    b.output(stats, (2, 3, 64, 1), FLOAT)


def attention_backward(kind, b):
    *operands, options = attention_operands(b, kind)
    shapes = [each.get_dim() for each in operands]
    saved = b.input(shapes[0]), b.input(shapes[0]), b.input((2, 3, 64, 1), FLOAT)
    gradients = b.graph.sdpa_backward(*operands, *saved, **options)
    for gradient, dims in zip(gradients, shapes, strict=True):
        b.output(gradient, dims)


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


def describe(b):
    texts = [str(b.graph)]
    for stage in (b.graph.validate, b.graph.build_operation_graph):
        stage()
        texts.append(str(b.graph))
    print(json.dumps([b.meaning, texts]))


KINDS = ("square", "causal", "bias", "lengths")
CASES = [convolution, data_gradient, matmul, layer_norm, convolution_with_sums]
CASES += [partial(each, kind) for each in (attention, attention_backward) for kind in KINDS]

if ONLY_DESCRIBES:
    target = {"device_property": cudnn.create_device_properties(Path(sys.argv[1]).read_text())}
else:
    torch.manual_seed(0)
    target = {"handle": cudnn.create_handle()}
for add_operations in CASES:
    builder = Builder(**target)
    add_operations(builder)
    if ONLY_DESCRIBES:
        describe(builder)
    else:
        run(builder, **target)
