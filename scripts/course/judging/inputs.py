"""Seeded inputs for any graph. What a kernel takes for a length, a place or an index is valid."""

import math

import torch

from course.graphs import descriptors, likeness
from course.graphs.form import Graph, Operation, Tensor, unknown
from course.replay import graph as replay
from course.replay import storage

POSITIVE = ("InvVariance", "InRunningVar", "BNinvstdDesc", "bnPrevRunningVar")
LOW_SCORE = -120  # exp(-LOW_SCORE) overflows fp32


def with_scalars(graph: Graph) -> Graph:
    """A log has no values for the scalars. Those of a mask cannot be made up."""
    unvalued = [each for each in graph.scalars if each.value is None]
    values = {each.uid: 0.25 for each in unvalued}
    has_masks = any(each.mode == "GEN_INDEX" for each in graph.operations)
    for operation in graph.operations:
        for each in set(operation.tensors.values()) & set(unvalued):
            if has_masks and operation.mode == "BINARY_SELECT":
                values[each.uid] = -math.inf
            elif each == operation.fields.get("accumCntValTensor"):
                values[each.uid] = 64
            elif each.type in storage.WHOLE or (has_masks and operation.mode in ("ADD", "SUB")):
                raise unknown(f"the value of the scalar {each.label}")
    return graph.with_names({}, values)


class _Draws:
    def __init__(self, graph: Graph, seed: int) -> None:
        self.graph = graph
        self.generator = torch.Generator().manual_seed(seed)
        self.values: dict[int, torch.Tensor] = {}
        # Each sequence fills one share of its queries and of its keys. A packed one may be empty.
        self._shares = 1 - self.uniform((4,), 0, 1)
        if seed % 2 and any(each.offsets for each in graph.tensors):
            self._shares[2] = 0

    def uniform(self, dims: tuple[int, ...], low: float, high: float) -> torch.Tensor:
        return low + (high - low) * torch.rand(dims, generator=self.generator, dtype=torch.float64)

    def below(self, dims: tuple[int, ...], bound: int) -> torch.Tensor:
        return self.uniform(dims, 0, bound).floor()

    def lengths(self, sequences: int, most: int) -> torch.Tensor:
        return (self._shares[torch.arange(sequences) % 4] * most).ceil()

    def ordinary(self, tensor: Tensor) -> torch.Tensor:
        if storage.bits_of(tensor.type) < 8 or tensor.type in storage.CODES:
            return self.below((tensor.span,), 256).byte()
        if tensor.type in storage.WHOLE:
            return self.below(tensor.dims, 9) - (4 if tensor.type == "CUDNN_DATA_INT8" else 0)
        if math.prod(tensor.dims) == 1:  # most often a scale
            return self.uniform(tensor.dims, 0.5, 1.5)
        return self.uniform(tensor.dims, -1, 1)

    def offsets(self, ragged: Tensor) -> torch.Tensor:
        axis = 3 if ragged.strides[2] == 1 else 2
        ends = self.lengths(ragged.dims[0], ragged.dims[axis]).cumsum(0) * ragged.strides[axis]
        return torch.cat([ends.new_zeros(1), ends])

    def without_ties(self, x: Tensor, window: list[int]) -> torch.Tensor:
        """Engines may break a tie either way. Each window holds each of its levels once."""
        taps = math.prod(window)
        levels = self.uniform((*x.dims[:2], taps), 0, 1).argsort(-1).view(*x.dims[:2], *window)
        for axis, size in enumerate(window, 2):
            levels = levels.index_select(axis, torch.arange(x.dims[axis]) % size)
        values = 2 * (levels + self.uniform(x.dims, 0, 0.5)) / taps - 1
        return values * (120 if x.type in storage.WHOLE else 1)

    def pooled(self, backward: Operation) -> torch.Tensor:
        """The y that goes with the x of a pooling's backward pass."""
        fields = {key: each for key, each in backward.fields.items() if key not in ("dX", "dY")}
        forward = Graph((Operation("RESAMPLE_FWD", fields),))
        x = storage.rounded(self.values[backward["X"].uid], backward["X"].type)
        results: list[torch.Tensor] = []
        replay.evaluate(descriptors.of(forward)[-1], lambda _: x, lambda _, y: results.append(y))
        return results[0]

    def special(self, operation: Operation, key: str) -> torch.Tensor | None:
        """For an input that cannot hold just any numbers."""
        tensor: Tensor = operation[key]
        window = [size for size, _ in operation.fields.get("windowDim", ())]
        if key.endswith("Override"):
            (*_, m, n), k = operation["matC"].dims, operation["matA"].dims[-1]
            return self.lengths(math.prod(tensor.dims), {"m": m, "n": n, "k": k}[key[0]])
        if key == "pageTable":
            return self.below(tensor.dims, operation["container"].dims[0])
        if key == "firstTokenOffset":
            rows = self.below((tensor.dims[0],), operation["output"].dims[1] + 1).sort().values
            return rows - rows[0]
        if key == "tokenIndex":
            return self.below(tensor.dims, operation["token"].dims[1])
        if key in ("ySum", "ySqSum"):  # of values whose variance is at least a half
            low, high = (-1, 1) if key == "ySum" else (1.5, 2.5)
            return self.uniform(tensor.dims, low, high) * float(
                operation["accumCntValTensor"].value
            )
        is_block_scale = "block_size" in operation.fields and tensor.type not in storage.CODES
        if key in POSITIVE or (key == "scale" and is_block_scale):
            return self.uniform(tensor.dims, 0.5, 1.5)
        if window and key == "Idx":
            return self.below(tensor.dims, math.prod(window))
        if window and key == "X":
            return self.without_ties(tensor, window)
        return self.pooled(operation) if window and key == "Y" else None


def seeded(graph: Graph, seed: int) -> dict[int, torch.Tensor]:
    """By UID, in logical order."""
    draws = _Draws(graph, seed)
    values = draws.values = {each.uid: draws.ordinary(each) for each in graph.inputs}
    for operation in graph.operations:
        for key, tensor in sorted(operation.tensors.items()):  # X before Y
            if tensor.offsets:
                values[tensor.offsets.uid] = draws.offsets(tensor)
            if tensor.uid in values and (special := draws.special(operation, key)) is not None:
                values[tensor.uid] = special.view(tensor.dims)
    return values


def with_low_scores(graph: Graph, ordinary: dict[int, torch.Tensor]) -> dict[int, torch.Tensor]:
    """Of attention: a real key that scores far below 0 loses to any slot that is taken for 0."""
    q, k, _ = likeness.attention_operands(graph) or (None, None, None)
    assert q and k
    if k.virtual:
        k = next(iter((graph.writer_of(k) or graph.operations[0]).tensors.values()))
    centre = math.sqrt(-LOW_SCORE / math.sqrt(q.dims[3]))
    values = ordinary | {q.uid: ordinary[q.uid] / 4 + centre, k.uid: ordinary[k.uid] / 4 - centre}
    for statistics in (each["B"] for each in graph.operations if each.mode == "SUB"):
        if statistics.uid in values and statistics.type not in storage.WHOLE:
            values[statistics.uid] = ordinary[statistics.uid] + LOW_SCORE + math.log(k.dims[2]) + 2
    return values
