"""One operation of a model, as either reader gives it. Views and copies are no operations."""

import collections
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from course.graphs.form import Dims

MOST_NODES = 500_000
OUTPUT = "the model's output"  # an operation that only reads
SOFTMAX, MEAN, MASK, FOLDED_NORM = "softmax", "mean", "where", "folded norm"  # also functions


@dataclass(frozen=True, slots=True)
class Operand:
    value: int = 0  # the same number wherever that result is read
    dims: Dims = ()
    number: float | None = None  # if it is a constant

    @property
    def size(self) -> int:
        return math.prod(self.dims)


@dataclass(eq=False, slots=True)
class Node:
    name: str  # of its module
    operation: str  # in the framework's word
    inputs: list[Operand]
    result: Operand
    dtype: str = ""
    words: list[str] = field(default_factory=list)  # the typed problem, if it is one
    steps: list[str] = field(default_factory=list)  # the chain that it has by itself: a bias
    function: str = ""  # of each element, as a chain's step is called; the last axis's, for some
    flops: int = 0
    obstacle: str = ""  # why a layer that matters cannot be planned
    notes: list[str] = field(default_factory=list)
    is_gradient: bool = False

    @property
    def tensors(self) -> list[Operand]:
        return [each for each in self.inputs if each.number is None]


class Flow:
    """Who writes and who reads each value in the forward pass."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = list(nodes)
        self.place = {node: number for number, node in enumerate(nodes)}
        self.writer = {node.result.value: node for node in nodes}
        self.readers: dict[int, list[Node]] = collections.defaultdict(list)
        for node in nodes:
            for value in dict.fromkeys(each.value for each in node.tensors if not node.is_gradient):
                self.readers[value].append(node)

    def only_reader(self, node: Node) -> Node | None:
        """Of all of its result, and of no more than that."""
        readers = self.readers[node.result.value]
        if len(readers) != 1:
            return None
        sizes = {each.size for each in readers[0].tensors if each.value == node.result.value}
        return readers[0] if sizes == {node.result.size} else None
