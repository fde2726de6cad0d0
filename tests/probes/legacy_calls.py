"""Seeded calls of the legacy API: legacy_calls.py LIBRARY OUTPUT.

OUTPUT gets, for each case, the memory of its tensors by name, and what its results should be. With
a GPU, those are the calls' own. With none, the calls fail for want of a handle, but are logged.
"""

import ctypes
import itertools
import sys
from ctypes import byref, c_double, c_float, c_size_t, c_void_p
from functools import partial

import torch
from torch.nn import functional

CUDNN = ctypes.CDLL(sys.argv[1])
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HANDLE = c_void_p()
if DEVICE == "cuda":
    assert CUDNN.cudnnCreate(byref(HANDLE)) == 0
NCHW, NHWC = torch.contiguous_format, torch.channels_last
TYPES = {torch.float: 0, torch.half: 2}
ACTIVATIONS = [torch.sigmoid, torch.relu, torch.tanh, lambda x: x.clamp(0, 0.5)]
ACTIVATIONS.append(partial(functional.elu, alpha=0.5))
WORKSPACE = torch.empty(1 << 24, dtype=torch.uint8, device=DEVICE)
SPACE = c_void_p(WORKSPACE.data_ptr()), c_size_t(1 << 23)
RESERVE = c_void_p(WORKSPACE.data_ptr() + (1 << 23)), c_size_t(1 << 23)
RELU, SPATIAL, PERSISTENT, EPSILON = 1, 1, 2, 1e-3


def descriptor(kind, setter, *settings):
    made = c_void_p()
    assert getattr(CUDNN, f"cudnnCreate{kind}Descriptor")(byref(made)) == 0
    assert getattr(CUDNN, f"cudnnSet{setter}Descriptor")(made, *settings) == 0
    return made


def activation(mode):
    return descriptor("Activation", "Activation", mode, 0, c_double(0.5))


def factor(value):
    return byref(c_float(value))


def in_memory(tensor):
    return tensor.as_strided([tensor.numel()], [1]).cpu().double()


class Case:
    def __init__(self, dtype, layout):
        self.dtype, self.layout = dtype, layout
        self.tensors, self.memory, self.results = {}, {}, {}

    def new(self, name, dims, values=None, dtype=None):
        values = torch.randn(dims) if values is None else values.detach()
        made = torch.empty(dims, dtype=dtype or self.dtype, memory_format=self.layout).copy_(values)
        self.tensors[name] = made.to(DEVICE)
        self.memory[name] = self.memory[f"{name}_before"] = in_memory(made)
        return made.double().requires_grad_()

    def address(self, name):
        return c_void_p(self.tensors[name].data_ptr())

    def address_or_null(self, name):
        """Some calls crash on a null handle, unless another argument is refused first."""
        return self.address(name) if DEVICE == "cuda" else None

    def described(self, name):
        tensor = self.tensors[name]
        kind, setter = ("Filter", "Filter4d") if name in ("w", "dw") else ("Tensor", "Tensor4d")
        settings = [int(self.layout == NHWC), TYPES[tensor.dtype]][:: -1 if kind == "Filter" else 1]
        return descriptor(kind, setter, *settings, *tensor.shape), self.address(name)

    def call(self, function, *arguments):
        """A name stands for a tensor's descriptor and address, and a float for alpha or beta."""
        expand = {str: self.described, float: lambda each: [factor(each)], tuple: list}
        words = (expand.get(type(each), lambda same: [same])(each) for each in arguments)
        status = getattr(CUDNN, function)(HANDLE, *itertools.chain(*words))
        assert status == 0 or DEVICE == "cpu", (function, status)

    def expect(self, **meanings):
        for name, meaning in meanings.items():
            expected = torch.empty_like(self.tensors[name], device="cpu").copy_(meaning.detach())
            if DEVICE == "cuda":
                torch.testing.assert_close(self.tensors[name].cpu(), expected, atol=0.02, rtol=0.01)
            self.results[name] = in_memory(self.tensors[name] if DEVICE == "cuda" else expected)


def convolved(case, groups=1):
    x, w = case.new("x", (2, 16, 9, 8)), case.new("w", (24, 16 // groups, 3, 3))
    math = descriptor("Convolution", "Convolution2d", 1, 0, 2, 1, 1, 1, 1, 0)
    assert CUDNN.cudnnSetConvolutionGroupCount(math, groups) == 0
    assert CUDNN.cudnnSetConvolutionMathType(math, 3 * (case.dtype == torch.float)) == 0  # no TF32
    return x, w, functional.conv2d(x, w, None, (2, 1), (1, 0), 1, groups), math


def convolution(case):
    _, _, sums, math = convolved(case, groups=2)
    y = case.new("y", sums.shape)
    case.call("cudnnConvolutionForward", 0.5, "x", "w", math, 1, SPACE, 2.0, "y")
    case.expect(y=0.5 * sums + 2 * y)


def convolution_gradients(case):
    x, w, y, math = convolved(case)
    dy = case.new("dy", y.shape)
    for name, like in (("dx", x.shape), ("dw", w.shape), ("db", (1, 24, 1, 1))):
        case.new(name, like)
    case.call("cudnnConvolutionBackwardData", 1.0, "w", "dy", math, 1, SPACE, 0.0, "dx")
    case.call("cudnnConvolutionBackwardFilter", 1.0, "x", "dy", math, 1, SPACE, 0.0, "dw")
    case.call("cudnnConvolutionBackwardBias", 1.0, "dy", 0.0, "db")
    dx, dw = torch.autograd.grad(y, (x, w), dy)
    case.expect(dx=dx, dw=dw, db=dy.sum((0, 2, 3), keepdim=True))


def fused_convolution(case):
    _, _, sums, math = convolved(case)
    z, bias, _ = (
        case.new("z", sums.shape),
        case.new("bias", (1, 24, 1, 1)),
        case.new("y", sums.shape),
    )
    epilogue = 0.25, "z", "bias", activation(RELU), "y"
    case.call("cudnnConvolutionBiasActivationForward", 0.5, "x", "w", math, 1, SPACE, *epilogue)
    case.expect(y=(0.5 * sums + 0.25 * z + bias).relu())


def neighbours(case):
    _, _, sums, math = convolved(case)
    addend, _ = case.new("addend", (1, 24, 1, 1)), case.new("y", sums.shape)
    case.call("cudnnConvolutionForward", 1.0, "x", "w", math, 1, SPACE, 0.0, "y")
    case.call("cudnnAddTensor", 1.0, "addend", 1.0, "y")
    case.call("cudnnActivationForward", activation(RELU), 1.0, "y", 0.0, "y")
    case.expect(y=(sums + addend).relu())


def forward_and_backward(kind, settings, function, case):
    x = case.new("x", (4, 16, 8, 8))
    y = function(x)
    _, dy, _ = case.new("y", y.shape), case.new("dy", y.shape), case.new("dx", x.shape)
    case.call(f"cudnn{kind}Forward", settings(), 1.0, "x", 0.0, "y")
    saved = ["y", "dy"] + ["x"] * (kind != "Softmax")
    case.call(f"cudnn{kind}Backward", settings(), 1.0, *saved, 0.0, "dx")
    case.expect(y=y, dx=torch.autograd.grad(y, x, dy)[0])


def pooling(mode):
    return descriptor("Pooling", "Pooling2d", mode, 0, 3, 3, 1, 1, 2, 2)


def norm_operands(case):
    x, channels = case.new("x", (4, 16, 8, 8)), (1, 16, 1, 1)
    names = ("scale", "bias", "mean", "running_mean", "dscale", "dbias", "inv_variance")
    scale, bias, *_ = [case.new(name, channels, dtype=torch.float) for name in names]
    case.new("running_variance", channels, torch.rand(channels) + 0.5, torch.float)
    case.new("y", x.shape)
    running = [case.memory[f"running_{each}"].clone() for each in ("mean", "variance")]
    return x, scale, bias, running


def norm_in_inference(case):
    x, scale, bias, (mean, variance) = norm_operands(case)
    statistics = [
        case.address_or_null(each) for each in ("bias", "running_mean", "running_variance")
    ]
    function = "cudnnBatchNormalizationForwardInference"
    case.call(function, SPATIAL, 1.0, 0.0, "x", "y", "scale", *statistics, c_double(EPSILON))
    folded = scale.detach().flatten() / (variance + EPSILON).sqrt()
    case.memory |= {"folded_scale": folded, "folded_bias": bias.detach().flatten() - mean * folded}
    case.expect(
        y=functional.batch_norm(x, mean, variance, scale.flatten(), bias.flatten(), eps=EPSILON)
    )


def norm_in_training(is_fused, case):
    x, scale, bias, running = norm_operands(case)
    z, dy, _, _ = (case.new(name, x.shape) for name in ("z", "dy", "dz", "dx"))
    y = functional.batch_norm(x, *running, scale.flatten(), bias.flatten(), True, 0.25, EPSILON)
    at, name = case.address, "cudnnBatchNormalization"
    saved = c_double(EPSILON), at("mean"), at("inv_variance")
    weights = "scale", at("bias"), c_double(0.25), at("running_mean"), at("running_variance"), saved
    gradients = case.address_or_null("dscale"), at("dbias"), saved
    if is_fused:
        y, modes, rest = (y + z).relu(), (PERSISTENT, 2), (activation(RELU), *SPACE, *RESERVE)
        case.call(f"{name}ForwardTrainingEx", modes, 1.0, 0.0, "x", "z", "y", *weights, rest)
        tensors = "x", "y", "dy", "dz", "dx", "scale", at("bias")
        case.call(f"{name}BackwardEx", modes, 1.0, 0.0, 1.0, 0.0, *tensors, *gradients, rest)
    else:
        case.call(f"{name}ForwardTraining", SPATIAL, 1.0, 0.0, "x", "y", *weights)
        tensors = "x", "dy", "dx", "scale"
        case.call(f"{name}Backward", SPATIAL, 1.0, 0.0, 1.0, 0.0, *tensors, *gradients)
    dx, dscale, dbias = torch.autograd.grad(y, (x, scale, bias), dy)
    case.expect(
        y=y, dx=dx, dscale=dscale, dbias=dbias, running_variance=running[1].view(bias.shape)
    )


def transformation(case):
    x, y = case.new("x", (2, 16, 8, 8)), case.new("y", (2, 16, 8, 8))
    case.call("cudnnTransformTensor", 0.5, "x", 2.0, "y")
    case.expect(y=0.5 * x + 2 * y)


def over_all_but_the_batch(x):
    return x.flatten(1).log_softmax(1).view(x.shape)


POOLS = [functional.max_pool2d, functional.avg_pool2d]
POOLS.append(partial(functional.avg_pool2d, count_include_pad=False))
PAIRS = [("Activation", partial(activation, mode), each) for mode, each in enumerate(ACTIVATIONS)]
for mode, pool in enumerate(POOLS):
    PAIRS.append(
        ("Pooling", partial(pooling, mode), partial(pool, kernel_size=3, stride=2, padding=1))
    )
PAIRS.append(("Softmax", lambda: (1, 1), partial(torch.softmax, dim=1)))
PAIRS.append(("Softmax", lambda: (2, 0), over_all_but_the_batch))
CALLS = [convolution, convolution_gradients, fused_convolution, neighbours, transformation]
CALLS += [norm_in_inference, partial(norm_in_training, False)]
CALLS += [partial(forward_and_backward, *each) for each in PAIRS]
CASES = [(each, torch.float, layout) for layout in (NCHW, NHWC) for each in CALLS]
CASES.append((partial(norm_in_training, True), torch.half, NHWC))

torch.manual_seed(0)
made = []
for make_calls, dtype, layout in CASES:
    made.append(Case(dtype, layout))
    make_calls(made[-1])
    CUDNN.cudnnGetProperty(0, byref(ctypes.c_int()))  # marks the end of a case in the log
torch.save([(each.memory, each.results) for each in made], sys.argv[2])
