"""Pooling, forward and backward."""

from course.conform import chains
from course.conform.sketch import FP32, INT8, Sketch, channels_last, row_major
from course.graphs.form import Dims

MODES = {"MAXPOOL": 2, "AVGPOOL_INCLUDE_PADDING": 1, "AVGPOOL_EXCLUDE_PADDING": 1}


def _fractions(numbers: list[int]) -> tuple[Dims, ...]:
    return tuple((each, 1) for each in numbers)


def pooling(sketch: Sketch) -> None:
    rank, mode, is_last = sketch.weighted({2: 6, 3: 1}), sketch.weighted(MODES), sketch.chance(0.6)
    order = (channels_last if is_last else row_major)(rank + 2)
    window = [sketch.pick((1, 2, 2, 3, 3, 3, 4, 7) if rank == 2 else (1, 2, 3))] * rank
    stride = [sketch.between(1, 3)] * rank
    if sketch.chance(0.3):
        window[0], stride[0] = sketch.between(1, 3), sketch.between(1, 3)
    before = [sketch.between(0, taps // 2) for taps in window]
    after = [sketch.between(0, taps // 2) for taps in window] if sketch.chance(0.25) else before
    image = [max(sketch.size(20 if rank == 2 else 7), taps) for taps in window]
    result = [(image[i] + before[i] + after[i] - window[i]) // stride[i] + 1 for i in range(rank)]

    dtype = INT8 if sketch.chance(0.03) else sketch.real_type()
    leading = (sketch.size(4), sketch.channels())
    x, y = (sketch.stored(dtype, (*leading, *each), order) for each in (image, result))
    index = sketch.stored(INT8, y.dims, order) if mode == "MAXPOOL" else None
    fields = {
        "mode": f"CUDNN_RESAMPLE_{mode}",
        "paddingMode": "CUDNN_NEG_INF_PAD" if mode == "MAXPOOL" else "CUDNN_ZERO_PAD",
        "compType": FP32,
        "nanOpt": "CUDNN_PROPAGATE_NAN",
        "nbSpatialDims": rank,
        "windowDim": _fractions(window),
        "stride": _fractions(stride),
        "prePad": _fractions(before),
        "postPad": _fractions(after),
    }
    form = sketch.weighted({"forward": 8, "with index": 2, "fused": 2, "backward": 7})
    if form == "fused":
        pooled = sketch.edge(FP32, y.dims, order)
        sketch.add("RESAMPLE_FWD", X=x, Y=pooled, **fields)
        chains.Chain(sketch, pooled, dtype, order).epilogue()
    elif form == "backward":
        dy, dx = (sketch.stored(dtype, each.dims, order) for each in (y, x))
        saved = {"Idx": index} if is_last == sketch.chance(0.9) else {"X": x, "Y": y}
        sketch.add("RESAMPLE_BWD", dY=dy, dX=dx, **saved, **fields)
    else:
        sketch.add("RESAMPLE_FWD", X=x, Y=y, Idx=index if form == "with index" else None, **fields)
