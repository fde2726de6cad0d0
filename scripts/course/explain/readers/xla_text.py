"""The parts of a line of XLA's HLO: its fields, and the shapes of its operands."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from course.explain.finding import CutOff
from course.graphs.form import Dims, Tensor, strides_of, unknown

SOURCE = "XLA's custom-call"
SHAPE = re.compile(r"\b([a-z]\w+)\[([\d,]+)\](?:\{([\d,]+)[^}]*\})?")
CALL = re.compile(r"(?:custom-call| convolution)\(([^)]*)\)")
TYPES = {"f16": "HALF", "bf16": "BFLOAT16", "f32": "FLOAT", "f64": "DOUBLE", "s8": "INT8"}
TYPES |= {"s32": "INT32", "f8e4m3fn": "FP8_E4M3", "f8e5m2": "FP8_E5M2"}


@dataclass(frozen=True)
class Shape:
    type: str
    dims: Dims
    innermost_first: Dims

    @staticmethod
    def of(match: re.Match[str]) -> "Shape":
        dims = tuple(map(int, match[2].split(",")))
        order = map(int, match[3].split(",")) if match[3] else reversed(range(len(dims)))
        return Shape(match[1], dims, tuple(order))

    def tensor(self, axes: Sequence[int]) -> Tensor:
        """With its axes in that order."""
        if self.type not in TYPES:
            raise unknown(f"XLA's type {self.type}")
        strides = strides_of(self.dims, self.innermost_first)
        dims, strides = (tuple(each[axis] for axis in axes) for each in (self.dims, strides))
        return Tensor(0, f"CUDNN_DATA_{TYPES[self.type]}", dims, strides)


def field(line: str, pattern: str, default: str | None = None) -> str:
    match = re.search(pattern, line)
    if match:
        return match[1]
    if default is None:
        raise CutOff(f"{SOURCE} is cut off: it lacks {pattern.partition('=')[0]}")
    return default


def setting(line: str, name: str, default: str) -> str:
    """Of the backend's configuration, which is JSON, quoted or not."""
    return field(line, rf'{name}\\?"\s*:\s*\\?"?([\w.+-]+)', default)


def result_shape(line: str) -> Shape:
    result = SHAPE.search(CALL.split(line)[0].rpartition(" = ")[2])
    if not result:
        raise CutOff(f"{SOURCE} is cut off: it lacks the result's shape")
    return Shape.of(result)


def operand_shapes(line: str, text: str) -> list[Shape | None]:
    """From the line itself, or else from the lines that define them."""
    if not (call := CALL.search(line)):
        raise CutOff(f"{SOURCE} is cut off among its operands")
    constraints = field(line, r"operand_layout_constraints=\{(.*?\})\}", "")
    if stated := list(SHAPE.finditer(call[1])) or list(SHAPE.finditer(constraints)):
        return list(map(Shape.of, stated))
    names = [re.escape(name.strip().lstrip("%")) for name in call[1].split(",")]
    definitions = [re.search(rf"(?<![\w.-]){name} = (\S+)", text) for name in names]
    matches = [each and SHAPE.match(each[1]) for each in definitions]
    return [Shape.of(each) if each else None for each in matches]
