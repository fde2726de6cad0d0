"""Convolutions and their gradients, alone or with a prologue and an epilogue."""

from dataclasses import dataclass

from course.conform import chains
from course.conform.sketch import (
    FP8,
    FP32,
    FP64,
    INT8,
    INT32,
    Order,
    Sketch,
    channels_last,
    row_major,
)
from course.graphs.form import Dims, Tensor

# Each operation's two factors and its result, with the sizes of x, w or y that each has.
ROLES = {
    "CONVOLUTION_FORWARD": {"X": "x", "W": "w", "Y": "y"},
    "CONVOLUTION_BACKWARD_DATA": {"dY": "y", "W": "w", "dX": "x"},
    "CONVOLUTION_BACKWARD_FILTER": {"X": "x", "dY": "y", "dW": "w"},
}


@dataclass
class _Layer:
    sketch: Sketch
    kind: str
    fused: bool

    def __post_init__(self) -> None:
        sketch = self.sketch
        self.rank = sketch.weighted({2: 12, 3: 1, 1: 1} if self.fused else {2: 5, 3: 2, 1: 1})
        is_last = sketch.chance(0.9 if self.fused else 0.55)
        self.order: Order = (channels_last if is_last else row_major)(self.rank + 2)
        self.dtype = sketch.pick((INT8, FP8, FP64)) if sketch.chance(0.07) else sketch.real_type()
        self.sums = {INT8: INT32, FP64: FP64}.get(self.dtype, FP32)
        self.geometry = self._geometry()
        self.sizes = self._sizes()

    def _geometry(self) -> dict[str, Dims]:
        sketch = self.sketch

        def per_axis(weights: dict[int, int]) -> Dims:
            if sketch.chance(0.7):
                return (sketch.weighted(weights),) * self.rank
            return tuple(sketch.weighted(weights) for _ in range(self.rank))

        self.filter = per_axis({1: 4, 3: 7, 2: 1, 4: 1, 5: 1} | ({7: 1} if self.rank < 3 else {}))
        before = tuple(size // 2 for size in self.filter)
        if sketch.chance(0.5):
            before = per_axis({0: 4, 1: 3, 2: 1})
        return {
            "pad_lower": before,
            "pad_upper": per_axis({0: 3, 1: 3, 2: 1}) if sketch.chance(0.25) else before,
            "stride": per_axis({1: 7, 2: 3, 3: 1}),
            "dilation": per_axis({1: 9, 2: 1}),
        }

    def _sizes(self) -> dict[str, Dims]:
        sketch, geometry = self.sketch, self.geometry
        most = 64 if sketch.chance(0.9) or self.rank == 3 else 288
        groups, c, k = 1, sketch.channels(most), sketch.channels(most)
        if sketch.chance(0.1 if self.fused else 0.3):
            groups = sketch.pick((2, 3, 4, 8, 16, 32))
            c = sketch.pick((1, 1, 2, 3, 4, 8))
            k = c if sketch.chance(0.6) else sketch.pick((1, 2, 3, 8))
        image, result = [], []
        for axis, taps in enumerate(self.filter):
            reach = (taps - 1) * geometry["dilation"][axis] + 1
            padding = geometry["pad_lower"][axis] + geometry["pad_upper"][axis]
            image.append(max(sketch.size({1: 70, 2: 20, 3: 7}[self.rank]), reach - padding))
            result.append((image[-1] + padding - reach) // geometry["stride"][axis] + 1)
        batch = sketch.size(5)
        return {
            "x": (batch, groups * c, *image),
            "w": (groups * k, c, *self.filter),
            "y": (batch, groups * k, *result),
        }

    def factors(self) -> list[Tensor]:
        sizes = [self.sizes[name] for name in list(ROLES[self.kind].values())[:2]]
        other = row_major(self.rank + 2) if self.sketch.chance(0.04) else self.order
        orders = (self.order, other)
        return [self.sketch.stored(self.dtype, *each) for each in zip(sizes, orders, strict=True)]

    def product(self, factors: list[Tensor]) -> chains.Chain:
        sketch, roles = self.sketch, ROLES[self.kind]
        narrow = self.sums == FP32 and self.dtype != FP8 and sketch.chance(0.15)
        sizes = self.sizes[list(roles.values())[2]]
        result = sketch.edge(self.dtype if narrow else self.sums, sizes, self.order)
        mode = "CUDNN_CONVOLUTION" if sketch.chance(0.08) else "CUDNN_CROSS_CORRELATION"
        tensors = dict(zip(roles, [*factors, result], strict=True))
        fixed = {"nbDims": self.rank, "alpha": 1.0, "beta": 0.0}
        sketch.add(self.kind, mathPrec=self.sums, mode=mode, **fixed, **self.geometry, **tensors)
        stored = FP32 if self.dtype in (INT8, FP8) else self.dtype
        return chains.Chain(sketch, result, stored, self.order)


def _alone(sketch: Sketch, kind: str) -> None:
    layer = _Layer(sketch, kind, fused=False)
    layer.product(layer.factors()).store(layer.dtype if sketch.chance(0.9) else FP32)


def forward(sketch: Sketch) -> None:
    _alone(sketch, "CONVOLUTION_FORWARD")


def data_gradient(sketch: Sketch) -> None:
    _alone(sketch, "CONVOLUTION_BACKWARD_DATA")


def weight_gradient(sketch: Sketch) -> None:
    _alone(sketch, "CONVOLUTION_BACKWARD_FILTER")


def fused(sketch: Sketch) -> None:
    layer = _Layer(sketch, sketch.weighted(dict(zip(ROLES, (7, 2, 1), strict=True))), fused=True)
    factors, form = layer.factors(), sketch.weighted({"layer": 3, "epilogue": 5, "prologue": 2})
    if form == "prologue":
        which = sketch.weighted({0: 4, 1: 1})
        factors[which] = chains.with_prologue(sketch, factors[which], layer.order)
    chain = layer.product(factors)
    if form == "layer":  # what precompiled engines take: a shortcut, a bias and an activation
        if sketch.chance(0.3):
            chain.binary("ADD", chain.value.dims if sketch.chance(0.6) else None)
        per_channel = (1, chain.value.dims[1], *(1,) * layer.rank)
        chain.binary("ADD", per_channel if sketch.chance(0.5) else None)
        if sketch.chance(0.8):
            chain.activation()
    if form == "epilogue" or (form == "prologue" and sketch.chance(0.3)):
        return chain.epilogue()
    return chain.store()
