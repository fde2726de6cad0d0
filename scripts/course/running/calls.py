"""Rebuilds a program's descriptors from the calls that scripts/recorder/recorder.cpp reports."""

import collections
import functools
import re
import struct
from dataclasses import dataclass, field
from typing import Any

from course.tools import toolchain

Call = dict[str, Any]

# struct's code for each attribute type that is not an enum.
FORMATS = {"BOOLEAN": "?", "INT32": "i", "INT64": "q", "FLOAT": "f", "DOUBLE": "d"}
POINTERS = ("HANDLE", "VOID_PTR", "BACKEND_DESCRIPTOR")
ENUMS = {
    "DATA_TYPE": "cudnnDataType_t",
    "CONVOLUTION_MODE": "cudnnConvolutionMode_t",
    "HEUR_MODE": "cudnnBackendHeurMode_t",
    "KNOB_TYPE": "cudnnBackendKnobType_t",
    "NAN_PROPOGATION": "cudnnNanPropagation_t",
    "NUMERICAL_NOTE": "cudnnBackendNumericalNote_t",
    "BEHAVIOR_NOTE": "cudnnBackendBehaviorNote_t",
    "POINTWISE_MODE": "cudnnPointwiseMode_t",
    "REDUCTION_OPERATOR_TYPE": "cudnnReduceTensorOp_t",
    "TENSOR_REORDERING_MODE": "cudnnBackendTensorReordering_t",
    "RESAMPLE_MODE": "cudnnResampleMode_t",
    "PADDING_MODE": "cudnnPaddingMode_t",
    "NORM_MODE": "cudnnBackendNormMode_t",
    "GENSTATS_MODE": "cudnnGenStatsMode_t",
    "BN_FINALIZE_STATS_MODE": "cudnnBnFinalizeStatsMode_t",
    "NORM_FWD_PHASE": "cudnnBackendNormFwdPhase_t",
    "RNG_DISTRIBUTION": "cudnnRngDistribution_t",
    "MOE_GROUPED_MATMUL_MODE": "cudnnMoeGroupedMatmulMode_t",
}


@functools.cache
def enum_values(enum: str) -> dict[str, int]:
    """From the header that the lessons are compiled against. Two names may share a value."""
    header = (toolchain.cudnn().include / "cudnn_graph.h").read_text()
    header = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    body = re.search(rf"typedef enum\s*\{{([^}}]*)\}}\s*{enum}\b", header)
    values, value = {}, -1
    for name, given in re.findall(r"(CUDNN_\w+)[^,=]*(?:=\s*(\w+))?[^,]*", body[1] if body else ""):
        if given and not given.isdigit():
            continue  # another name for an earlier entry
        value = values[name] = int(given) if given else value + 1
    return values


@functools.cache
def enum_name(enum: str, value: int) -> str:
    """NVIDIA's first name for a value."""
    return next((name for name, each in enum_values(enum).items() if each == value), str(value))


def enum_value(enum: str, name: str) -> int:
    return enum_values(enum)[name]


def tag_of(call: Call) -> str:
    return enum_name("cudnnBackendAttributeType_t", call["type"]).removeprefix("CUDNN_TYPE_")


def uid_name(uid: int) -> str:
    return chr(uid) if 0 < uid < 128 and chr(uid).isalpha() else str(uid)


@dataclass(eq=False)
class Descriptor:
    kind: str  # TENSOR, OPERATION_POINTWISE, ...
    name: str  # tensor1, for traces
    attributes: dict[str, list[Any]] = field(default_factory=dict)  # set; without CUDNN_ATTR_
    answers: dict[str, list[Any]] = field(default_factory=dict)  # got
    filled_by: "Descriptor | None" = None  # by a get, or by loading what that one serialized
    tags: dict[str, str] = field(default_factory=dict)  # INT64, ...; only where `set` made it

    def set(self, attribute: str, tag: str, values: list[Any]) -> None:
        self.attributes[attribute], self.tags[attribute] = values, tag

    def graph(self) -> "Descriptor | None":
        """The operation graph behind a plan, a configuration, an engine or heuristics."""
        if self.kind == "OPERATIONGRAPH":
            return self
        links = (
            "EXECUTION_PLAN_ENGINE_CONFIG",
            "ENGINECFG_ENGINE",
            "ENGINE_OPERATION_GRAPH",
            "ENGINEHEUR_OPERATION_GRAPH",
        )
        linked = [self.attributes[link][0] for link in links if link in self.attributes]
        source: Descriptor | None = linked[0] if linked else self.filled_by
        return source.graph() if source else None


class Record:
    def __init__(self) -> None:
        self._by_address: dict[int, Descriptor] = {}
        self._created: collections.Counter[str] = collections.Counter()
        self._serialized: dict[int, Descriptor] = {}  # plans, by the hash of their JSON

    def at(self, address: int) -> Descriptor:
        """Addresses are reused, so this holds only for the call in hand."""
        if address not in self._by_address:  # it was made before a fork
            self._by_address[address] = Descriptor("UNKNOWN", hex(address))
        return self._by_address[address]

    def values(self, call: Call) -> list[Any]:
        """What a set or a get carried: numbers, enum names, fractions, text or descriptors."""
        tag = tag_of(call)
        data = bytes.fromhex(call["bytes"])
        if tag == "CHAR":
            return [data] if data else []
        if tag == "FRACTION":
            return list(struct.iter_unpack("qq", data))
        code = "q" if tag in POINTERS else FORMATS.get(tag, "i")
        numbers = [number for (number,) in struct.iter_unpack(code, data)]
        if tag == "BACKEND_DESCRIPTOR":
            return [self.at(address) for address in numbers]
        return [enum_name(ENUMS[tag], number) for number in numbers] if tag in ENUMS else numbers

    def add(self, call: Call) -> None:
        if call.get("status") != 0:
            return
        if "kind" in call:
            kind = enum_name("cudnnBackendDescriptorType_t", call["kind"])
            kind = kind.removeprefix("CUDNN_BACKEND_").removesuffix("_DESCRIPTOR")
            stem = "operation" if kind.startswith("OPERATION_") else kind.lower()
            self._created[stem] += 1
            self._by_address[call["descriptor"]] = Descriptor(kind, f"{stem}{self._created[stem]}")
        elif "attribute" in call:
            owner, values = self.at(call["descriptor"]), self.values(call)
            name = enum_name("cudnnBackendAttributeName_t", call["attribute"])
            name = name.removeprefix("CUDNN_ATTR_")
            if name == "EXECUTION_PLAN_JSON_REPRESENTATION" and "hash" in call:
                self._follow_json(owner, call)
            if call["call"] == "cudnnBackendSetAttribute":
                owner.attributes[name] = values
                return
            owner.answers[name] = values
            for value in values:
                if isinstance(value, Descriptor):
                    value.filled_by = owner

    def _follow_json(self, plan: Descriptor, call: Call) -> None:
        """A plan that is loaded has the graph of the plan that gave the same text."""
        if call["call"] == "cudnnBackendSetAttribute":
            plan.filled_by = self._serialized.get(call["hash"])
        else:
            self._serialized.setdefault(call["hash"], plan)
