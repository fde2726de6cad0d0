"""Where a tensor's elements lie, when its strides alone do not say."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from course.replay.graph import IN_ORDER, ReplayError, TensorSpec

TILE_ROWS, TILE_COLUMNS = 128, 4


def ragged(spec: TensorSpec, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Which elements exist, and the place of each of those. A sequence ends at the next offset."""
    starts = offsets.flatten().long()
    if len(starts) != spec.dims[0] + 1 or starts[0] < 0 or (starts.diff() < 0).any():
        raise ReplayError(f"the offsets of {spec.name} must be one more than its batch, and rise")
    within = torch.arange(spec.span).as_strided(spec.dims[1:], spec.strides[1:])
    starts = starts.view(-1, *[1] * within.dim())
    places = starts[:-1] + within
    real = places < starts[1:]
    if not real.any():
        raise ReplayError(f"the offsets of {spec.name} leave it no element")
    return real, places[real]


def in_tiles(memory: Tensor, spec: TensorSpec) -> Tensor:
    """F8_128x4: tiles of 128 rows by 4 columns, in which the rows are dealt out in 32 hands."""
    if spec.reordering != "CUDNN_TENSOR_REORDERING_F8_128x4" or len(spec.dims) != 3:
        raise ReplayError(f"the replay does not know {spec.reordering} at rank {len(spec.dims)}")
    by_columns = spec.strides[1] < spec.strides[2]
    rows, columns = spec.dims[:0:-1] if by_columns else spec.dims[1:]
    if rows % TILE_ROWS or columns % TILE_COLUMNS or spec.span != math.prod(spec.dims):
        raise ReplayError(f"tensor {spec.name} is not made of whole tiles of 128 by 4")
    tiles = memory.view(-1, rows // TILE_ROWS, columns // TILE_COLUMNS, 32, 4, TILE_COLUMNS)
    matrices = tiles.permute(0, 1, 4, 3, 2, 5).reshape(-1, rows, columns)
    return matrices.mT if by_columns else matrices


def read(spec: TensorSpec, fetch: Callable[[TensorSpec, int], Tensor]) -> Tensor:
    """In float64 and logical order. `fetch` gives that many elements from a tensor's address on."""
    if spec.offsets:  # what lies past a sequence's end reads as 0
        real, places = ragged(spec, read(spec.offsets, fetch))
        stored = fetch(spec, int(places.max()) + 1).double()
        return stored.new_zeros(spec.dims).masked_scatter_(real, stored[places])
    stored = fetch(spec, spec.span)
    if spec.reordering != IN_ORDER:
        return in_tiles(stored.double(), spec)
    return stored.as_strided(spec.dims, spec.strides).contiguous().double()
