"""Graphs of pointwise operations and reductions alone."""

from course.conform import chains
from course.conform.sketch import Sketch, channels_last, column_major, row_major


def _input(sketch: Sketch, packed_share: float) -> chains.Chain:
    rank = sketch.weighted({2: 1, 3: 6, 4: 8, 5: 2})
    is_packed = sketch.chance(packed_share if rank == 3 else 0.07)
    order = (row_major if is_packed else channels_last)(rank)
    if sketch.chance(0.03):
        order = column_major(rank)
    dims = [sketch.size({2: 150, 3: 40, 4: 12, 5: 6}[rank]) for _ in range(rank)]
    dims[0] = dims[0] if rank == 2 else sketch.size(6)
    dims[order[0]] = sketch.channels(160 if rank < 4 else 64)
    if rank == 4 and sketch.chance(0.15):  # a matrix, as lesson 09 describes one
        dims = [sketch.size(150), sketch.channels(320), 1, 1]
    dtype = sketch.real_type()
    return chains.Chain(sketch, sketch.stored(dtype, dims, order), dtype, order)


def pointwise(sketch: Sketch) -> None:
    chain = _input(sketch, packed_share=0.7)
    if sketch.chance(0.03):
        chain.value = sketch.transposed(chain.value)
    if sketch.chance(0.06):  # neither operand has the sizes of the result
        x, b = chain.operand(), chain.operand()
        y = sketch.edge(chain.dtype, tuple(map(max, x.dims, b.dims)), chain.order)
        chain.value = sketch.pointwise("ADD", y, X=x, B=b)
    else:
        chain.steps(sketch.weighted({1: 4, 2: 4, 3: 1}))
    chain.store()
    if sketch.chance(0.08):
        chain.steps(1)
        chain.store()


def reduction(sketch: Sketch) -> None:
    chain = _input(sketch, packed_share=0.3)
    if sketch.chance(0.35):
        chain.steps(1)
        if sketch.chance(0.4):
            chain.store()
    chain.reduce()
    if sketch.chance(0.08):
        chain.reduce()
