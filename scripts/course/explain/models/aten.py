"""What each of PyTorch's operations is to cuDNN. Arguments go by the names in its schema."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from course.explain.models import problems
from course.explain.models.node import FOLDED_NORM, MASK, MEAN, SOFTMAX
from course.explain.models.problems import sizes
from course.explain.readers.attention_words import Attention
from course.graphs import form

Arguments = dict[str, Any]
Fields = dict[str, Any]  # of a Node

TYPES = {torch.half: "fp16", torch.bfloat16: "bf16", torch.float: "fp32", torch.double: "fp64"}
TYPES |= {torch.float8_e4m3fn: "fp8", torch.float8_e5m2: "e5m2", torch.int8: "int8"}
UNARY = ("relu", "sigmoid", "tanh", "silu", "exp", "log", "sqrt", "rsqrt", "erf", "neg", "abs")
BINARY = ("add", "sub", "mul", "div", "pow")
RNNS = {"lstm": "LSTM", "gru": "GRU", "rnn_tanh": "RNN", "rnn_relu": "RNN"}
# These fall apart into smaller operations on their way through the dispatcher, unless caught whole.
COMPOSITES = ("scaled_dot_product_attention", "rms_norm", "instance_norm", *RNNS)


def _format(*tensors: Tensor) -> list[str]:
    """PyTorch gives cuDNN channels-last tensors if any operand is, but never in fp64."""
    is_last = any(suggest_memory_format(each) != torch.contiguous_format for each in tensors)
    is_last &= tensors[0].dtype != torch.double
    return ["--dtype", TYPES[tensors[0].dtype], "--layout", "nhwc" if is_last else "nchw"]


def _switches(x: Tensor) -> Fields:
    cudnn: Any = torch.backends.cudnn
    words = ["--deterministic"] * (
        cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    )
    words += ["--no-tf32"] * (x.dtype == torch.float and cudnn.conv.fp32_precision != "tf32")
    return {"words": words, "notes": ["the program has turned cuDNN off"] * (not cudnn.enabled)}


def _convolution(word: str, x: Tensor, strided: Tensor, given: Arguments) -> Fields:
    w, switches = given["weight"], _switches(x)
    words = [word, *sizes("x", x.shape), *sizes("w", w.shape), "--groups", str(given["groups"])]
    for flag, key in (("stride", "stride"), ("pad", "padding"), ("dilation", "dilation")):
        words += sizes(flag, given[key])
    if word == "convtranspose":
        words += sizes("output-pad", given["output_padding"])
    words += _format(given["input"], w) + switches["words"]
    return switches | {"words": words, "flops": problems.convolution_flops(w.shape, strided.shape)}


def convolution(given: Arguments, y: Tensor) -> Iterator[Fields]:
    x = given["input"]
    word, strided = ("convtranspose", x) if given["transposed"] else ("conv", y)
    yield _convolution(word, x, strided, given) | {"steps": ["bias"] * (given["bias"] is not None)}


def convolution_backward(given: Arguments, _: Tensor) -> Iterator[Fields]:
    """A transposed convolution's data gradient is a plain convolution."""
    x, dy = given["input"], given["grad_output"]
    of_data, x, dy = ("conv", dy, x) if given["transposed"] else ("dgrad", x, dy)
    for word, is_wanted in zip((of_data, "wgrad"), given["output_mask"], strict=False):
        if is_wanted:
            yield _convolution(word, x, dy, given)


def _product(a: Tensor, b: Tensor, addend: Tensor | None = None) -> Iterator[Fields]:
    words, flops = problems.matmul(tuple(a.shape), tuple(b.shape), b.stride(-2) == 1)
    steps = [] if addend is None else ["bias" if addend.numel() == b.shape[-1] else "residual"]
    yield {"words": [*words, "--dtype", TYPES[a.dtype]], "flops": flops, "steps": steps}


def _heads(given: Tensor, batch: int) -> form.Tensor:
    tensor = given[(None,) * (4 - given.dim())].flatten(0, -4)
    dims = (batch, *tensor.shape[1:])
    strides = tensor.stride() if len(tensor) == batch else form.packed(dims)
    return form.Tensor(0, form.type_named(TYPES[given.dtype]), dims, strides)


def attention(given: Arguments, y: Tensor, backward: bool = False) -> Iterator[Fields]:
    batch, mask = math.prod(y.shape[:-3]), given["attn_mask"]
    operands = [given[name] for name in ("query", "key", "value")]
    q, k, v = (_heads(each, batch) for each in operands)
    bias: form.Dims = ()
    if mask is not None:
        bias = (*mask[(None,) * (4 - mask.dim())].flatten(0, -4).shape[:2], q.dims[2], k.dims[2])
    options = {"causal": given["is_causal"], "dropout": given["dropout_p"], "backward": backward}
    words = Attention(q, k, v, bias=bias, **options).words
    words += ["--deterministic"] * (backward and torch.are_deterministic_algorithms_enabled())
    notes = []
    if any(math.prod(each.shape[:-3]) != batch for each in operands):
        notes.append("an operand is shared by the batch; cuDNN needs a copy for each sequence")
    if not torch.backends.cuda.cudnn_sdp_enabled():
        notes.append("the program has turned cuDNN's attention off")
    flops = problems.attention_flops(q.dims, v.dims) * (5 if backward else 2) // 2
    yield {"words": words, "flops": flops, "notes": notes}


def _row_norm(kind: str, given: Arguments) -> Iterator[Fields]:
    x = given["input"]
    trains = torch.is_grad_enabled() and any(
        getattr(each, "requires_grad", 0) for each in given.values()
    )
    words = problems.row_norm(kind, tuple(x.shape), math.prod(given["normalized_shape"]))
    yield {"words": [*words, "--dtype", TYPES[x.dtype], *["--inference"] * (not trains)]}


def _channel_norm(kind: str, x: Tensor, *further: str) -> Iterator[Fields]:
    function = FOLDED_NORM * ("--inference" in further)
    yield {"words": [kind, *sizes("x", x.shape), *_format(x), *further], "function": function}


def _pooling(kind: str, given: Arguments, y: Tensor) -> Iterator[Fields]:
    x, window = given["self"], given["kernel_size"]
    is_padding_counted = given.get("count_include_pad", True) or not any(given["padding"])
    if max(given.get("dilation", [1])) > 1 or not is_padding_counted or x.dim() < 4:
        yield {"obstacle": "this tool knows no such pooling"}
        return
    rank = x.dim() - 2
    window, stride, before = (
        [*each] * (rank // len(each))
        for each in (window, given["stride"] or window, given["padding"])
    )
    reached = [(y.shape[2 + i] - 1) * stride[i] + window[i] - x.shape[2 + i] for i in range(rank)]
    after = [max(reach - pad, pad) for reach, pad in zip(reached, before, strict=True)]  # ceil_mode
    words = [kind, *sizes("x", x.shape), *sizes("window", window), *sizes("stride", stride)]
    yield {"words": [*words, *sizes("pad", before), *sizes("post-pad", after), *_format(x)]}


def _rnn(kind: str, given: Arguments, _: Tensor) -> Iterator[Fields]:
    x = given["data" if "data" in given else "input"]
    steps = len(given["batch_sizes"]) if "data" in given else x.shape[int(given["batch_first"])]
    weights = sum(each.numel() for each in given["params"] if each.dim() == 2)
    flops = 2 * weights * math.prod(x.shape[:-1])
    yield {"obstacle": problems.rnn_obstacle(kind, steps), "flops": flops}


Describe = Callable[[Arguments, Tensor], Iterator[Fields]]
LAYERS: dict[str, Describe] = {
    "convolution": convolution,
    "convolution_backward": convolution_backward,
    "mm": lambda given, _: _product(given["self"], given["mat2"]),
    "bmm": lambda given, _: _product(given["self"], given["mat2"]),
    "_int_mm": lambda given, _: _product(given["self"], given["mat2"]),
    "_scaled_mm": lambda given, _: _product(given["self"], given["mat2"]),
    "addmm": lambda given, _: _product(given["mat1"], given["mat2"], given["self"]),
    "baddbmm": lambda given, _: _product(given["batch1"], given["batch2"], given["self"]),
    "scaled_dot_product_attention": attention,
    "native_layer_norm": lambda given, _: _row_norm("layernorm", given),
    "rms_norm": lambda given, _: _row_norm("rmsnorm", given),
    "native_batch_norm": lambda given, _: _channel_norm(
        "batchnorm", given["input"], *["--inference"] * (not given["training"])
    ),
    "instance_norm": lambda given, _: (
        _channel_norm("instancenorm", given["input"])
        if given["use_input_stats"]
        else _channel_norm("batchnorm", given["input"], "--inference")
    ),
    "native_group_norm": lambda given, _: _channel_norm(
        "groupnorm", given["input"], "--groups", str(given["group"])
    ),
}
for _rank in "23":
    LAYERS[f"max_pool{_rank}d_with_indices"] = partial(_pooling, "maxpool")
    LAYERS[f"avg_pool{_rank}d"] = partial(_pooling, "avgpool")
LAYERS |= {name: partial(_rnn, kind) for name, kind in RNNS.items()}


def layers(name: str, given: Arguments, y: Tensor) -> Iterator[Fields]:
    first = next(each for each in given.values() if isinstance(each, Tensor))
    if first.dtype in TYPES:
        return LAYERS[name](given, y)
    return iter([{"obstacle": f"this tool does not know {name} in {first.dtype}"}])


def _own_convolution(given: Arguments) -> Any:
    geometry = [given[key] for key in ("stride", "padding", "dilation")]
    transposition = "output_padding" in given, given.get("output_padding", [0] * len(geometry[0]))
    operands = given["self"], given["weight"], given.get("bias")
    return torch.ops.aten.convolution(*operands, *geometry, *transposition, given["groups"])


def _own_attention(given: Arguments) -> tuple[Any, ...]:
    operands = (
        given[key] for key in ("query", "key", "value", "attn_bias", "dropout_p", "is_causal")
    )
    y = torch.ops.aten.scaled_dot_product_attention(
        *operands, scale=given["scale"], enable_gqa=True
    )
    lengths, unused = (given[key].shape[2] for key in ("query", "key")), y.new_zeros(0)
    return y, y.new_zeros(*y.shape[:3], 1).float(), unused, unused, *lengths, unused, unused, unused


# A traced model's convolution, and PyTorch's direct calls of cuDNN, as the usual operations.
RESTATED: dict[str, Callable[[Arguments], Any]] = {
    "_convolution": lambda given: torch.convolution(*list(given.values())[:9]),
    "cudnn_convolution": _own_convolution,
    "cudnn_convolution_transpose": _own_convolution,
    "cudnn_convolution_relu": lambda given: _own_convolution(given).relu(),
    "cudnn_convolution_add_relu": lambda given: (_own_convolution(given) + given["z"]).relu(),
    "_scaled_dot_product_cudnn_attention": _own_attention,
}


def function_of(name: str, given: Arguments, y: Tensor) -> str:
    """Of an operation that is no layer by itself."""
    if name in UNARY or (name in BINARY and given.get("alpha", 1) == 1):
        return name * (not given.get("rounding_mode"))
    if name == "gelu":
        return "gelu_tanh" if given["approximate"] == "tanh" else "gelu"
    if name == "hardtanh" and given["min_val"] == 0:
        return f"relu6={given['max_val']:g}"
    if name == "leaky_relu":
        return f"leaky_relu={given['negative_slope']:g}"
    if name == "elu" and given["scale"] == given["input_scale"] == 1:
        return f"elu={given['alpha']:g}"
    if name in ("_softmax", "_safe_softmax") and given["dim"] in (-1, y.dim() - 1):
        return SOFTMAX
    if name == "mean" and given.get("dim") in ([-1], [given["self"].dim() - 1]):
        return MEAN
    return MASK * (name in ("where", "masked_fill"))
