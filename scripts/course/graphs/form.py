"""A graph as tensors and operations, with the fields that cuDNN's own JSON gives them."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from course.graphs.kinds import KINDS
from course.verdict import ToolLimit

Dims = tuple[int, ...]


@dataclass(frozen=True)
class DataType:
    word: str  # as a typed problem has it
    size: int  # in bytes
    cpp: str


TYPES = {
    "CUDNN_DATA_HALF": DataType("fp16", 2, "__half"),
    "CUDNN_DATA_BFLOAT16": DataType("bf16", 2, "__nv_bfloat16"),
    "CUDNN_DATA_FLOAT": DataType("fp32", 4, "float"),
    "CUDNN_DATA_DOUBLE": DataType("fp64", 8, "double"),
    "CUDNN_DATA_FP8_E4M3": DataType("fp8", 1, "__nv_fp8_e4m3"),
    "CUDNN_DATA_FP8_E5M2": DataType("e5m2", 1, "__nv_fp8_e5m2"),
    "CUDNN_DATA_INT8": DataType("int8", 1, "int8_t"),
    "CUDNN_DATA_UINT8": DataType("uint8", 1, "uint8_t"),
    "CUDNN_DATA_INT32": DataType("int32", 4, "int32_t"),
    "CUDNN_DATA_INT64": DataType("int64", 8, "int64_t"),
    "CUDNN_DATA_BOOLEAN": DataType("bool", 1, "uint8_t"),
}


def unknown(what: object) -> ToolLimit:
    return ToolLimit(f"this tool does not know {str(what)[:200]}; cuDNN may well take it")


def data_type(name: str) -> DataType:
    if name not in TYPES:
        raise unknown(f"the type {name}")
    return TYPES[name]


def type_named(word: str) -> str:
    return next(name for name, each in TYPES.items() if each.word == word)


def listed(numbers: Sequence[int]) -> str:
    return ",".join(map(str, numbers))


def strides_of(dims: Sequence[int], innermost_first: Sequence[int]) -> Dims:
    """With no gaps, and the axes in that order in memory."""
    strides, step = [0] * len(dims), 1
    for axis in innermost_first:
        strides[axis], step = step, step * dims[axis]
    return tuple(strides)


def packed(dims: Sequence[int]) -> Dims:
    return strides_of(dims, range(len(dims) - 1, -1, -1))


def channels_last(dims: Sequence[int]) -> Dims:
    return strides_of(dims, [1, *range(len(dims) - 1, 1, -1), 0])


@dataclass(frozen=True)
class Tensor:
    uid: int
    type: str  # CUDNN_DATA_HALF
    dims: Dims
    strides: Dims
    alignment: int = 16
    virtual: bool = False
    by_value: bool = False
    reordering: str = "CUDNN_TENSOR_REORDERING_NONE"
    vector: tuple[int, int] | None = None  # the count and the axis, if elements are vectors
    offsets: "Tensor | None" = None  # where each sequence starts, if it is ragged
    name: str = field(default="", compare=False)
    value: float | None = field(default=None, compare=False)  # if passed by value, and known

    @property
    def label(self) -> str:
        return self.name or str(self.uid)

    @property
    def span(self) -> int:
        """Elements from the first to the last, gaps included."""
        return 1 + sum((n - 1) * step for n, step in zip(self.dims, self.strides, strict=True))

    def lies_as(self, strides: Sequence[int]) -> bool:
        """The stride of an axis of size 1 says nothing."""
        return all(
            n == 1 or a == b for n, a, b in zip(self.dims, self.strides, strides, strict=True)
        )


@dataclass(frozen=True)
class Operation:
    kind: str  # a key of KINDS
    fields: dict[str, Any]  # tensors, numbers, NVIDIA's enum names, and tuples of numbers

    def __hash__(self) -> int:
        return hash((self.kind, frozenset(self.fields.items())))

    def __getitem__(self, key: str) -> Any:
        return self.fields[key]

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {key: value for key, value in self.fields.items() if isinstance(value, Tensor)}

    @property
    def outputs(self) -> list[Tensor]:
        if self.fields.get("fmode") == "CUDNN_NORM_FWD_INFERENCE":  # it reads the statistics
            return [self["Y"]]
        known = KINDS[self.kind].fields
        return [self[key] for key in known if known[key].written and key in self.fields]

    @property
    def mode(self) -> str:
        """Of a pointwise operation: ADD, RELU_FWD, ..."""
        return str(self.fields.get("pointwiseMode", "")).removeprefix("CUDNN_POINTWISE_")


@dataclass(frozen=True)
class Graph:
    operations: tuple[Operation, ...]

    @property
    def tensors(self) -> list[Tensor]:
        """One for each UID."""
        direct = [each for operation in self.operations for each in operation.tensors.values()]
        every = direct + [each.offsets for each in direct if each.offsets]
        return list({each.uid: each for each in every}.values())

    @property
    def outputs(self) -> list[Tensor]:
        return [each for op in self.operations for each in op.outputs if not each.virtual]

    @property
    def results(self) -> list[Tensor]:
        """The outputs, less what attention's backward pass only passes between its own stages."""
        read = {x.uid for op in self.operations for x in op.tensors.values() if x not in op.outputs}
        has_scratch = len(self.of_kind("MATMUL")) > 1
        return [each for each in self.outputs if not (has_scratch and each.uid in read)]

    @property
    def inputs(self) -> list[Tensor]:
        """Those in device memory."""
        written = {each.uid for each in self.outputs}
        stored = (each for each in self.tensors if not (each.virtual or each.by_value))
        return [each for each in stored if each.uid not in written]

    @property
    def scalars(self) -> list[Tensor]:
        return [each for each in self.tensors if each.by_value]

    @property
    def factors(self) -> list[Tensor]:
        """What its convolutions, matmuls and attention multiply."""
        keys = ("X", "W", "dY", "matA", "matB", "token", "weight", "Q", "K", "V")
        starts = ("CONVOLUTION", "MATMUL", "MOE", "SDPA")
        products = [each for each in self.operations if each.kind.startswith(starts)]
        return [each[key] for each in products for key in keys if key in each.fields]

    def of_kind(self, start: str) -> list[Operation]:
        return [each for each in self.operations if each.kind.startswith(start)]

    def writer_of(self, tensor: Tensor) -> Operation | None:
        writers = (op for op in self.operations if tensor.uid in (y.uid for y in op.outputs))
        return next(writers, None)

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> "Graph":
        operations = [
            Operation(op.kind, op.fields | {key: change(each) for key, each in op.tensors.items()})
            for op in self.operations
        ]
        return Graph(tuple(operations))

    def with_names(self, names: dict[int, str], values: dict[int, float]) -> "Graph":
        """By UID. No call to cuDNN carries either."""
        return self.with_tensors(
            lambda each: dataclasses.replace(
                each, name=names.get(each.uid, each.name), value=values.get(each.uid, each.value)
            )
        )
