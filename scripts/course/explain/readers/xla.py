"""The line by which XLA names a convolution, before or after it is given to cuDNN."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from course.explain.finding import Finding, attempt
from course.explain.readers import xla_attention
from course.explain.readers.xla_text import (
    SOURCE,
    Shape,
    field,
    operand_shapes,
    result_shape,
    setting,
)
from course.graphs import building, likeness
from course.graphs.form import Dims, Tensor, data_type, listed, unknown
from course.verdict import Invalid

# The operation's word, and the tensor of the forward pass that is its result and each operand.
TARGETS = {
    "convForward": ("conv", "yxw"),
    "convBiasActivationForward": ("conv", "yxw"),
    "convBackwardInput": ("dgrad", "xyw"),
    "convBackwardFilter": ("wgrad", "wxy"),
}
# By name, and in older releases by number.
ACTIVATIONS = {"kNone": "", "kSigmoid": "sigmoid", "kRelu": "relu", "kRelu6": "relu6"}
ACTIVATIONS |= {"kTanh": "tanh", "kElu": "elu", "kLeakyRelu": "leaky_relu"}
ACTIVATIONS |= {"0": "", "1": "sigmoid", "2": "relu", "3": "relu6", "5": "tanh", "7": "elu"}
ACTIVATIONS |= {"8": "leaky_relu"}


@dataclass(frozen=True)
class Window:
    size: Dims
    stride: Dims
    dilation: Dims
    before: Dims
    after: Dims
    is_reversed: bool  # a true convolution, where the usual one is a cross-correlation

    @staticmethod
    def of(line: str) -> "Window":
        given = dict(each.split("=") for each in field(line, r"window=\{([^}]*)\}").split())
        if others := given.keys() - {"size", "stride", "rhs_dilate", "pad", "rhs_reversal"}:
            raise unknown(f"the field {min(others)!r} of XLA's window")
        size = tuple(map(int, given["size"].split("x")))
        stride, dilation = (
            tuple(map(int, given[key].split("x"))) if key in given else (1,) * len(size)
            for key in ("stride", "rhs_dilate")
        )
        pads = given["pad"].split("x") if "pad" in given else ["0_0"] * len(size)
        before, after = zip(*(map(int, each.split("_")) for each in pads), strict=True)
        reversals = set(given.get("rhs_reversal", "0").split("x"))
        if len(reversals) > 1:
            raise unknown("an rhs_reversal of only some axes")
        return Window(size, stride, dilation, before, after, reversals == {"1"})

    def least_input(self, output: Dims) -> list[int]:
        axes = zip(
            output, self.size, self.stride, self.dilation, self.before, self.after, strict=True
        )
        return [
            (count - 1) * step + (taps - 1) * spacing + 1 - before - after
            for count, taps, step, spacing, before, after in axes
        ]


def _tensor(shape: Shape, labels: str, first_two: str) -> Tensor:
    """In cuDNN's order of axes."""
    wanted = first_two + "012"[: len(shape.dims) - 2]
    if sorted(labels) != sorted(wanted):
        raise unknown(f"the dim_labels {labels} for {len(shape.dims)} dimensions")
    return shape.tensor([labels.index(letter) for letter in wanted])


def _chain(line: str, operands: int) -> list[str]:
    activation = setting(line, "activation_mode", "kNone")
    if activation not in ACTIVATIONS:
        raise unknown(f"XLA's activation {activation}")
    steps = ["scale"] * (float(setting(line, "conv_result_scale", "1")) != 1)
    steps += ["residual"] * (operands > 3) + ["bias"] * (operands > 2)
    if ACTIVATIONS[activation] == "leaky_relu":
        return [*steps, f"leaky_relu={float(setting(line, 'leakyrelu_alpha', '0'))}"]
    return steps + [ACTIVATIONS[activation]] * bool(ACTIVATIONS[activation])


def _missing_sizes(
    tensors: Mapping[str, Tensor], window: Window, groups: int, supplied: Mapping[str, Dims]
) -> dict[str, Dims]:
    """Newer releases print the result's shape alone. One flag then supplies all that is lacking."""
    sizes = {flag: each.dims for flag, each in tensors.items()} | dict(supplied)
    if "x" in sizes and "w" not in sizes and "y" in sizes:
        sizes["w"] = (sizes["y"][1], sizes["x"][1] // groups, *window.size)
    if "x" not in sizes and "w" in sizes and "y" in sizes:
        sizes["x"] = (sizes["y"][0], sizes["w"][1] * groups, *window.least_input(sizes["y"][2:]))
    if "x" in sizes and "w" in sizes:
        return sizes
    if "y" in sizes:
        least = " (or up to a stride larger)" * (max(window.stride) > 1)
        lack = "the input channels C"
        flag = f"--x {sizes['y'][0]},C,{listed(window.least_input(sizes['y'][2:]))}{least}"
    elif "x" in sizes:
        lack, flag = (
            "the number of filters K",
            f"--w K,{sizes['x'][1] // groups},{listed(window.size)}",
        )
    else:
        image = ",".join("DHW"[-len(window.size) :])
        lack, flag = f"the batch N and the sizes {image}", f"--x N,{sizes['w'][1] * groups},{image}"
    raise Invalid(f"{SOURCE} does not print {lack}: add {flag} after the file's name")


def _reversed(word: str, tensors: Mapping[str, Tensor], window: Window) -> Finding:
    """No flag flips a filter, so this one is a graph."""
    if len(tensors) < 3:
        raise unknown("an rhs_reversal whose line prints no operands")
    geometry = building.Geometry(window.before, window.after, window.stride, window.dilation)
    x, w, y = (tensors[flag] for flag in "xwy")
    graph = building.convolution(word, x, w, y, geometry, mode="CUDNN_CONVOLUTION").graph()
    return Finding(SOURCE, graph, notes=["rhs_reversal flips the filter: CUDNN_CONVOLUTION"])


def _convolution(line: str, text: str, target: str, supplied: Mapping[str, Dims]) -> Finding:
    if target not in TARGETS or field(line, r"batch_group_count=(\d+)", "1") != "1":
        raise unknown(f"XLA's call {target}" + " with batch groups" * (target in TARGETS))
    word, roles = TARGETS[target]
    window, groups = Window.of(line), int(field(line, r"feature_group_count=(\d+)", "1"))
    labels = re.split("_|->", field(line, r"dim_labels=([\w?]+->[\w?]+)"))
    axes = {"x": (labels[0], "bf"), "w": (labels[1], "oi"), "y": (labels[2], "bf")}
    operands = operand_shapes(line, text)
    shapes = zip(roles, [result_shape(line), *operands], strict=False)
    tensors = {flag: _tensor(shape, *axes[flag]) for flag, shape in shapes if shape}
    steps = _chain(line, len(operands))
    if window.is_reversed and steps:
        raise unknown("an rhs_reversal with a bias or an activation")
    if window.is_reversed:
        return _reversed(word, tensors, window)

    sizes, result = _missing_sizes(tensors, window, groups, supplied), tensors[roles[0]]
    dtype = tensors.get(roles[1], result).type
    words = [word, "--x", listed(sizes["x"]), "--w", listed(sizes["w"]), "--groups", str(groups)]
    words += ["--pad", listed(window.before), "--post-pad", listed(window.after)]
    words += ["--stride", listed(window.stride), "--dilation", listed(window.dilation)]
    words += ["--dtype", data_type(dtype).word, *likeness.layout_words(tensors)]
    words += ["--out-dtype", data_type(result.type).word] * (result.type != dtype)
    words += ["--then", ",".join(steps)] * bool(steps)
    guess = "the line prints no operands, so they were given the result's type and layout"
    return Finding(SOURCE, words=words, notes=[guess] * (len(tensors) < 3))


def _read(line: str, text: str, supplied: Mapping[str, Dims]) -> Finding:
    if "custom-call(" not in line:  # HLO's own operation, which XLA has not yet rewritten
        return _convolution(line, text, "convForward", supplied)
    target = field(line, r"custom_call_target=\W*__cudnn\$(\w+)\W")
    if target.startswith("fmha"):
        return xla_attention.read(line, text, target)
    return _convolution(line, text, target, supplied)


def findings(text: str, supplied: Mapping[str, Dims]) -> Iterator[Finding]:
    """`supplied` has the sizes that the reader gave as --x and --w."""
    for line in dict.fromkeys(text.splitlines()):
        is_call = "custom-call(" in line or " convolution(" in line
        if is_call and ("__cudnn$" in line or "dim_labels=" in line):
            yield attempt(SOURCE, partial(_read, line[:20_000], text, supplied))
