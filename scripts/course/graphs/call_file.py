"""A graph as the file that lesson 25 takes with --calls; common/explain/graph_calls.h reads it."""

import struct
from collections.abc import Iterator

from course.graphs import descriptors
from course.graphs.descriptors import number_of
from course.graphs.form import TYPES, Graph, Tensor, unknown
from course.graphs.kinds import TENSOR
from course.running.calls import Descriptor

SCALAR_FORMATS = {"FLOAT": "f", "DOUBLE": "d", "HALF": "e", "INT32": "i", "INT64": "q"}


def _scalar_bytes(scalar: Tensor) -> bytes:
    code, value = SCALAR_FORMATS.get(scalar.type.removeprefix("CUDNN_DATA_")), scalar.value or 0
    if code is None:
        raise unknown(f"a scalar of type {scalar.type}")
    return struct.pack(code, int(value) if code in "iq" else value)


def _size_of(tensor: Tensor) -> int:
    """The types of a block-scaled operand take a byte at most."""
    return TYPES[tensor.type].size if tensor.type in TYPES else 1


def _calls(descriptor: Descriptor, numbers: dict[Descriptor, int]) -> Iterator[str]:
    kind = f"CUDNN_BACKEND_{descriptor.kind}_DESCRIPTOR"
    yield f"create {number_of('cudnnBackendDescriptorType_t', kind)}"
    for attribute, values in descriptor.attributes.items():
        name = number_of("cudnnBackendAttributeName_t", f"CUDNN_ATTR_{attribute}")
        if descriptor.tags[attribute] == TENSOR:
            yield f"link {name} {' '.join(str(numbers[each]) for each in values)}"
            continue
        tag = number_of("cudnnBackendAttributeType_t", f"CUDNN_TYPE_{descriptor.tags[attribute]}")
        yield f"set {name} {tag} {len(values)} {descriptors.bytes_of(descriptor, attribute).hex()}"
    yield "finalize"


def text_of(graph: Graph, to_run: bool = False) -> str:
    """Planning needs neither memory nor values."""
    *parts, whole = descriptors.of(graph)
    numbers = {each: number for number, each in enumerate(parts)}
    lines = [line for each in parts for line in _calls(each, numbers)]
    lines += [f"operation {numbers[each]}" for each in whole.attributes["OPERATIONGRAPH_OPS"]]
    if to_run:
        for role, tensors in (("input", graph.inputs), ("output", graph.outputs)):
            lines += [f"{role} {each.uid} {each.span * _size_of(each)}" for each in tensors]
        for each in graph.scalars:
            lines.append(f"scalar {each.uid} {_scalar_bytes(each).hex()}")
    return "\n".join(lines) + "\n"
