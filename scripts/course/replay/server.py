"""Serves a lesson's request for a replay, on the memory that its variant pack points to."""

import struct
from io import BufferedRWPair

import torch

from course.replay import graph, placement, storage
from course.replay.graph import ReplayError, TensorSpec
from course.running.calls import Call, Descriptor, Record
from course.running.requests import DONE, READ, WRITE, send


class Memory:
    """The lesson's buffers, reached through the recorder."""

    def __init__(self, channel: BufferedRWPair, pack: Descriptor, ranges: bytes) -> None:
        self._channel = channel
        self._buffers: list[tuple[int, int]] = list(struct.iter_unpack("qq", ranges))
        uids = pack.attributes["VARIANT_PACK_UNIQUE_IDS"]
        self._addresses = dict(
            zip(uids, pack.attributes["VARIANT_PACK_DATA_POINTERS"], strict=True)
        )

    def room_at(self, address: int) -> int | None:
        """Bytes from `address` to the end of its buffer; None if it is not device memory."""
        ends = (start + size for start, size in self._buffers if start <= address <= start + size)
        return next((end - address for end in ends), None)

    def _locate(self, spec: TensorSpec, elements: int) -> tuple[int, int]:
        if spec.virtual:
            raise ReplayError(f"no operation computes the virtual tensor {spec.name}")
        if spec.uid not in self._addresses:
            raise ReplayError(f"the variant pack has no address for tensor {spec.name}")
        known = spec.type in storage.TYPES or spec.type in storage.CODES
        if not known or spec.type == "CUDNN_DATA_BOOLEAN":  # cuDNN packs it into bits
            raise ReplayError(f"the replay does not know {spec.type} in memory")
        address = self._addresses[spec.uid]
        size, room = (elements * storage.bits_of(spec.type) + 7) // 8, self.room_at(address)
        if spec.by_value:
            if room is not None:
                raise ReplayError(f"tensor {spec.name} is passed by value, so needs a host address")
        elif room is None:
            raise ReplayError(f"tensor {spec.name} is bound to an address outside device memory")
        elif size > room:
            raise ReplayError(f"tensor {spec.name} spans {size} bytes, but its buffer has {room}")
        elif address % spec.alignment:
            raise ReplayError(
                f"tensor {spec.name} promises an address aligned to {spec.alignment} bytes, but is "
                f"bound to one aligned to {address & -address}"
            )
        return address, size

    def _fetch(self, spec: TensorSpec, elements: int) -> tuple[bytearray, torch.Tensor]:
        """The bytes of that many elements from the tensor's address on, and those elements."""
        address, size = self._locate(spec, elements)
        send(self._channel, READ, address, size)
        data = bytearray(self._channel.read(size))
        return data, storage.elements_in(data, spec.type)

    def read(self, spec: TensorSpec) -> torch.Tensor:
        return placement.read(spec, lambda wanted, elements: self._fetch(wanted, elements)[1])

    def write(self, spec: TensorSpec, values: torch.Tensor) -> None:
        """The gaps of a strided tensor keep their contents."""
        if spec.reordering != graph.IN_ORDER:
            raise ReplayError(f"the replay does not know how to write {spec.reordering}")
        values = storage.stored_as(values, storage.TYPES[spec.type])
        if spec.offsets:
            real, places = placement.ragged(spec, self.read(spec.offsets))
            data, stored = self._fetch(spec, int(places.max()) + 1)
            stored[places] = values[real]
        else:
            data, stored = self._fetch(spec, spec.span)
            stored.as_strided(spec.dims, spec.strides).copy_(values)
        send(self._channel, WRITE, self._addresses[spec.uid], len(data), data)


def _replay(plan: Descriptor, pack: Descriptor, memory: Memory) -> None:
    recorded = plan.graph()
    if recorded is None:
        raise ReplayError("the plan was not built from a recorded graph")
    needed = plan.answers.get("EXECUTION_PLAN_WORKSPACE_SIZE", [0])[0]
    room = memory.room_at(pack.attributes.get("VARIANT_PACK_WORKSPACE", [0])[0]) or 0
    if needed > room:
        raise ReplayError(f"the plan needs {needed} bytes of workspace, but was given {room}")
    graph.evaluate(recorded, memory.read, memory.write)


def serve(record: Record, call: Call, channel: BufferedRWPair) -> str:
    """Returns why it failed, if it did. The program is told so too."""
    failure = b""
    try:
        plan, pack = record.at(call["plan"]), record.at(call["pack"])
        _replay(plan, pack, Memory(channel, pack, bytes.fromhex(call["bytes"])))
    except (ReplayError, RuntimeError, LookupError, ValueError) as error:  # PyTorch's own too
        failure = (str(error) or repr(error)).encode()
    send(channel, DONE, 0, len(failure), failure)
    return failure.decode()
