"""A graph's tensors as one block of bytes, with guards between them."""

import numpy as np
import torch

from course.graphs.form import Graph, Tensor
from course.replay import placement, storage
from course.replay.graph import TensorSpec

GUARD_BYTES = 16384
NAN_BYTE = 0xFF  # in every floating-point type
LARGE_BYTE = 0x7B  # likewise a large number, which a maximum does not forget


def spec_of(tensor: Tensor) -> TensorSpec:
    offsets = spec_of(tensor.offsets) if tensor.offsets else None
    flags = (tensor.virtual, tensor.by_value, tensor.reordering, offsets)
    return TensorSpec(
        tensor.uid, tensor.type, tensor.dims, tensor.strides, tensor.alignment, *flags
    )


def bytes_in(spec: Tensor | TensorSpec, elements: int) -> int:
    return (elements * storage.bits_of(spec.type) + 7) // 8


class Memory:
    """Each address has the alignment that its tensor promises, and no more."""

    def __init__(self, graph: Graph, inputs: dict[int, torch.Tensor], filler: int) -> None:
        self.places: dict[int, int] = {}
        end = 0
        for each in graph.inputs + graph.outputs:
            self.places[each.uid] = (end + GUARD_BYTES) // 256 * 256 + each.alignment % 256
            end = self.places[each.uid] + bytes_in(each, each.span)
        self.data = bytearray([filler]) * (end + GUARD_BYTES)
        self._outputs = graph.outputs
        for each in graph.inputs:
            self._store(each, inputs[each.uid])

    def _store(self, tensor: Tensor, values: torch.Tensor) -> None:
        """The gaps keep the filler."""
        start, size = self.places[tensor.uid], bytes_in(tensor, tensor.span)
        room = torch.frombuffer(self.data, dtype=torch.uint8)[start : start + size]
        if values.dtype == torch.uint8:  # several values to a byte, so any bytes will do
            room.copy_(values.flatten()[:size])
            return
        stored = storage.stored_as(values, storage.TYPES[tensor.type]).contiguous()
        offsets = torch.arange(tensor.span).as_strided(tensor.dims, tensor.strides).flatten()
        room.view(tensor.span, -1)[offsets] = (
            stored.flatten().view(torch.uint8).view(len(offsets), -1)
        )

    def read(self, spec: TensorSpec, data: bytes | None = None) -> torch.Tensor:
        """From `data`, which is this block after a run, or else from the block itself."""

        def fetch(wanted: TensorSpec, elements: int) -> torch.Tensor:
            start = self.places[wanted.uid]
            part = (data or self.data)[start : start + bytes_in(wanted, elements)]
            return storage.elements_in(bytearray(part), wanted.type)

        return placement.read(spec, fetch)

    def _offsets_of(self, tensor: Tensor) -> torch.Tensor:
        if tensor.offsets:
            return placement.ragged(spec_of(tensor), self.read(spec_of(tensor.offsets)))[1]
        return torch.arange(tensor.span).as_strided(tensor.dims, tensor.strides).flatten()

    def stray_bytes(self, after: bytes) -> int:
        """How many have changed that belong to no output: in a guard, a gap or an input."""
        changed = np.frombuffer(self.data, np.uint8) != np.frombuffer(after, np.uint8)
        for each in self._outputs:
            start = self.places[each.uid]
            own = changed[start : start + bytes_in(each, each.span)]
            if storage.bits_of(each.type) < 8:
                own[:] = False
            else:
                own.reshape(each.span, -1)[self._offsets_of(each).numpy()] = False
        return int(changed.sum())
