"""Finds the values that a lesson sets, and a wrong value for each."""

import collections
import itertools
import re
import struct
from dataclasses import dataclass

from course import paths
from course.lessons import Lesson
from course.running.calls import (
    ENUMS,
    FORMATS,
    Call,
    Descriptor,
    Record,
    enum_name,
    enum_value,
    tag_of,
)

# Tried in every lesson, even if the library sets them; others only where the lesson does.
ALWAYS = re.compile(r"TENSOR_(DATA_TYPE|STRIDES)|VARIANT_PACK_UNIQUE_IDS|\w+_(MODE|OPERATOR)")
# A wrong value that still makes a valid graph is the hardest to notice.
SIBLINGS = [
    ("DATA_FLOAT", "DATA_HALF"),
    ("DATA_BFLOAT16", "DATA_HALF"),
    ("DATA_HALF", "DATA_BFLOAT16"),
    ("DATA_FP8_E4M3", "DATA_INT8"),
    ("CROSS_CORRELATION", "CONVOLUTION"),
    ("POINTWISE_ADD", "POINTWISE_SUB"),
    ("POINTWISE_SUB", "POINTWISE_ADD"),
    ("POINTWISE_MUL", "POINTWISE_DIV"),
    ("POINTWISE_DIV", "POINTWISE_MUL"),
    ("POINTWISE_RELU_FWD", "POINTWISE_IDENTITY"),
    ("POINTWISE_GELU_FWD", "POINTWISE_GELU_APPROX_TANH_FWD"),
    ("POINTWISE_GELU_APPROX_TANH_FWD", "POINTWISE_GELU_FWD"),
    ("POINTWISE_CMP_GE", "POINTWISE_CMP_GT"),
    ("POINTWISE_CMP_GT", "POINTWISE_CMP_GE"),
    ("POINTWISE_CMP_LT", "POINTWISE_CMP_LE"),
    ("POINTWISE_LOGICAL_AND", "POINTWISE_LOGICAL_OR"),
    ("REDUCE_TENSOR_AMAX", "REDUCE_TENSOR_MAX"),
    ("REDUCE_TENSOR_MAX", "REDUCE_TENSOR_MIN"),
    ("REDUCE_TENSOR_ADD", "REDUCE_TENSOR_AVG"),
]
WRONG_NAMES = {f"CUDNN_{right}": f"CUDNN_{wrong}" for right, wrong in SIBLINGS}


@dataclass(frozen=True)
class Mutant:
    name: str  # POINTWISE_MODE=ADD
    order: (
        str  # for scripts/recorder/mutation.h: the attribute, which of its sets, and the new bytes
    )


def _wrong_numbers(attribute: str, numbers: list[int], dims: list[int]) -> list[int]:
    """Two UIDs or strides change places, which keeps them in range; anything else grows by one."""
    if attribute.endswith(("UNIQUE_IDS", "STRIDES")):
        used = [i for i in range(len(numbers)) if not dims or dims[i] > 1]  # other strides are idle
        for i, j in reversed(list(itertools.pairwise(used))):
            if numbers[i] != numbers[j]:
                numbers[i], numbers[j] = numbers[j], numbers[i]
                return numbers
    return [numbers[0] + 1, *numbers[1:]]


def _wrong_bytes(attribute: str, tag: str, data: bytes, dims: list[int]) -> str | None:
    if tag == "BACKEND_DESCRIPTOR":
        return "previous"  # the tensor that the operation was given just before
    if tag in ENUMS:
        (value,) = struct.unpack_from("i", data)
        sibling = WRONG_NAMES.get(enum_name(ENUMS[tag], value))
        wrong = enum_value(ENUMS[tag], sibling) if sibling else abs(value - 1)
        return struct.pack("i", wrong).hex()
    if tag == "BOOLEAN":
        return struct.pack("?", not data[0]).hex()
    code = "q" if tag == "FRACTION" else FORMATS.get(tag)
    if code is None:
        return None  # an address, or text
    numbers = [number for (number,) in struct.iter_unpack(code, data)]
    if attribute == "TENSOR_STRIDES" and dims[:1] == [1] and sum(n > 1 for n in dims) < 2:
        return None  # a scalar or a row, whose first stride is never used
    return struct.pack(f"{len(numbers)}{code}", *_wrong_numbers(attribute, numbers, dims)).hex()


def _parts(descriptor: Descriptor) -> list[Descriptor]:
    """The descriptor, and all that it refers to."""
    found = [descriptor]
    for each in found:
        values = (value for values in each.attributes.values() for value in values)
        found += [value for value in values if isinstance(value, Descriptor) and value not in found]
    return found


class Collector:
    """Listens to an unchanged run. Only what is then replayed can change a result."""

    def __init__(self, lesson: Lesson) -> None:
        self.mutants: dict[str, Mutant] = {}  # the first of each name
        self._written = set(re.findall(r"CUDNN_ATTR_(\w+)", paths.read_text(lesson.source)))
        self._sets: collections.Counter[int] = collections.Counter()
        self._waiting: dict[Descriptor, list[Mutant]] = collections.defaultdict(list)

    def __call__(self, record: Record, call: Call) -> None:
        if call["call"] == "cudnnBackendSetAttribute":
            self._sets[call["attribute"]] += 1
            if mutant := self._mutant(record, call):
                self._waiting[record.at(call["descriptor"])].append(mutant)
        elif call["call"] == "replay" and (graph := record.at(call["plan"]).graph()):
            for part in [*_parts(graph), record.at(call["pack"])]:
                self._admit(part)

    def _admit(self, part: Descriptor) -> None:
        virtual = " of a virtual tensor" * ("TENSOR_IS_VIRTUAL" in part.attributes)
        for mutant in self._waiting.pop(part, []):
            name = mutant.name + virtual
            self.mutants.setdefault(name, Mutant(name, mutant.order))

    def _mutant(self, record: Record, call: Call) -> Mutant | None:
        attribute = enum_name("cudnnBackendAttributeName_t", call["attribute"])
        attribute = attribute.removeprefix("CUDNN_ATTR_")
        if call["status"] or not (attribute in self._written or ALWAYS.fullmatch(attribute)):
            return None
        tag = tag_of(call)
        values = record.values(call)
        if tag == "BACKEND_DESCRIPTOR" and not _follows_a_tensor(record.at(call["descriptor"])):
            return None
        dims = record.at(call["descriptor"]).attributes.get("TENSOR_DIMENSIONS", [])
        wrong = _wrong_bytes(attribute, tag, bytes.fromhex(call["bytes"]), dims) if values else None
        name = f"{attribute}={values[0].removeprefix('CUDNN_')}" if tag in ENUMS else attribute
        order = f"{call['attribute']} {self._sets[call['attribute']]} {wrong}"
        return Mutant(name, order) if wrong else None


def _follows_a_tensor(operation: Descriptor) -> bool:
    """Whether the last two descriptors that it was given are different tensors."""
    given = [v[0] for v in operation.attributes.values() if v and isinstance(v[0], Descriptor)]
    return len({each for each in given[-2:] if each.kind == "TENSOR"}) == 2
