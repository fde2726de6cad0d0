"""The typed problem that a graph is, or else the one whose rules and warnings apply to it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from course.graphs.form import TYPES, Graph, Operation, Tensor, channels_last, listed, packed

# The operation's word, and its fields for x, w and y of the forward pass.
CONVOLUTIONS = {
    "CONVOLUTION_FORWARD": ("conv", "X", "W", "Y"),
    "CONVOLUTION_BACKWARD_DATA": ("dgrad", "dX", "W", "dY"),
    "CONVOLUTION_BACKWARD_FILTER": ("wgrad", "X", "dW", "dY"),
}
PLAIN_FIELDS = {"pointwiseMode", "mathPrec", "X", "B", "Y"}
PARAMETERS = {
    "lowerClipSlope": "leaky_relu",
    "upperClip": "relu6",
    "alpha": "elu",
    "softplusBeta": "softplus",
    "swishBeta": "silu",
}


@dataclass(frozen=True)
class Likeness:
    words: list[str]
    exact: bool = False  # but for alignment, scalars' values and the types of virtual tensors


def layout_words(tensors: Mapping[str, Tensor]) -> list[str]:
    """The layout that most of them have, and the strides of the others."""
    layouts = {"nchw": packed, "nhwc": channels_last}

    def fit(name: str) -> tuple[int, int]:
        pairs = [(each, layouts[name](each.dims)) for each in tensors.values()]
        same_memory = sum(each.lies_as(strides) for each, strides in pairs)
        return same_memory, sum(each.strides == strides for each, strides in pairs)

    best = max(layouts, key=fit)
    words = ["--layout", best]
    for flag, tensor in tensors.items():
        if not tensor.lies_as(layouts[best](tensor.dims)):
            words += [f"--{flag}-strides", listed(tensor.strides)]
    return words


def sizes_and_strides(tensors: Mapping[str, Tensor]) -> list[str]:
    words = []
    for flag, tensor in tensors.items():
        words += [] if flag == "y" else [f"--{flag}", listed(tensor.dims)]
        if not tensor.virtual and not tensor.lies_as(packed(tensor.dims)):
            words += [f"--{flag}-strides", listed(tensor.strides)]
    return words


def _step_with_operand(operation: Operation, value: Tensor, axis: int, dtype: str) -> str | None:
    other = operation["B"] if operation["X"].uid == value.uid else operation["X"]
    if other.by_value:
        return "scale" if operation.mode == "MUL" else None
    if other.virtual or other.type != dtype or operation.mode not in ("ADD", "MUL"):
        return None
    per_channel = tuple(size if i == axis else 1 for i, size in enumerate(value.dims))
    if other.dims == per_channel and other.span == value.dims[axis]:
        return "bias" if operation.mode == "ADD" else "channel_scale"
    if other.dims == value.dims and other.lies_as(operation["Y"].strides):
        return "residual" if operation.mode == "ADD" else "multiply"
    return None


def _step(operation: Operation, value: Tensor, axis: int, dtype: str) -> str | None:
    further = operation.fields.keys() - PLAIN_FIELDS
    if operation.kind != "POINTWISE" or operation["mathPrec"] != "CUDNN_DATA_FLOAT":
        return None
    if not value.virtual or value not in operation.tensors.values():
        return None
    if "B" in operation.fields:
        return None if further else _step_with_operand(operation, value, axis, dtype)
    if not further:
        return operation.mode
    key = further.pop()
    return f"{PARAMETERS[key]}={operation[key]}" if key in PARAMETERS and not further else None


def _with_chain(graph: Graph, words: list[str], operands: list[Tensor], axis: int) -> Likeness:
    """`words` has the sizes of the first operation, which reads `operands`."""
    first, *rest = graph.operations
    dtype, result = operands[0].type, graph.operations[-1].outputs[0]
    words += ["--dtype", TYPES[dtype].word]
    if result.type != dtype:
        words += ["--out-dtype", TYPES[result.type].word]
    if first["mathPrec"] != "CUDNN_DATA_FLOAT" or TYPES[dtype].word in ("fp64", "int8", "uint8"):
        words += ["--compute-dtype", TYPES[first["mathPrec"]].word]
    values = [each.outputs[0] for each in graph.operations]
    steps = [_step(each, value, axis, dtype) for each, value in zip(rest, values, strict=False)]
    plain = all(each.type == dtype and not each.virtual for each in operands) and not any(
        each.vector or each.offsets or each.reordering != Tensor.reordering
        for each in graph.tensors
    )
    if None in steps or not plain or result.virtual:
        return Likeness(words)
    return Likeness(words + (["--then", ",".join(map(str, steps))] if steps else []), exact=True)


def _convolution(graph: Graph) -> Likeness:
    first, result = graph.operations[0], graph.operations[-1].outputs[0]
    word, *keys = CONVOLUTIONS[first.kind]
    tensors = {flag: first[key] for flag, key in zip("xwy", keys, strict=True)}
    operands = [each for each in tensors.values() if each not in first.outputs]
    words = [word, "--x", listed(tensors["x"].dims), "--w", listed(tensors["w"].dims)]
    words += ["--pad", listed(first["pad_lower"]), "--post-pad", listed(first["pad_upper"])]
    words += ["--stride", listed(first["stride"]), "--dilation", listed(first["dilation"])]
    words += ["--groups", str(tensors["x"].dims[1] // tensors["w"].dims[1])]
    if result.dims == first.outputs[0].dims:
        tensors = {flag: each if each in operands else result for flag, each in tensors.items()}
    found = _with_chain(graph, words + layout_words(tensors), operands, axis=1)
    usual = (first["mode"], first["alpha"], first["beta"]) == ("CUDNN_CROSS_CORRELATION", 1, 0)
    is_lifted = len(result.dims) == 3  # a typed line becomes an image of height 1
    return Likeness(found.words, found.exact and usual and not is_lifted)


def _matmul(graph: Graph) -> Likeness:
    first, result = graph.operations[0], graph.operations[-1].outputs[0]
    a, b = first["matA"], first["matB"]
    y = result if result.dims == first["matC"].dims else first["matC"]
    words = ["matmul", *sizes_and_strides({"a": a, "b": b, "y": y})]
    found = _with_chain(graph, words, [a, b], axis=len(y.dims) - 1)
    return Likeness(found.words, found.exact and len(first.tensors) == 3)


def _scores_matmul(graph: Graph) -> Operation | None:
    """The product whose result goes into an exponential. That of a sink is smaller."""
    exponentials = [each for each in graph.operations if each.mode == "EXP"]
    step = max(exponentials, key=lambda each: math.prod(each["X"].dims), default=None)
    for _ in graph.operations:  # no path is longer, unless it is a cycle
        if step is None or step.kind == "MATMUL":
            return step
        step = graph.writer_of(step["X"]) if "X" in step.fields else None
    return None


def attention_operands(graph: Graph) -> tuple[Tensor, Tensor, int] | None:
    """Q, K as (B, H, S, D), and V's head dimension, if the graph is fused attention."""
    if single := graph.of_kind("SDPA_FWD"):
        return single[0]["Q"], single[0]["K"], single[0]["V"].dims[3]
    matmuls, scores = graph.of_kind("MATMUL"), _scores_matmul(graph)
    if (
        len(matmuls) < 2
        or scores is None
        or scores["matA"].virtual
        or len(scores["matB"].dims) != 4
    ):
        return None
    transposed = scores["matB"]
    dims, strides = ((b, h, s, d) for b, h, d, s in (transposed.dims, transposed.strides))
    k = Tensor(transposed.uid, transposed.type, dims, strides, virtual=transposed.virtual)
    # Backward, dO·Vᵀ has the shape of the scores too. Forward, P·V is the only other product.
    others = [each for each in matmuls if each is not scores]
    like_scores = [
        each["matA"].dims[3]
        for each in others
        if not each["matA"].virtual and each["matC"].dims == scores["matC"].dims
    ]
    return scores["matA"], k, like_scores[0] if like_scores else others[0]["matB"].dims[3]


def _attention(graph: Graph, q: Tensor, k: Tensor, value_dim: int) -> Likeness:
    words = ["attention", *sizes_and_strides({"q": q, "kv": k}), "--v", str(value_dim)]
    words += ["--dtype", TYPES[q.type].word]
    return Likeness(words + ["--backward"] * (len(graph.of_kind("MATMUL")) > 3))


def unlike_any(graph: Graph) -> Likeness:
    """Its type still tells whether a card is too old, and for products whether TF32 matters."""
    types = [each.type for each in graph.inputs if each.type in TYPES] or ["CUDNN_DATA_HALF"]
    multiplies = graph.of_kind("CONVOLUTION") or graph.of_kind("MATMUL")
    matters = multiplies or types[0] != "CUDNN_DATA_FLOAT"
    return Likeness(["graph", "--dtype", TYPES[types[0]].word if matters else "fp16"])


def of(graph: Graph) -> Likeness:
    try:
        if operands := attention_operands(graph):
            return _attention(graph, *operands)
        if graph.operations[0].kind in CONVOLUTIONS:
            return _convolution(graph)
        if graph.operations[0].kind == "MATMUL":
            return _matmul(graph)
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        pass  # a field is missing or has an odd rank, which is for cuDNN to judge
    return unlike_any(graph)
