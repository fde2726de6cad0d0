"""The parts of a batch norm in training, with the convolutions that take them on."""

from dataclasses import dataclass

from course.conform.sketch import BF16, FP16, FP32, INT64, Sketch, channels_last
from course.graphs.form import Dims, Tensor

NHWC = channels_last(4)


@dataclass
class _Layer:
    sketch: Sketch

    def __post_init__(self) -> None:
        sketch = self.sketch
        self.dtype = sketch.weighted({FP16: 9, BF16: 1})
        window, stride = sketch.weighted({1: 4, 3: 5, 5: 1}), sketch.weighted({1: 3, 2: 1})
        padding = window // 2 if sketch.chance(0.8) else 0
        image = [max(sketch.size(20), window + 1) for _ in "hw"]
        result = [(size + 2 * padding - window) // stride + 1 for size in image]
        batch, channels, filters = sketch.size(5), sketch.channels(), sketch.channels()
        self.x: Dims = (batch, channels, *image)
        self.w: Dims = (filters, channels, window, window)
        self.y: Dims = (batch, filters, *result)
        self._geometry = {
            "pad_lower": (padding, padding),
            "pad_upper": (padding, padding),
            "stride": (stride, stride),
            "dilation": (1, 1),
        }

    def data(self, dims: Dims) -> Tensor:
        return self.sketch.stored(self.dtype, dims, NHWC)

    def vector(self, of: Dims, dtype: str = FP32) -> Tensor:
        return self.sketch.stored(dtype, (1, of[1], 1, 1), NHWC)

    def combined(self, mode: str, x: Tensor, dtype: str, b: Tensor | None = None) -> Tensor:
        return self.sketch.pointwise(mode, self.sketch.edge(dtype, self.x, NHWC), X=x, B=b)

    def convolve(self, kind: str, **tensors: Tensor) -> None:
        fixed = {"mode": "CUDNN_CROSS_CORRELATION", "nbDims": 2, "alpha": 1.0, "beta": 0.0}
        self.sketch.add(f"CONVOLUTION_{kind}", mathPrec=FP32, **fixed, **self._geometry, **tensors)

    def activated(self) -> Tensor:
        edges = self.sketch.pick((self.dtype, FP32))
        value = self.combined("MUL", self.data(self.x), edges, self.vector(self.x, self.dtype))
        value = self.combined("ADD", value, edges, self.vector(self.x, self.dtype))
        return self.combined("RELU_FWD", value, edges)


def _forward(sketch: Sketch, layer: _Layer) -> None:
    has_prologue = sketch.chance(0.7)
    x, y = layer.activated() if has_prologue else layer.data(layer.x), layer.data(layer.y)
    layer.convolve("FORWARD", X=x, W=layer.data(layer.w), Y=y)
    if not has_prologue or sketch.chance(0.7):
        sums = {"Sum": layer.vector(layer.y), "SqSum": layer.vector(layer.y)}
        sketch.add("GEN_STATS", mode="CUDNN_GENSTATS_SUM_SQSUM", mathPrec=FP32, X=y, **sums)


def _statistics(sketch: Sketch, layer: _Layer) -> None:
    names = ["ySum", "ySqSum", "bnScale", "bnBias", "bnSavedMean", "bnSavedInvStd"]
    names += [
        "bnPrevRunningMean",
        "bnPrevRunningVar",
        "bnUpdatedRunningMean",
        "bnUpdatedRunningVar",
    ]
    folded = sketch.weighted({layer.dtype: 3, FP32: 1})
    sketch.add(
        "BN_FINALIZE_STATISTICS",
        mode="CUDNN_BN_FINALIZE_STATISTICS_TRAINING",
        mathPrec=FP32,
        bnEqScale=layer.vector(layer.x, folded),
        bnEqBias=layer.vector(layer.x, folded),
        accumCntValTensor=sketch.scalar(sketch.between(2, 100), 4, INT64),
        epsilonValTensor=sketch.scalar(2.0**-10, 4),
        expAverageFactorValTensor=sketch.scalar(0.25, 4),
        **{name: layer.vector(layer.x) for name in names},
    )


def _weight_gradient(_: Sketch, layer: _Layer) -> None:
    x = layer.activated()
    layer.convolve("BACKWARD_FILTER", X=x, dY=layer.data(layer.y), dW=layer.data(layer.w))


def _data_gradient(sketch: Sketch, layer: _Layer) -> None:
    ungated, x = sketch.edge(FP32, layer.x, NHWC), layer.data(layer.x)
    layer.convolve("BACKWARD_DATA", dY=layer.data(layer.y), W=layer.data(layer.w), dX=ungated)
    mean, inv_std, scale, bias = (layer.vector(layer.x) for _ in range(4))
    normed = x
    for mode, operand in (("SUB", mean), ("MUL", inv_std), ("MUL", scale), ("ADD", bias)):
        normed = layer.combined(mode, normed, FP32, operand)
    gated = sketch.pointwise("RELU_BWD", layer.data(layer.x), X=normed, dY=ungated)
    names = ("dGammaDesc", "dBetaDesc", "eqDyScaleDesc", "eqXScaleDesc", "eqBiasDesc")
    sketch.add(
        "BN_BWD_WEIGHTS",
        mathPrec=FP32,
        xDesc=x,
        dyDesc=gated,
        BNmeanDesc=mean,
        BNinvstdDesc=inv_std,
        BNscaleDesc=scale,
        **{name: layer.vector(layer.x) for name in names},
    )


def fused_norm(sketch: Sketch) -> None:
    part = sketch.weighted({_forward: 4, _statistics: 1, _weight_gradient: 2, _data_gradient: 3})
    part(sketch, _Layer(sketch))
