"""Batch, instance, layer and RMS norm, forward and backward."""

from dataclasses import dataclass

from course.conform import chains
from course.conform.sketch import FP32, Sketch, channels_last, row_major
from course.graphs.form import Tensor


@dataclass
class _Layer:
    sketch: Sketch
    mode: str

    def __post_init__(self) -> None:
        sketch = self.sketch
        self.dtype = sketch.real_type()
        if self.mode in ("LAYER", "RMS"):
            self._of_rows()
        else:
            self._of_channels()

    def _of_rows(self) -> None:
        sketch = self.sketch
        columns = max(sketch.channels(400), 4)
        leading, trailing = sketch.weighted({(1, 2): 5, (2, 0): 3, (3, 0): 1, (1, 0): 1, (2, 1): 1})
        rows = [sketch.size({1: 100, 2: 12, 3: 5}[leading]) for _ in range(leading)]
        last = [sketch.size(4) for _ in range(trailing)] if sketch.chance(0.15) else [1] * trailing
        self.dims = (*rows, columns, *last)
        self.weights = (*(1,) * leading, columns, *last)
        self.statistics = (*rows, 1, *(1,) * trailing)
        is_last = (leading, trailing) == (1, 2) and sketch.chance(0.6)
        self.order = (channels_last if is_last else row_major)(len(self.dims))
        self.weight_type = sketch.weighted({self.dtype: 3, sketch.real_type(): 1} | {FP32: 1})

    def _of_channels(self) -> None:
        sketch = self.sketch
        rank = sketch.weighted({2: 8, 3: 1, 1: 1})
        image = [sketch.size(14 if rank < 3 else 5) for _ in range(rank)]
        image[-1] = max(image[-1], 4)  # fewer values have a variance that rounding decides
        batch, channels = sketch.size(6), sketch.channels()
        self.dims = (batch, channels, *image)
        self.weights = (1, channels, *(1,) * rank)
        self.statistics = (batch if self.mode == "INSTANCE" else 1, *self.weights[1:])
        self.order = (channels_last if sketch.chance(0.7) else row_major)(rank + 2)
        self.weight_type = FP32 if sketch.chance(0.85) else self.dtype

    def data(self) -> Tensor:
        return self.sketch.stored(self.dtype, self.dims, self.order)

    def weight(self, wanted: bool = True) -> Tensor | None:
        return self.sketch.stored(self.weight_type, self.weights, self.order) if wanted else None

    def statistic(self, wanted: bool = True) -> Tensor | None:
        return self.sketch.stored(FP32, self.statistics, self.order) if wanted else None


def _forward(sketch: Sketch, layer: _Layer) -> None:
    centred, rank = layer.mode != "RMS", len(layer.dims)
    trains = layer.mode == "BATCH" or sketch.chance(0.65)
    x = chains.Chain(sketch, layer.data(), layer.dtype, layer.order)
    if sketch.chance(0.08):  # a residual
        x.binary("ADD", layer.dims if sketch.chance(0.7) else None)
    y = chains.Chain(sketch, sketch.edge(FP32, layer.dims, layer.order), layer.dtype, layer.order)
    running = {}
    if layer.mode == "BATCH" and sketch.chance(0.5):
        names = ("InRunningMean", "InRunningVar", "OutRunningMean", "OutRunningVar")
        running = {name: layer.statistic() for name in names}
        running["expavgfactorDesc"] = sketch.scalar(0.25, rank)
    sketch.add(
        "NORM_FORWARD",
        mode=f"CUDNN_{layer.mode}_NORM",
        fmode=f"CUDNN_NORM_FWD_{'TRAINING' if trains else 'INFERENCE'}",
        X=x.value,
        Scale=layer.weight(),
        Bias=layer.weight(sketch.chance(0.95 if centred else 0.3)),
        epsilonDesc=sketch.scalar(2.0**-10, rank),
        Y=y.value,
        Mean=layer.statistic(trains and centred),
        InvVariance=layer.statistic(trains),
        **running,
    )
    y.steps(sketch.weighted({0: 7, 1: 2, 2: 1}))
    y.store()


def _backward(sketch: Sketch, layer: _Layer) -> None:
    centred = layer.mode != "RMS"
    sketch.add(
        "NORM_BACKWARD",
        mode=f"CUDNN_{layer.mode}_NORM",
        X=layer.data(),
        DY=layer.data(),
        Scale=layer.weight(),
        Mean=layer.statistic(centred),
        InvVariance=layer.statistic(),
        DX=layer.data(),
        DScale=layer.weight(),
        DBias=layer.weight(centred or sketch.chance(0.3)),
    )


def norm(sketch: Sketch) -> None:
    layer = _Layer(sketch, sketch.weighted({"LAYER": 4, "RMS": 3, "BATCH": 4, "INSTANCE": 2}))
    (_forward if sketch.chance(0.6) else _backward)(sketch, layer)
