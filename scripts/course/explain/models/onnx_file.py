"""What each operation of an ONNX model is to cuDNN."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto

from course.explain.finding import DAMAGE
from course.explain.models import problems
from course.explain.models.node import FOLDED_NORM, MASK, MEAN, OUTPUT, SOFTMAX, Node, Operand
from course.explain.models.onnx_shapes import Shapes
from course.explain.models.problems import sizes
from course.explain.readers.attention_words import Attention
from course.graphs.form import Dims, Tensor, packed, type_named
from course.verdict import Invalid, ToolLimit

NOTE = "an engine chooses its own layouts, so images are planned as NHWC"
TYPES: dict[int, str] = {
    TensorProto.FLOAT16: "fp16",
    TensorProto.BFLOAT16: "bf16",
    TensorProto.FLOAT: "fp32",
}
TYPES |= {TensorProto.DOUBLE: "fp64"}
VIEWS = (
    *("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Expand", "Slice", "Split"),
    *("Identity", "Cast", "CastLike", "Dropout"),
)
NO_WORK = ("Constant", "ConstantOfShape", "Shape", "Range")
FUNCTIONS = ("Relu", "Sigmoid", "Tanh", "Exp", "Log", "Sqrt", "Erf", "Neg", "Abs", "Reciprocal")
FUNCTIONS_OF_TWO = ("Add", "Sub", "Mul", "Div", "Pow")
ARITHMETIC = re.compile(r"Conv|MatMul|Gemm|Attention|Einsum|Norm|^(If|Loop|Scan)$")

Fields = dict[str, Any]  # of a Node


@dataclass(frozen=True)
class Operation:
    kind: str
    inputs: list[Dims]  # () for one that is left out
    y: Dims
    dtype: str
    attributes: dict[str, Any]
    constants: list[Any]  # each input's values, if they are known

    def has(self, number: int) -> bool:
        return len(self.inputs) > number and bool(self.inputs[number])

    def geometry(self, window: Dims) -> list[str]:
        rank, padding = len(window), self.attributes.get("auto_pad", b"NOTSET")
        words = sizes("stride", self.attributes.get("strides", [1] * rank))
        if padding == b"SAME_LOWER":
            raise ToolLimit("this tool does not know auto_pad SAME_LOWER")
        if padding == b"SAME_UPPER":
            return [*words, "--pad", "same"]
        pads = self.attributes.get("pads", [0] * 2 * rank)
        return [*words, *sizes("pad", pads[:rank]), *sizes("post-pad", pads[rank:])]


def _convolution(given: Operation) -> Fields:
    x, w = given.inputs[:2]
    is_transposed, attributes = given.kind == "ConvTranspose", given.attributes
    words = ["convtranspose" if is_transposed else "conv", *sizes("x", x), *sizes("w", w)]
    words += [*given.geometry(w[2:]), *sizes("dilation", attributes.get("dilations", [1]))]
    words += ["--groups", str(attributes.get("group", 1))]
    if "output_shape" in attributes:
        raise ToolLimit("this tool does not know ConvTranspose's output_shape")
    if is_transposed:
        words += sizes("output-pad", attributes.get("output_padding", [0]))
    flops = problems.convolution_flops(w, x if is_transposed else given.y)
    return {"words": words, "flops": flops, "steps": ["bias"] * given.has(2)}


def _product(given: Operation) -> Fields:
    a, b = given.inputs[:2]
    turns_a, turns_b = (bool(given.attributes.get(key)) for key in ("transA", "transB"))
    words, flops = problems.matmul(a[::-1] if turns_a else a, b[::-1] if turns_b else b, turns_b)
    steps = ["scale"] * (given.attributes.get("alpha", 1) != 1)
    if given.has(2):
        steps.append("bias" if math.prod(given.inputs[2]) == given.y[-1] else "residual")
    return {"words": words, "flops": flops, "steps": steps}


def _attention(given: Operation) -> Fields:
    def by_heads(dims: Dims, heads: str) -> Tensor:
        if len(dims) == 3:
            count = given.attributes[f"{heads}_num_heads"]
            dims = dims[0], count, dims[1], dims[2] // count
        return Tensor(0, type_named(given.dtype), dims, packed(dims))

    if given.has(4) or given.attributes.get("softcap"):
        raise ToolLimit("this tool does not know ONNX's Attention with a past or a soft cap")
    q, k, v = map(by_heads, given.inputs[:3], ("q", "kv", "kv"))
    bias = (*(1, 1, 1, *given.inputs[3])[-4:-2], q.dims[2], k.dims[2]) if given.has(3) else ()
    words = Attention(q, k, v, causal=bool(given.attributes.get("is_causal")), bias=bias).words
    return {"words": words, "flops": problems.attention_flops(q.dims, v.dims)}


def _row_norm(kind: str, given: Operation) -> Fields:
    columns = math.prod(given.y[given.attributes.get("axis", -1) :])
    return {"words": [*problems.row_norm(kind, given.y, columns), "--inference"]}


def _channel_norm(kind: str, given: Operation) -> Fields:
    words = [kind, *sizes("x", given.y)]
    if kind == "batchnorm":
        return {"words": [*words, "--inference"], "function": FOLDED_NORM}
    groups = given.attributes.get("num_groups")
    return {"words": words + ["--groups", str(groups)] * bool(groups)}


def _pooling(kind: str, given: Operation) -> Fields:
    x, attributes = given.inputs[0], given.attributes
    window = tuple(attributes.get("kernel_shape", x[2:]))
    is_padded = any(attributes.get("pads", [])) or b"SAME" in attributes.get("auto_pad", b"")
    skips_padding = is_padded and not attributes.get("count_include_pad")
    is_unusual = attributes.get("ceil_mode") or max(attributes.get("dilations", [1])) > 1
    if is_unusual or (kind == "avgpool" and skips_padding):
        raise ToolLimit("this tool knows no such pooling")
    return {"words": [kind, *sizes("x", x), *sizes("window", window), *given.geometry(window)]}


def _rnn(given: Operation) -> Fields:
    x, w, r = given.inputs[:3]
    flops = 2 * math.prod(x[:2]) * (math.prod(w) + math.prod(r))
    steps = x[given.attributes.get("layout", 0)]
    return {"obstacle": problems.rnn_obstacle(given.kind, steps), "flops": flops}


LAYERS: dict[str, Callable[[Operation], Fields]] = {
    **dict.fromkeys(("Conv", "ConvTranspose"), _convolution),
    **dict.fromkeys(("MatMul", "Gemm"), _product),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _rnn),
    **dict.fromkeys(("MaxPool", "GlobalMaxPool"), partial(_pooling, "maxpool")),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool"), partial(_pooling, "avgpool")),
    "Attention": _attention,
    "LayerNormalization": partial(_row_norm, "layernorm"),
    "RMSNormalization": partial(_row_norm, "rmsnorm"),
    "BatchNormalization": partial(_channel_norm, "batchnorm"),
    "InstanceNormalization": partial(_channel_norm, "instancenorm"),
    "GroupNormalization": partial(_channel_norm, "groupnorm"),
}


def _function(given: Operation) -> str:
    kind, attributes = given.kind, given.attributes
    if kind in FUNCTIONS + FUNCTIONS_OF_TWO:
        return kind.lower()
    if kind == "Gelu":
        return "gelu_tanh" if attributes.get("approximate") == b"tanh" else "gelu"
    if kind in ("LeakyRelu", "Elu"):
        step, usual = ("elu", 1) if kind == "Elu" else ("leaky_relu", 0.01)
        return f"{step}={attributes.get('alpha', usual):g}"
    if kind == "Clip":
        least, most = (*given.constants[1:], attributes.get("min"), attributes.get("max"))[:2]
        return f"relu6={float(most):g}" if least == 0 and most is not None else ""
    last_axis = ([-1], [len(given.inputs[0]) - 1]) if given.inputs else ()
    if kind == "Softmax" and [attributes.get("axis", -1)] in last_axis:
        return SOFTMAX
    if kind == "ReduceMean":
        axes = attributes.get("axes", given.constants[-1])
        return MEAN * (axes is not None and list(axes) in last_axis)
    return MASK * (kind == "Where")


def _module_of(node: onnx.NodeProto) -> str:
    """PyTorch's exporters keep it, one in the node's name and the other in its metadata."""
    metadata = {each.key: each.value for each in node.metadata_props}
    if scopes := re.findall(r"'([^']*)'", metadata.get("pkg.torch.onnx.name_scopes", ""))[:-1]:
        return str(scopes[-1])
    return ".".join(node.name.split("/")[1:-1]) if node.name.startswith("/") else str(node.name)


class _Reader:
    def __init__(self, shapes: Shapes, dtype: str) -> None:
        self._shapes, self._dtype = shapes, dtype
        self._values: dict[str, int] = {}
        self._numbers = itertools.count(1)

    def _operand(self, name: str) -> Operand:
        constant, dims = self._shapes.constants.get(name), self._shapes.dims(name) or ()
        if constant is not None and constant.size == 1 and constant.dtype.kind in "fiV":
            return Operand(number=float(constant.item()))
        return Operand(self._values.setdefault(name, next(self._numbers)), dims)

    def _fields(self, node: onnx.NodeProto, dtype: str) -> Fields:
        shapes = self._shapes
        inputs = [shapes.dims(name) if name else () for name in node.input]
        y = shapes.dims(node.output[0])
        is_arithmetic = bool(ARITHMETIC.search(node.op_type)) or node.op_type in LAYERS
        if is_arithmetic and (node.domain or node.op_type not in LAYERS):
            raise ToolLimit(f"this tool does not know ONNX's {node.op_type}")
        if is_arithmetic and (y is None or None in inputs or not dtype):
            raise ToolLimit("its sizes or its type cannot be told from the file")
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        constants = [shapes.constants.get(name) for name in node.input]
        known = [each or () for each in inputs]
        given = Operation(node.op_type, known, y or (), dtype, attributes, constants)
        if not is_arithmetic:
            return {"function": "" if node.domain or y is None else _function(given)}
        fields = LAYERS[node.op_type](given)
        if "--dtype" not in fields.get("words", ["--dtype"]):
            fields["words"] += ["--dtype", dtype]
        return fields

    def nodes(self) -> Iterator[Node]:
        for node in self._shapes.model.graph.node:
            if node.op_type in VIEWS:
                self._values |= dict.fromkeys(node.output, self._operand(node.input[0]).value)
                continue
            stored = self._shapes.element_type(node.output[0])
            is_constant = node.op_type in NO_WORK or node.output[0] in self._shapes.constants
            types = {stored, *map(self._shapes.element_type, filter(None, node.input))}
            if is_constant or types <= {TensorProto.INT64, TensorProto.BOOL}:
                continue
            dtype = TYPES.get(stored, "") and (self._dtype or TYPES[stored])
            try:
                fields = self._fields(node, dtype)
            except ToolLimit as limit:
                fields = {"obstacle": str(limit)}
            except DAMAGE:
                fields = {"obstacle": f"its {node.op_type} lacks an input or an attribute"}
            is_unary = "=" in fields.get("function", "") or fields.get("function") == MEAN
            inputs = list(map(self._operand, filter(None, node.input[: 1 if is_unary else None])))
            result = self._operand(node.output[0])
            yield Node(_module_of(node), node.op_type, inputs, result, dtype, **fields)
        results = [self._operand(each.name) for each in self._shapes.model.graph.output]
        yield Node("", OUTPUT, results, Operand(next(self._numbers)))


def nodes_of(path: Path, symbolic_sizes: Mapping[str, int], dtype: str) -> list[Node]:
    """`dtype` takes the place of the file's own floating-point types."""
    try:
        return list(_Reader(Shapes(path, symbolic_sizes), dtype).nodes())
    except (*DAMAGE, onnx.checker.ValidationError) as error:
        raise Invalid(f"{path} is damaged: {str(error)[:200]}") from None
