"""The general form as backend descriptors, which plans, programs, pictures and the replay use."""

import re
import struct
from typing import Any

from course.graphs.form import Graph, Operation, Tensor, unknown
from course.graphs.kinds import KINDS, PER_AXIS, TENSOR
from course.running.calls import ENUMS, FORMATS, Descriptor, enum_values


def number_of(enum: str, name: str) -> int:
    if name not in enum_values(enum):
        raise unknown(f"{name}, which the installed cuDNN lacks")
    return enum_values(enum)[name]


def bytes_of(descriptor: Descriptor, attribute: str) -> bytes:
    """What cudnnBackendSetAttribute gets; nothing for other descriptors, which have no address."""
    tag, values = descriptor.tags[attribute], descriptor.attributes[attribute]
    number_of("cudnnBackendAttributeName_t", f"CUDNN_ATTR_{attribute}")
    if not values:
        raise ValueError(f"{attribute} has no value")
    if tag == TENSOR:
        return b""
    if tag == "FRACTION":
        return b"".join(struct.pack("qq", *fraction) for fraction in values)
    if tag in ENUMS:
        return b"".join(struct.pack("i", number_of(ENUMS[tag], name)) for name in values)
    return struct.pack(f"{len(values)}{FORMATS[tag]}", *values)


class _Maker:
    def __init__(self) -> None:
        self.made: list[Descriptor] = []
        self._tensors: dict[Tensor, Descriptor] = {}

    def tensor(self, tensor: Tensor) -> Descriptor:
        if tensor in self._tensors:
            return self._tensors[tensor]
        made = self._tensors[tensor] = Descriptor("TENSOR", tensor.label)
        made.set("TENSOR_UNIQUE_ID", "INT64", [tensor.uid])
        made.set("TENSOR_DATA_TYPE", "DATA_TYPE", [tensor.type])
        made.set("TENSOR_DIMENSIONS", "INT64", list(tensor.dims))
        made.set("TENSOR_STRIDES", "INT64", list(tensor.strides))
        made.set("TENSOR_BYTE_ALIGNMENT", "INT64", [tensor.alignment])
        if tensor.virtual:
            made.set("TENSOR_IS_VIRTUAL", "BOOLEAN", [True])
        if tensor.by_value:
            made.set("TENSOR_IS_BY_VALUE", "BOOLEAN", [True])
        if tensor.reordering != Tensor.reordering:
            made.set("TENSOR_REORDERING_MODE", "TENSOR_REORDERING_MODE", [tensor.reordering])
        if tensor.vector:
            made.set("TENSOR_VECTOR_COUNT", "INT64", [tensor.vector[0]])
            made.set("TENSOR_VECTORIZED_DIMENSION", "INT64", [tensor.vector[1]])
        if tensor.offsets:
            made.set("TENSOR_RAGGED_OFFSET_DESC", TENSOR, [self.tensor(tensor.offsets)])
        self.made.append(made)
        return made

    def operation(self, operation: Operation) -> Descriptor:
        kind = KINDS[operation.kind]
        name = re.sub(r"[^A-Za-z0-9]", "", (operation.mode or operation.kind).title())
        made = Descriptor(f"OPERATION_{operation.kind}", f"op{name}")
        math = Descriptor(kind.math, f"math{name}")
        if kind.math:
            made.set(f"OPERATION_{kind.prefix}_{kind.math_link}", TENSOR, [math])
            self.made.append(math)
        in_double = operation.fields.get("mathPrec") == "CUDNN_DATA_DOUBLE"
        for key, field in kind.fields.items():
            if key not in operation.fields:
                continue
            value = self.tensor(operation[key]) if field.tag == TENSOR else operation[key]
            tag = "DOUBLE" if field.tag == "FLOAT" and in_double else field.tag
            values = list(value) if isinstance(value, tuple) else [value]
            (math if field.in_math else made).set(kind.attribute(field), tag, values)
        self.made.append(made)
        return made


def of(graph: Graph) -> list[Descriptor]:
    """Each after those that it refers to: the tensors, the operations, and last the graph."""
    maker = _Maker()
    for tensor in graph.tensors:
        maker.tensor(tensor)
    whole = Descriptor("OPERATIONGRAPH", "graph")
    whole.set("OPERATIONGRAPH_OPS", TENSOR, [maker.operation(each) for each in graph.operations])
    return [*maker.made, whole]


def _recorded_tensor(recorded: Descriptor) -> Tensor:
    left = {name.removeprefix("TENSOR_"): value for name, value in recorded.attributes.items()}
    tensor = Tensor(
        left.pop("UNIQUE_ID")[0],
        left.pop("DATA_TYPE")[0],
        tuple(left.pop("DIMENSIONS")),
        tuple(left.pop("STRIDES")),
        left.pop("BYTE_ALIGNMENT")[0],
        left.pop("IS_VIRTUAL", [False])[0],
        left.pop("IS_BY_VALUE", [False])[0],
        left.pop("REORDERING_MODE", [Tensor.reordering])[0],
        offsets=next(map(_recorded_tensor, left.pop("RAGGED_OFFSET_DESC", [])), None),
    )
    if left:
        raise unknown(f"CUDNN_ATTR_TENSOR_{min(left)}")
    return tensor


def _recorded_value(key: str, tag: str, values: list[Any]) -> Any:
    if tag == TENSOR:
        return _recorded_tensor(values[0])
    return tuple(values) if key in PER_AXIS else values[0]


def _recorded_operation(recorded: Descriptor) -> Operation:
    name = recorded.kind.removeprefix("OPERATION_")
    if name not in KINDS:
        raise unknown(f"the operation {name}")
    kind, left = KINDS[name], dict(recorded.attributes)
    if kind.math:
        left |= left.pop(f"OPERATION_{kind.prefix}_{kind.math_link}")[0].attributes
    fields = {
        key: _recorded_value(key, field.tag, left.pop(kind.attribute(field)))
        for key, field in kind.fields.items()
        if kind.attribute(field) in left
    }
    if left:
        raise unknown(f"CUDNN_ATTR_{min(left)}")
    return Operation(name, fields)


def graph_from(recorded: Descriptor) -> Graph:
    """The graph that a program described while the recorder listened."""
    return Graph(tuple(map(_recorded_operation, recorded.attributes["OPERATIONGRAPH_OPS"])))
