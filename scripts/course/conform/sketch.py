"""A random graph under construction, and the draws that every family of graphs shares."""

import dataclasses
import random
from collections.abc import Sequence
from typing import Any, TypeVar

from course.graphs.form import Dims, Graph, Operation, Tensor
from course.replay.storage import bits_of

T = TypeVar("T")
Order = tuple[int, ...]  # the axes in memory, innermost first

FP16, BF16, FP32, FP64, FP8, INT8, INT32, INT64, BOOL = (
    f"CUDNN_DATA_{name}"
    for name in [
        "HALF",
        "BFLOAT16",
        "FLOAT",
        "DOUBLE",
        "FP8_E4M3",
        "INT8",
        "INT32",
        "INT64",
        "BOOLEAN",
    ]
)


def row_major(rank: int) -> Order:
    return tuple(reversed(range(rank)))


def column_major(rank: int) -> Order:
    return (rank - 2, rank - 1, *row_major(rank - 2))


def channels_last(rank: int) -> Order:
    return (1, *range(rank - 1, 1, -1), 0)


def expanded(tensor: Tensor, whole: Dims) -> Tensor:
    """A broadcast as PyTorch's expand describes it, with strides of 0."""
    pairs = zip(tensor.dims, tensor.strides, strict=True)
    strides = tuple(stride * (size > 1) for size, stride in pairs)
    return dataclasses.replace(tensor, dims=whole, strides=strides)


class Sketch:
    def __init__(self, name: str) -> None:
        self._random = random.Random(name)
        self._operations: list[Operation] = []
        self._uids = iter(range(1, 1000))
        self._kept: dict[int, Tensor] = {}
        # Most graphs are plain in each of these ways, so that a fault shows its own cause.
        self._has_gaps = self.chance(0.15)
        self._is_misaligned = self.chance(0.05)
        self._has_packed_edges = self.chance(0.06)
        self._size_one_stride = self.weighted({"usual": 17, "one": 2, "outermost": 1})

    # Python keeps only random() the same from release to release.
    def chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def pick(self, choices: Sequence[T]) -> T:
        return choices[int(self._random.random() * len(choices))]

    def weighted(self, weights: dict[T, int]) -> T:
        return self.pick([each for each, weight in weights.items() for _ in range(weight)])

    def between(self, least: int, most: int) -> int:
        return self.pick(range(least, most + 1))

    def size(self, most: int) -> int:
        return 1 if self.chance(0.12) else self.between(2, most)

    def channels(self, most: int = 64) -> int:
        """Tensor cores want multiples of 8."""
        return 8 * self.between(1, most // 8) if self.chance(0.8) else self.size(min(most, 20))

    def real_type(self) -> str:
        return self.weighted({FP16: 4, BF16: 3, FP32: 3})

    def broadcast(self, dims: Dims) -> Dims:
        """Every choice of axes is as likely as any other."""
        return tuple(size if self.chance(0.5) else 1 for size in dims)

    def _strides(self, dims: Dims, order: Order, gaps: bool) -> Dims:
        strides, step = [0] * len(dims), 1
        wider = self.pick(order[:-1]) if gaps else None  # a view of a tensor larger in this axis
        for axis in order:
            strides[axis] = step
            step *= dims[axis] + (self.weighted({8: 3, 16: 1, 1: 1}) if axis == wider else 0)
        of_size_one = {"usual": None, "one": 1, "outermost": step}[self._size_one_stride]
        return tuple(
            of_size_one if size == 1 and of_size_one and axis != order[0] else stride
            for axis, (size, stride) in enumerate(zip(dims, strides, strict=True))
        )

    def stored(self, dtype: str, dims: Sequence[int], order: Order, plain: bool = False) -> Tensor:
        dims = tuple(dims)
        strides = self._strides(dims, order, not plain and self._has_gaps and self.chance(0.5))
        alignment = 16
        if not plain and self._is_misaligned and self.chance(0.5):
            alignment = max(self.pick((2, 4, 8)), bits_of(dtype) // 8)
        return Tensor(next(self._uids), dtype, dims, strides, alignment)

    def edge(self, dtype: str, dims: Sequence[int], order: Order, exact: bool = False) -> Tensor:
        """Unless `exact`, it may be packed whatever its peers are, as a reader might leave it."""
        order = row_major(len(dims)) if self._has_packed_edges and not exact else order
        return dataclasses.replace(self.stored(dtype, dims, order, plain=True), virtual=True)

    def scalar(self, value: float, rank: int, dtype: str = FP32) -> Tensor:
        ones, alignment = (1,) * rank, max(4, bits_of(dtype) // 8)
        return Tensor(next(self._uids), dtype, ones, ones, alignment, by_value=True, value=value)

    def keep(self, edge: Tensor, like: Tensor) -> None:
        """Makes an edge an output, with the type and the layout of `like`."""
        self._kept[edge.uid] = dataclasses.replace(like, uid=edge.uid)

    def add(self, kind: str, **fields: Any) -> None:
        given = {key: value for key, value in fields.items() if value is not None}
        self._operations.append(Operation(kind, given))

    def pointwise(self, mode: str, y: Tensor, precision: str = FP32, **fields: Any) -> Tensor:
        fields["dX" if mode.endswith("_BWD") else "Y"] = y
        self.add("POINTWISE", pointwiseMode=f"CUDNN_POINTWISE_{mode}", mathPrec=precision, **fields)
        return y

    def transposed(self, x: Tensor) -> Tensor:
        """A view with the last two axes exchanged."""
        dims, strides = ((*each[:-2], each[-1], each[-2]) for each in (x.dims, x.strides))
        view = Tensor(next(self._uids), x.type, dims, strides, virtual=True)
        self.add("RESHAPE", X=x, Y=view)
        return view

    def reduction(self, mode: str, x: Tensor, y: Tensor) -> Tensor:
        self.add("REDUCTION", reductionOp=f"CUDNN_REDUCE_TENSOR_{mode}", mathPrec=FP32, X=x, Y=y)
        return y

    def graph(self) -> Graph:
        graph = Graph(tuple(self._operations))
        return graph.with_tensors(lambda each: self._kept.get(each.uid, each))
