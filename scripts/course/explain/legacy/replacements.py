"""The graphs that replace each call. A legacy result is alpha·f(x) + beta·(what was there)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from course.explain.legacy.call import Call, sizes
from course.graphs import building
from course.graphs.building import Chain
from course.graphs.form import Tensor, channels_last, packed, strides_of, unknown

ACTIVATIONS = {  # each one's mode, and the field that takes its coefficient
    "SIGMOID": ("SIGMOID", ""),
    "RELU": ("RELU", ""),
    "TANH": ("TANH", ""),
    "CLIPPED_RELU": ("RELU", "upperClip"),
    "ELU": ("ELU", "alpha"),
    "SWISH": ("SWISH", ""),
}
POOLINGS = {
    "CUDNN_POOLING_MAX": "MAXPOOL",
    "CUDNN_POOLING_MAX_DETERMINISTIC": "MAXPOOL",
    "CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING": "AVGPOOL_INCLUDE_PADDING",
    "CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING": "AVGPOOL_EXCLUDE_PADDING",
}


@dataclass
class Replacement:
    chains: list[Chain]  # to run in this order
    notes: list[str] = field(default_factory=list)
    written: str = ""  # the address of its result, if an epilogue may follow


def _blended(chain: Chain, call: Call) -> Chain:
    earlier = replace(chain.result, name=f"{chain.result.name}_before")
    return chain.times(call.number("alpha"), "alpha").plus(earlier, call.number("beta"), "beta")


def _activated(chain: Chain, call: Call, forward_input: Tensor | None = None) -> Chain:
    given = call.descriptors["activationDesc"]
    name = given["mode"].removeprefix("CUDNN_ACTIVATION_")
    if name == "IDENTITY":
        return chain
    if name not in ACTIVATIONS:
        raise unknown(f"the activation {name}")
    mode, key = ACTIVATIONS[name]
    fields: dict[str, Any] = {key: float(given["coef"])} if key else {}
    if forward_input:
        return chain.then(f"{mode}_BWD", chain.stored(forward_input), **fields)
    return chain.then(f"{mode}_FWD", **fields)


# ---- Convolutions ----


def _convolved(call: Call, word: str, x: Tensor, w: Tensor, y: Tensor, **blend: float) -> Chain:
    given = call.descriptors["convDesc"]
    padding, stride, dilation = (sizes(given[key]) for key in ("padA", "strideA", "dilationA"))
    geometry = building.Geometry(padding, padding, stride, dilation)
    settings = {"mode": given["mode"], "mathPrec": given["dataType"], **blend}
    return building.convolution(word, x, w, y, geometry, **settings)


def _notes_on_tf32(call: Call, x: Tensor) -> list[str]:
    allowed = x.type == building.FP32 and "FMA" not in call.descriptors["convDesc"]["mathType"]
    return ["its math type allows TF32, which --emit keeps only with --tf32"] * allowed


def _convolution(word: str, order: str, call: Call) -> Replacement:
    given = {each.name: each for each in call.tensors(*order)}
    blend = {name: call.number(name) for name in ("alpha", "beta")}
    chain = _convolved(call, word, given["x"], given["w"], given["y"], **blend)
    is_plain = word != "wgrad" and blend == {"alpha": 1, "beta": 0}
    return Replacement([chain], _notes_on_tf32(call, given["x"]), call.address(-1) * is_plain)


def _fused_convolution(call: Call) -> Replacement:
    x, w, z, bias, y = call.tensors("x", "w", "z", "bias", "y")
    chain = _convolved(call, "conv", x, w, y).times(call.number("alpha1"), "alpha1")
    chain.plus(z, call.number("alpha2"), "alpha2").plus(_laid_out_as(y, bias))
    return Replacement([_activated(chain, call)], _notes_on_tf32(call, x), call.address(-1))


def _laid_out_as(whole: Tensor, operand: Tensor) -> Tensor:
    """Engines read the layout off the strides, even those of axes of size 1."""
    order = sorted(range(len(whole.dims)), key=lambda axis: (whole.strides[axis], -axis))
    strides = strides_of(operand.dims, order)
    return replace(operand, strides=strides) if operand.lies_as(strides) else operand


def _reduced(chain: Chain, mode: str, result: Tensor) -> Chain:
    chain.result = result
    fields = {"reductionOp": f"CUDNN_REDUCE_TENSOR_{mode}", "mathPrec": chain.precision}
    return chain.add("REDUCTION", "Y", X=chain.value, **fields)


def _bias_gradient(call: Call) -> Replacement:
    dy, db = call.tensors("dy", "db")
    total = _laid_out_as(dy, replace(db, type=Chain(dy).precision))
    notes = ["a sum is written in fp32, and you convert it"] * (total.type != db.type)
    return Replacement(
        [_reduced(Chain.starting_at(dy, dy), "ADD", total)], notes + _unblended(call)
    )


def _unblended(call: Call) -> list[str]:
    """For a graph that can take no further operation."""
    factors = {
        name: float(value) for name, value in call.values.items() if name[:4] in ("alph", "beta")
    }
    unusual = [name for name, value in factors.items() if value != name.startswith("alpha")]
    return [f"apply its {name} of {factors[name]:g} yourself" for name in unusual]


# ---- Calls that work on each element, and so can be another's epilogue ----


@dataclass(frozen=True)
class Epilogue:
    names: tuple[str, ...]  # of the call's tensors
    value: int  # which of them comes down the chain
    result: int
    apply: Callable[[Chain, Call, list[Tensor]], Chain]
    note: str = ""

    def after(self, chain: Chain, call: Call) -> Replacement:
        tensors = call.tensors(*self.names)
        chain.result = tensors[self.result]
        notes = [self.note] * bool(self.note)
        return Replacement([self.apply(chain, call, tensors)], notes, call.address(self.result))

    def alone(self, call: Call) -> Replacement:
        tensors = call.tensors(*self.names)
        x = tensors[self.value]
        x = replace(x, name=f"{x.name}_before") if self.value == self.result else x
        return self.after(Chain.starting_at(x, tensors[self.result]), call)


def _added(chain: Chain, call: Call, tensors: list[Tensor]) -> Chain:
    addend = _laid_out_as(chain.result, tensors[0])
    return chain.times(call.number("beta"), "beta").plus(addend, call.number("alpha"), "alpha")


def _folded_norm(chain: Chain, call: Call, tensors: list[Tensor]) -> Chain:
    weights = _laid_out_as(chain.result, tensors[-1])
    chain.then("MUL", chain.stored(weights, "folded_scale"))
    return _blended(chain.then("ADD", chain.stored(weights, "folded_bias")), call)


EPILOGUES = {
    "cudnnAddTensor": Epilogue(("addend", "y"), 1, 1, _added),
    "cudnnTransformTensor": Epilogue(
        ("x", "y"), 0, 1, lambda chain, call, _: _blended(chain, call)
    ),
    "cudnnActivationForward": Epilogue(
        ("x", "y"), 0, 1, lambda chain, call, _: _blended(_activated(chain, call), call)
    ),
    "cudnnActivationBackward": Epilogue(
        ("y", "dy", "x", "dx"),
        1,
        3,
        lambda chain, call, tensors: _blended(_activated(chain, call, tensors[2]), call),
    ),
    "cudnnBatchNormalizationForwardInference": Epilogue(
        ("x", "y", "scale"),
        0,
        1,
        _folded_norm,
        "folded_scale is scale / √(variance + ε), and folded_bias is bias − mean · folded_scale",
    ),
}


# ---- Pooling ----

INDEX_NOTE = "for NHWC, engines want the index that the forward graph can write: see lesson 10"


def _pooling_fields(call: Call, precision: str) -> dict[str, Any]:
    given = call.descriptors["poolingDesc"]
    mode = POOLINGS[given["mode"]]
    window, padding, stride = (
        tuple((each, 1) for each in sizes(given[key]))
        for key in ("windowDimA", "paddingA", "strideA")
    )
    return {
        "mode": f"CUDNN_RESAMPLE_{mode}",
        "paddingMode": "CUDNN_NEG_INF_PAD" if mode == "MAXPOOL" else "CUDNN_ZERO_PAD",
        "compType": precision,
        "nanOpt": "CUDNN_PROPAGATE_NAN",
        "nbSpatialDims": len(window),
        "windowDim": window,
        "stride": stride,
        "prePad": padding,
        "postPad": padding,
    }


def _pooling(call: Call) -> Replacement:
    chain = Chain.starting_at(*call.tensors("x", "y"))
    chain.add("RESAMPLE_FWD", "Y", X=chain.value, **_pooling_fields(call, chain.precision))
    return Replacement([chain], _unblended(call))


def _pooling_gradient(call: Call) -> Replacement:
    y, dy, x, dx = call.tensors("y", "dy", "x", "dx")
    chain = Chain.starting_at(dy, dx)
    fields = _pooling_fields(call, chain.precision)
    chain.add("RESAMPLE_BWD", "dX", dY=chain.value, X=chain.stored(x), Y=chain.stored(y), **fields)
    wants_index = "MAXPOOL" in fields["mode"] and not x.lies_as(packed(x.dims))
    return Replacement([chain], [INDEX_NOTE] * wants_index + _unblended(call))


# ---- Softmax ----

SOFTMAX_NOTE = "one call becomes several graphs, which are slower: it is not deprecated, so keep it"


def _rows(call: Call, *names: str) -> tuple[list[Tensor], Tensor]:
    """The tensors, as matrices if they lie so, and one in fp32 with a number for each row."""
    tensors = call.tensors(*names)
    dims, of_channels = tensors[0].dims, call.values["mode"].endswith("CHANNEL")
    columns = dims[1] if of_channels else math.prod(dims[1:])
    layouts = [channels_last] + [packed] * (not of_channels)
    if any(all(each.lies_as(layout(dims)) for each in tensors) for layout in layouts):
        dims = (math.prod(dims) // columns, columns, 1, 1)
        tensors = [replace(each, dims=dims, strides=channels_last(dims)) for each in tensors]
    rest = dims[2:] if of_channels else (1,) * len(dims[2:])
    per_row = (dims[0], 1, *rest)
    return tensors, Tensor(0, Chain(tensors[0]).precision, per_row, channels_last(per_row))


def _softmax(call: Call) -> Replacement:
    (x, y), per_row = _rows(call, "x", "y")
    maxima, sums = replace(per_row, name="maxima"), replace(per_row, name="sums")
    exponentials = replace(x, type=per_row.type, name="exponentials")
    first = _reduced(Chain.starting_at(x, x), "MAX", maxima)
    second = Chain.starting_at(x, x)
    _reduced(second.then("SUB", second.stored(maxima)).then("EXP").keep(exponentials), "ADD", sums)
    if call.values["algorithm"].endswith("LOG"):
        third = Chain.starting_at(x, y)
        third.then("SUB", third.stored(maxima)).then("SUB", third.aside(sums, "LOG"))
    else:
        third = Chain.starting_at(exponentials, y)
        third.then("DIV", third.stored(sums))
    return Replacement([first, second, _blended(third, call)], [SOFTMAX_NOTE])


def _softmax_gradient(call: Call) -> Replacement:
    (y, dy, dx), per_row = _rows(call, "y", "dy", "dx")
    sums = replace(per_row, name="sums")
    first = Chain.starting_at(dy, dy)
    if call.values["algorithm"].endswith("LOG"):  # dy − exp(y)·Σdy
        second = Chain.starting_at(y, dx)
        second.then("EXP").then("MUL", second.stored(sums)).then("NEG").plus(dy)
    else:  # y·(dy − Σ dy·y)
        first.then("MUL", first.stored(y))
        second = Chain.starting_at(dy, dx)
        second.then("SUB", second.stored(sums)).then("MUL", second.stored(y))
    return Replacement([_reduced(first, "ADD", sums), _blended(second, call)], [SOFTMAX_NOTE])


# ---- Batch norm in training ----


def _fusion_of_norm(call: Call) -> tuple[bool, bool]:
    """Whether it adds a residual, and whether it applies an activation."""
    if "PER_ACTIVATION" in call.values["mode"]:
        raise unknown("CUDNN_BATCHNORM_PER_ACTIVATION in training")
    operations = call.values.get("bnOps", "")
    return "ADD" in operations, "ACTIVATION" in operations


def _present(call: Call, *names: str) -> dict[str, Tensor]:
    """The calls that end in Ex take null for a tensor that they do not use."""
    given = [each for each in names if each == "scale" or call.has(f"{each}Desc")]
    tensors = dict(zip(given, call.tensors(*given), strict=True))
    return tensors | {"scale": _laid_out_as(tensors["x"], tensors["scale"])}


def _norm(call: Call) -> Replacement:
    adds, activates = _fusion_of_norm(call)
    given = _present(call, "x", "z", "y", "scale")
    chain = Chain.starting_at(given["x"], given["y"])
    names = {"Scale": "scale", "Bias": "bias", "Mean": "mean", "InvVariance": "inv_variance"}
    scalars = {"epsilonDesc": chain.scalar(call.number("epsilon"), "epsilon")}
    if call.has("resultRunningMeanData"):
        names |= {"InRunningMean": "running_mean_before", "OutRunningMean": "running_mean"}
        names |= {"InRunningVar": "running_variance_before", "OutRunningVar": "running_variance"}
        momentum = call.number("exponentialAverageFactor")
        scalars["expavgfactorDesc"] = chain.scalar(momentum, "momentum")
    operands = {key: chain.stored(given["scale"], name) for key, name in names.items()}
    modes = {"mode": "CUDNN_BATCH_NORM", "fmode": "CUDNN_NORM_FWD_TRAINING"}
    chain.add("NORM_FORWARD", "Y", X=chain.value, **modes, **operands, **scalars)
    if adds:
        chain.plus(given["z"])
    if activates:
        _activated(chain, call)
    return Replacement([_blended(chain, call)], written=call.values["yData"])


def _norm_gradient(call: Call) -> Replacement:
    adds, activates = _fusion_of_norm(call)
    given = _present(call, "x", "y", "dy", "dz", "dx", "scale")
    chains, dy = [], given["dy"]
    if activates:  # ReLU's output has the signs of its input
        masked = given["dz"] if adds else replace(dy, name="dz")
        chains.append(_activated(Chain.starting_at(dy, masked), call, given["y"]))
        dy = masked
    chain = Chain.starting_at(dy, given["dx"])
    names = {"Scale": "scale", "Mean": "mean", "InvVariance": "inv_variance"}
    names |= {"DScale": "dscale", "DBias": "dbias"}
    operands = {key: chain.stored(given["scale"], name) for key, name in names.items()}
    operands |= {"DY": chain.value, "X": chain.stored(given["x"])}
    chains.append(chain.add("NORM_BACKWARD", "DX", mode="CUDNN_BATCH_NORM", **operands))
    return Replacement(chains, _unblended(call))


REPLACEMENTS: dict[str, Callable[[Call], Replacement]] = {
    "cudnnConvolutionForward": partial(_convolution, "conv", "xwy"),
    "cudnnConvolutionBackwardData": partial(_convolution, "dgrad", "wyx"),
    "cudnnConvolutionBackwardFilter": partial(_convolution, "wgrad", "xyw"),
    "cudnnConvolutionBackwardBias": _bias_gradient,
    "cudnnConvolutionBiasActivationForward": _fused_convolution,
    "cudnnPoolingForward": _pooling,
    "cudnnPoolingBackward": _pooling_gradient,
    "cudnnSoftmaxForward": _softmax,
    "cudnnSoftmaxBackward": _softmax_gradient,
    "cudnnBatchNormalizationForwardTraining": _norm,
    "cudnnBatchNormalizationForwardTrainingEx": _norm,
    "cudnnBatchNormalizationBackward": _norm_gradient,
    "cudnnBatchNormalizationBackwardEx": _norm_gradient,
    **{name: each.alone for name, each in EPILOGUES.items()},
}
