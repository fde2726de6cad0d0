"""One call of the legacy API, from its record in the log."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from course.graphs.cudnn_json import whole_numbers
from course.graphs.form import Dims, Tensor, channels_last, packed, unknown

ARGUMENT = re.compile(r"( *)(\w+): (?:type=\w+:|.*(?:val|addr)=([^; ]*))")
FILTER_LAYOUTS = {"CUDNN_TENSOR_NCHW": packed, "CUDNN_TENSOR_NHWC": channels_last}
NULL = "NULL_PTR"

Fields = dict[str, str]


def sizes(text: str) -> Dims:
    return whole_numbers(json.loads(text))


def _tensor(given: Fields) -> Tensor:
    dims = sizes(given["dimA"])
    layout = given.get("format", "CUDNN_TENSOR_NCHW")
    if layout not in FILTER_LAYOUTS or re.search(r"x\d+$", given["dataType"]):
        raise unknown("vectors of channels, as in CUDNN_TENSOR_NCHW_VECT_C")
    strides = sizes(given["strideA"]) if "strideA" in given else FILTER_LAYOUTS[layout](dims)
    if len(strides) != len(dims) or min(*dims, *strides) < 1:
        raise ValueError("a tensor needs a size and a stride of 1 or more for each axis")
    return Tensor(0, given["dataType"], dims, strides)


@dataclass(eq=False)
class Call:
    """The log's names for tensors vary from call to call, so those are taken by their order."""

    function: str
    values: Fields = field(default_factory=dict)  # numbers, modes and addresses
    descriptors: dict[str, Fields] = field(default_factory=dict)
    _tensors: list[tuple[str, str]] = field(default_factory=list)  # each descriptor, and its data

    @staticmethod
    def of(function: str, lines: Sequence[str]) -> "Call":
        call, latest = Call(function), ""
        arguments = [each for line in lines if (each := ARGUMENT.match(line))]
        outermost = min(len(each[1]) for each in arguments)
        for indent, name, value in (each.groups() for each in arguments):
            if len(indent) > outermost:
                call.descriptors[latest][name] = value
                continue
            if "dimA" in call.descriptors.get(latest, {}):  # its address follows a tensor
                call._tensors.append((latest, value))
            latest = name
            if value is None:
                call.descriptors[name] = {}
            else:
                call.values[name] = value
        return call

    def tensors(self, *names: str) -> list[Tensor]:
        """All that are not null, under those names."""
        given = [_tensor(self.descriptors[name]) for name, _ in self._tensors]
        return [replace(each, name=name) for each, name in zip(given, names, strict=True)]

    def address(self, number: int) -> str:
        return self._tensors[number][1]

    def number(self, name: str) -> float:
        return float(self.values[name])

    def has(self, name: str) -> bool:
        return name in self.descriptors or self.values.get(name, NULL) != NULL
