"""Builds a graph that is one operation and then a chain of pointwise ones."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

from course.graphs import cudnn_json, likeness
from course.graphs.form import Dims, Graph, Operation, Tensor

FP32, FP64 = "CUDNN_DATA_FLOAT", "CUDNN_DATA_DOUBLE"
PASSES = {word: (kind, keys) for kind, (word, *keys) in likeness.CONVOLUTIONS.items()}


@dataclass(frozen=True)
class Geometry:
    before: Dims
    after: Dims
    stride: Dims
    dilation: Dims


class Chain:
    """`value` is virtual until the graph is finished, when it is stored as `result`."""

    def __init__(self, result: Tensor) -> None:
        self.result = result
        self.precision = FP64 if result.type == FP64 else FP32
        self._uids = itertools.count(1)
        self._operations: list[Operation] = []
        self._names: set[str] = set()
        self.value = result

    @staticmethod
    def starting_at(x: Tensor, result: Tensor) -> "Chain":
        chain = Chain(result)
        chain.value = chain.stored(x)
        return chain

    def stored(self, like: Tensor, name: str = "") -> Tensor:
        """With a UID, and a name, of its own."""
        uid, name = next(self._uids), name or like.name
        name += str(uid) * (name in self._names)
        self._names.add(name)
        return replace(like, uid=uid, name=name)

    def scalar(self, value: float, name: str) -> Tensor:
        ones = (1,) * len(self.result.dims)
        return self.stored(Tensor(0, self.precision, ones, ones, by_value=True, value=value), name)

    def edge(self) -> Tensor:
        dims, strides = self.result.dims, self.result.strides
        return Tensor(next(self._uids), self.precision, dims, strides, virtual=True)

    def add(self, kind: str, written: str, **fields: Any) -> "Chain":
        """The field `written` gets the new value."""
        self.value = self.edge()
        given = {key: value for key, value in fields.items() if value is not None}
        self._operations.append(Operation(kind, given | {written: self.value}))
        return self

    def then(self, mode: str, operand: Tensor | None = None, **fields: Any) -> "Chain":
        """The operand of a gradient is the forward pass's input."""
        fields |= {"pointwiseMode": f"CUDNN_POINTWISE_{mode}", "mathPrec": self.precision}
        if mode.endswith("_BWD"):
            return self.add("POINTWISE", "dX", X=operand, dY=self.value, **fields)
        return self.add("POINTWISE", "Y", X=self.value, B=operand, **fields)

    def times(self, factor: float, name: str) -> "Chain":
        return self if factor == 1 else self.then("MUL", self.scalar(factor, name))

    def aside(self, operand: Tensor, mode: str, second: Tensor | None = None) -> Tensor:
        """An operation on an operand, which leaves the chain's value as it is."""
        value, result = self.value, self.result
        self.value = self.result = self.stored(operand)
        changed = self.then(mode, second).value
        self.value, self.result = value, result
        return changed

    def plus(self, addend: Tensor, factor: float = 1, factor_name: str = "") -> "Chain":
        if factor == 0:
            return self
        if factor == 1:
            return self.then("ADD", self.stored(addend))
        return self.then("ADD", self.aside(addend, "MUL", self.scalar(factor, factor_name)))

    def keep(self, like: Tensor) -> "Chain":
        """Stores the value so far, which the next operation still reads."""
        kept, edge = self.stored(like), self.value
        graph = Graph(tuple(self._operations)).with_tensors(lambda x: kept if x == edge else x)
        self._operations, self.value = list(graph.operations), kept
        return self

    def graph(self) -> Graph:
        if not self._operations:
            self.then("IDENTITY")
        result = replace(self.result, uid=self.value.uid)
        graph = Graph(tuple(self._operations))
        graph = graph.with_tensors(lambda each: result if each == self.value else each)
        return cudnn_json.checked(list(graph.operations))


def convolution(
    word: str, x: Tensor, w: Tensor, y: Tensor, geometry: Geometry, **settings: Any
) -> Chain:
    """`word` is conv, dgrad or wgrad. The tensors are those of the forward pass."""
    kind, keys = PASSES[word]
    tensors = {key: replace(x, name=key.lower()) for key, x in zip(keys, (x, w, y), strict=True)}
    written = {"conv": "Y", "dgrad": "dX", "wgrad": "dW"}[word]
    chain = Chain(tensors.pop(written))
    fields = {
        "mode": "CUDNN_CROSS_CORRELATION",
        "mathPrec": chain.precision,
        "nbDims": len(geometry.stride),
        "pad_lower": geometry.before,
        "pad_upper": geometry.after,
        "stride": geometry.stride,
        "dilation": geometry.dilation,
        "alpha": 1.0,
        "beta": 0.0,
    }
    operands = {key: chain.stored(each) for key, each in tensors.items()}
    return chain.add(kind, written, **fields | settings | operands)
