"""Random pointwise steps and reductions, before or after any operation."""

from dataclasses import dataclass
from typing import Any

from course.conform.sketch import BOOL, FP8, FP32, INT8, INT32, Order, Sketch, expanded, row_major
from course.graphs.form import Dims, Tensor

ACTIVATIONS = ("RELU", "TANH", "SIGMOID", "ELU", "GELU", "GELU_APPROX_TANH", "SOFTPLUS", "SWISH")
UNARY = ("ABS", "CEIL", "COS", "ERF", "EXP", "FLOOR", "IDENTITY", "NEG", "RECIPROCAL", "SIN", "TAN")
OF_POSITIVES = ("LOG", "RSQRT", "SQRT")
BINARY = {"ADD": 12, "MUL": 8, "SUB": 3, "DIV": 2, "MAX": 2, "MIN": 1}
RARE_BINARY = ("ADD_SQUARE", "ATAN2", "MOD", "POW")
COMPARISONS = ("CMP_EQ", "CMP_NEQ", "CMP_GT", "CMP_GE", "CMP_LT", "CMP_LE")
PARAMETERS = {
    "RELU": ({"lowerClipSlope": 0.25}, {"upperClip": 0.5}, {"lowerClip": -0.25}),
    "ELU": ({"alpha": 0.5},),
    "SOFTPLUS": ({"softplusBeta": 2.0},),
    "SWISH": ({"swishBeta": 1.75},),
}
REDUCTIONS = {"ADD": 6, "MAX": 3, "MIN": 2, "AMAX": 2, "AVG": 1}


@dataclass
class Chain:
    """`value` is what has come down the chain so far."""

    sketch: Sketch
    value: Tensor
    dtype: str  # of the tensors in memory
    order: Order

    def _edge(self, dtype: str = FP32) -> Tensor:
        return self.sketch.edge(dtype, self.value.dims, self.order)

    def _apply(self, mode: str, **fields: Any) -> None:
        fields = {"X": self.value, **fields}
        self.value = self.sketch.pointwise(mode, self._edge(), **fields)

    def operand(self, dims: Dims | None = None) -> Tensor:
        sketch = self.sketch
        order = self.order if sketch.chance(0.9) else row_major(len(self.order))
        dtype = self.dtype if sketch.chance(0.8) else sketch.real_type()
        whole = self.value.dims
        operand = sketch.stored(dtype, dims or sketch.broadcast(whole), order)
        return expanded(operand, whole) if sketch.chance(0.02) else operand

    def binary(self, mode: str = "", dims: Dims | None = None) -> None:
        mode, other = mode or self.sketch.weighted(BINARY), self.operand(dims)
        if self.sketch.chance(0.1):
            self._apply(mode, X=other, B=self.value)
        else:
            self._apply(mode, B=other)

    def _parameters(self, name: str) -> dict[str, float]:
        takes_them = name in PARAMETERS and self.sketch.chance(0.4)
        return self.sketch.pick(PARAMETERS[name]) if takes_them else {}

    def activation(self) -> None:
        name = "RELU" if self.sketch.chance(0.4) else self.sketch.pick(ACTIVATIONS)
        self._apply(f"{name}_FWD", **self._parameters(name))

    def _gradient(self) -> None:
        name, x = self.sketch.pick(ACTIVATIONS), self.operand(self.value.dims)
        self._apply(f"{name}_BWD", X=x, dY=self.value, **self._parameters(name))

    def _scaled(self) -> None:
        self._apply(self.sketch.weighted(BINARY), B=self.sketch.scalar(0.75, len(self.order)))

    def _rare(self) -> None:
        mode = self.sketch.pick(UNARY + OF_POSITIVES + RARE_BINARY)
        if mode in (*OF_POSITIVES, "POW"):
            self._apply("ABS")
        self._apply(mode, B=self.operand() if mode in RARE_BINARY else None)

    def _condition(self) -> Tensor:
        sketch, x = self.sketch, self.value
        if sketch.chance(0.5):
            index = self._edge(INT32)
            x = sketch.pointwise("GEN_INDEX", index, X=x, axis=sketch.pick(self.order))
            other = sketch.scalar(1, len(self.order), INT32)
            return sketch.pointwise(sketch.pick(COMPARISONS), self._edge(BOOL), X=x, B=other)
        return sketch.pointwise(
            sketch.pick(COMPARISONS[2:]), self._edge(BOOL), X=x, B=self.operand()
        )

    def _select(self) -> None:
        sketch, condition = self.sketch, self._condition()
        if sketch.chance(0.3):
            mode = sketch.pick(("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT"))
            other = None if mode == "LOGICAL_NOT" else self._condition()
            condition = sketch.pointwise(mode, self._edge(BOOL), BOOL, X=condition, B=other)
        self._apply("BINARY_SELECT", B=self.operand(), T=condition)

    def _fork(self) -> None:
        """The value is used twice, as in x·sigmoid(x)."""
        earlier = self.value
        self.activation()
        self._apply(self.sketch.pick(("MUL", "ADD")), B=earlier)

    def steps(self, count: int) -> None:
        kinds = {self.binary: 10, self.activation: 4, self._scaled: 1, self._rare: 2}
        kinds |= {self._gradient: 1, self._select: 1, self._fork: 1}
        for _ in range(count):
            self.sketch.weighted(kinds)()

    def store(self, dtype: str = "") -> None:
        sketch = self.sketch
        order = self.order if sketch.chance(0.95) else row_major(len(self.order))
        dtype = dtype or sketch.pick([self.dtype] * 42 + [sketch.real_type()] * 6 + [FP8, INT8])
        sketch.keep(self.value, sketch.stored(dtype, self.value.dims, order))

    def reduce(self) -> None:
        sketch, dims = self.sketch, self.value.dims
        kept = sketch.broadcast(dims)
        if sketch.chance(0.6):  # what most engines take: one value a row, a column, or in all
            innermost = self.order[0]
            axes = sketch.pick(
                ([innermost], [each for each in self.order if each != innermost], [])
            )
            kept = tuple(size if axis in axes else 1 for axis, size in enumerate(dims))
        dtype = FP32 if sketch.chance(0.95) else self.dtype
        y = sketch.stored(dtype, kept if kept != dims else (1,) * len(dims), self.order)
        sketch.reduction(sketch.weighted(REDUCTIONS), self.value, y)

    def epilogue(self) -> None:
        """One to three steps, and then what is stored: the result, and at times more."""
        self.steps(self.sketch.weighted({0: 1, 1: 8, 2: 4, 3: 1}))
        ending = self.sketch.weighted({"result": 14, "two results": 1, "reduced": 1, "both": 2})
        if ending != "reduced":
            self.store()
        if ending == "two results":
            self.activation()
            self.store()
        if ending in ("reduced", "both"):
            self.reduce()


def with_prologue(sketch: Sketch, operand: Tensor, order: Order) -> Tensor:
    """As a batch norm's scale, bias and ReLU are, or other steps."""
    chain = Chain(sketch, operand, operand.type, order)
    if sketch.chance(0.4):
        per_channel = tuple(size if axis == 1 else 1 for axis, size in enumerate(operand.dims))
        chain.binary("MUL", per_channel)
        chain.binary("ADD", per_channel)
        chain.activation()
    else:
        chain.steps(1)
    if sketch.chance(0.7):  # the last edge has the type that the tensor cores read
        sketch.keep(chain.value, sketch.edge(operand.type, operand.dims, order))
    return chain.value
