"""One execution that the recorder holds up: its tensors' memory, before and after."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedRWPair

import torch

from course.graphs.form import Graph, Tensor
from course.judging.memory import bytes_in, spec_of
from course.replay import placement, storage
from course.replay.graph import ReplayError, TensorSpec
from course.running import requests
from course.running.calls import Descriptor, enum_name
from course.verdict import ToolLimit

PLAIN_PACK = {"VARIANT_PACK_UNIQUE_IDS", "VARIANT_PACK_DATA_POINTERS", "VARIANT_PACK_WORKSPACE"}


@dataclass
class Block:
    """Tensors that overlap, such as an output over its input or a packed QKV, share one."""

    address: int
    size: int
    before: bytes = b""
    after: bytes = b""  # only if it holds an output

    def holds(self, address: int) -> bool:
        return self.address <= address < self.address + self.size


def _merged(extents: list[tuple[int, int]]) -> list[Block]:
    blocks: list[Block] = []
    for address, size in sorted(extents):
        if blocks and blocks[-1].holds(address):
            blocks[-1].size = max(blocks[-1].size, address + size - blocks[-1].address)
        else:
            blocks.append(Block(address, size))
    return blocks


def _has_substance(values: torch.Tensor) -> bool:
    return bool((values.isfinite() & (values != 0)).any())


class Catch:
    """Raises ToolLimit if it cannot be taken. The recorder then executes the plan by itself."""

    def __init__(self, graph: Graph, pack: Descriptor, channel: BufferedRWPair) -> None:
        self._channel = channel
        if others := pack.attributes.keys() - PLAIN_PACK:
            raise ToolLimit(f"the replay does not know CUDNN_ATTR_{min(others)}")
        uids = pack.attributes.get("VARIANT_PACK_UNIQUE_IDS", [])
        pointers = pack.attributes.get("VARIANT_PACK_DATA_POINTERS", [])
        self.addresses: dict[int, int] = dict(zip(uids, pointers, strict=False))
        for each in graph.tensors:
            if not (each.virtual or self.addresses.get(each.uid)):
                raise ToolLimit(f"the variant pack has no address for tensor {each.label}")
        self.graph = graph.with_names({}, {each.uid: self._scalar(each) for each in graph.scalars})
        self.blocks = _merged([self._extent(each) for each in graph.inputs + graph.outputs])
        for block in self.blocks:
            block.before = self._from_device(block.address, block.size)
        self.failure = self._execute()

    def _receive(self, size: int) -> bytes:
        data = self._channel.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def _scalar(self, tensor: Tensor) -> float:
        if math.prod(tensor.dims) > 1 or tensor.type not in storage.TYPES:
            raise ToolLimit(f"the replay does not know a value like tensor {tensor.label}")
        size = bytes_in(tensor, 1)
        requests.send(self._channel, requests.READ, self.addresses[tensor.uid], size)
        return storage.elements_in(bytearray(self._receive(size)), tensor.type)[0].item()

    def _from_device(self, address: int, size: int) -> bytes:
        requests.send(self._channel, requests.READ_DEVICE, address, size)
        if error := struct.unpack("q", self._receive(8))[0]:
            raise ToolLimit(
                f"CUDA error {error} on reading a tensor's {size} bytes: is its memory that large?"
            )
        return self._receive(size)

    def _extent(self, tensor: Tensor) -> tuple[int, int]:
        """A ragged tensor has only as much memory as its offsets say."""

        def fetch(spec: TensorSpec, elements: int) -> torch.Tensor:
            data = self._from_device(self.addresses[spec.uid], bytes_in(spec, elements))
            return storage.elements_in(bytearray(data), spec.type)

        elements = tensor.span
        if tensor.offsets:
            offsets = placement.read(spec_of(tensor.offsets), fetch)
            try:
                elements = int(placement.ragged(spec_of(tensor), offsets)[1].max()) + 1
            except ReplayError as error:
                raise ToolLimit(str(error)) from None
        return self.addresses[tensor.uid], bytes_in(tensor, elements)

    def _execute(self) -> str:
        """Returns what went wrong in the kernel, if anything did."""
        requests.send(self._channel, requests.EXECUTE, 0, 0)
        try:
            status, error = struct.unpack("qq", self._receive(16))
        except EOFError:
            return "the program died while it ran"
        if error:
            return f"its kernel faulted, with CUDA error {error}"
        if status:  # frameworks then try their next engine
            raise ToolLimit(f"cuDNN did not run it: {enum_name('cudnnStatus_t', status)}")
        for block in self.blocks:
            if any(block.holds(self.addresses[each.uid]) for each in self.graph.outputs):
                block.after = self._from_device(block.address, block.size)
        return ""

    def place_of(self, uid: int) -> tuple[int, int]:
        """The number of its block, and its first byte in there."""
        address = self.addresses[uid]
        number = next(i for i, block in enumerate(self.blocks) if block.holds(address))
        return number, address - self.blocks[number].address

    def _read(self, spec: TensorSpec, afterwards: bool) -> torch.Tensor:
        def fetch(wanted: TensorSpec, elements: int) -> torch.Tensor:
            number, start = self.place_of(wanted.uid)
            block = self.blocks[number]
            data = memoryview(block.after if afterwards and block.after else block.before)
            part = data[start : start + bytes_in(wanted, elements)]
            return storage.elements_in(bytearray(part), wanted.type)

        return placement.read(spec, fetch)

    def before(self, spec: TensorSpec) -> torch.Tensor:
        return self._read(spec, afterwards=False)

    def after(self, tensor: Tensor) -> torch.Tensor:
        """A kernel that failed left nothing."""
        if self.failure:
            return torch.full(tensor.dims, math.nan, dtype=torch.float64)
        return self._read(spec_of(tensor), afterwards=True)

    def is_telling(self) -> bool:
        """On the zeros of a warm-up, nearly any kernel is right."""
        factors = (self.before(spec_of(each)) for each in self.graph.factors if not each.virtual)
        results = map(self.after, self.graph.results)
        return all(map(_has_substance, factors)) and any(map(_has_substance, results))

    def _inputs(self) -> Iterator[object]:
        blends = any(each.fields.get("beta") for each in self.graph.operations)
        for each in self.graph.inputs + self.graph.outputs * blends:
            number, start = self.place_of(each.uid)
            yield self.blocks[number].before, start
        yield [each.value for each in self.graph.scalars]

    def has_inputs_of(self, other: "Catch") -> bool:
        """As when a tuner tries one engine after another."""
        if self.graph != other.graph or self.graph.of_kind("RNG"):
            return False
        return list(self._inputs()) == list(other._inputs())
