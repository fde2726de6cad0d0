"""Matmuls: alone, fused, grouped by expert, and with block-scaled weights."""

from course.conform import chains
from course.conform.sketch import (
    BF16,
    FP8,
    FP16,
    FP32,
    INT8,
    INT32,
    INT64,
    Sketch,
    column_major,
    expanded,
    row_major,
)


def _product(sketch: Sketch, prologue: bool) -> chains.Chain:
    rank = sketch.weighted({3: 14, 2: 1, 4: 2})
    batch = tuple(sketch.size(4) for _ in range(rank - 2))
    most = 160 if sketch.chance(0.88) else 640
    m = sketch.size(most) if sketch.chance(0.6) else sketch.channels(most)
    n, k = sketch.channels(most), sketch.channels(most + 40)
    dtype = sketch.pick((INT8, FP8)) if sketch.chance(0.08) else sketch.real_type()
    sums = INT32 if dtype == INT8 else FP32

    factors = []
    for matrix, by_columns, shared in (((m, k), 0.2, 0.08), ((k, n), 0.5, 0.3)):
        order = (column_major if sketch.chance(by_columns) else row_major)(rank)
        leading = sketch.broadcast(batch) if sketch.chance(shared) else batch
        factors.append(sketch.stored(dtype, (*leading, *matrix), order))
        if leading != batch and sketch.chance(0.2):
            factors[-1] = expanded(factors[-1], (*batch, *matrix))
        if prologue and sketch.chance(0.1):
            factors[-1] = sketch.transposed(sketch.stored(dtype, (*leading, *matrix[::-1]), order))
        elif prologue and sketch.chance(0.6):
            factors[-1] = chains.with_prologue(sketch, factors[-1], order)
    a, b = factors
    order = (column_major if sketch.chance(0.1) else row_major)(rank)
    c = sketch.edge(sums, (*map(max, a.dims[:-2], b.dims[:-2]), m, n), order)
    sketch.add("MATMUL", mathPrec=sums, matA=a, matB=b, matC=c)
    return chains.Chain(sketch, c, FP32 if dtype in (INT8, FP8) else dtype, order)


def plain(sketch: Sketch) -> None:
    _product(sketch, prologue=False).store()


def fused(sketch: Sketch) -> None:
    form = sketch.weighted({"layer": 3, "epilogue": 5, "prologue": 2})
    chain = _product(sketch, prologue=form == "prologue")
    if form == "layer":  # what cuBLASLt takes: a bias and an activation
        *leading, columns = chain.value.dims
        chain.binary("ADD", (*(1 for _ in leading), columns) if sketch.chance(0.6) else None)
        if sketch.chance(0.7):
            chain.activation()
    if form == "epilogue":
        return chain.epilogue()
    return chain.store()


def experts(sketch: Sketch) -> None:
    count, rows, n, k = sketch.size(6), sketch.size(200), sketch.channels(160), sketch.channels(160)
    dtype, order, gathers = sketch.pick((FP16, BF16)), row_major(3), sketch.chance(0.5)
    index = sketch.stored(sketch.pick((INT64, INT64, INT32)), (1, rows, 1), order, plain=True)
    y = sketch.edge(FP32, (1, rows, n), order)
    sketch.add(
        "MOE_GROUPED_MATMUL",
        mode=f"CUDNN_MOE_GROUPED_MATMUL_MODE_{'GATHER' if gathers else 'NONE'}",
        mathPrec=FP32,
        token=sketch.stored(
            dtype, (1, sketch.size(100) if gathers and sketch.chance(0.7) else rows, k), order
        ),
        weight=sketch.stored(
            dtype, (count, k, n), column_major(3) if sketch.chance(0.9) else order
        ),
        firstTokenOffset=sketch.stored(INT32, (count, 1, 1), order, plain=True),
        tokenIndex=index if gathers else None,
        output=y,
    )
    chain = chains.Chain(sketch, y, dtype, order)
    chain.steps(sketch.weighted({0: 3, 1: 1}))
    chain.store()


def block_scaled(sketch: Sketch) -> None:
    """int4 weights. Blackwell's formats have engines on no other card."""
    block, dtype = sketch.pick((32, 64, 128, 128)), sketch.weighted({FP16: 6, BF16: 1})
    batch, m, n = sketch.pick((1, 1, 2)), sketch.size(150), sketch.channels(160)
    k, order = block * sketch.between(1, 4), column_major(3)
    wide = sketch.edge(dtype, (batch, k, n), order, exact=True)
    sketch.add(
        "BLOCK_SCALE_DEQUANTIZE",
        X=sketch.stored("CUDNN_DATA_INT4", wide.dims, order, plain=True),
        scale=sketch.stored(
            dtype, (batch, k // block, n), order if sketch.chance(0.8) else row_major(3)
        ),
        Y=wide,
        mathPrec=dtype,
        block_size=block,
    )
    y = sketch.edge(FP32, (batch, m, n), row_major(3))
    x = sketch.stored(dtype, (batch, m, k), row_major(3))
    sketch.add("MATMUL", mathPrec=FP32, matA=x, matB=wide, matC=y)
    chain = chains.Chain(sketch, y, dtype, row_major(3))
    chain.steps(sketch.weighted({0: 3, 1: 1}))
    chain.store()
