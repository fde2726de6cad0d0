"""A recorded graph as tensors and operations, and its evaluation."""

import graphlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from course import plugins
from course.replay import storage
from course.running.calls import Descriptor, uid_name

IN_ORDER = "CUDNN_TENSOR_REORDERING_NONE"


class ReplayError(Exception):
    """The graph is wrong, or holds something that the replay does not know."""

    @property
    def is_limit(self) -> bool:
        """Of the replay, and so no fault of the graph."""
        return str(self).startswith(("the replay does not know", "the replay cannot model"))


class Settings:
    """A descriptor's attributes by their short names. One that is set but never read is refused."""

    def __init__(self, descriptor: Descriptor, prefix: str | None = None) -> None:
        self._descriptor = descriptor
        self._prefix = f"{prefix or descriptor.kind}_"
        self._unread = set(descriptor.attributes)
        self._children: list[Settings] = []

    def has(self, name: str) -> bool:
        return self._prefix + name in self._descriptor.attributes

    def many(self, name: str) -> list[Any]:
        if not self.has(name):
            raise ReplayError(f"CUDNN_ATTR_{self._prefix}{name} was never set")
        self.ignore(name)
        return self._descriptor.attributes[self._prefix + name]

    def one(self, name: str, default: Any = None) -> Any:
        return self.many(name)[0] if self.has(name) or default is None else default

    def child(self, name: str) -> "Settings":
        self._children.append(Settings(self.one(name)))
        return self._children[-1]

    def ignore(self, *names: str) -> None:
        """For attributes that cannot change the result."""
        self._unread -= {self._prefix + name for name in names}

    def ignore_default(self, name: str, default: Any) -> None:
        """NVIDIA's frontend sets some attributes whether or not the mode has a use for them."""
        if self._descriptor.attributes.get(self._prefix + name) == [default]:
            self.ignore(name)

    def refuse_unread(self) -> None:
        for child in self._children:
            child.refuse_unread()
        if self._unread:
            raise ReplayError(f"the replay does not know CUDNN_ATTR_{min(self._unread)}")


@dataclass(frozen=True)
class TensorSpec:
    uid: int
    type: str
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    alignment: int
    virtual: bool
    by_value: bool
    reordering: str = IN_ORDER
    offsets: "TensorSpec | None" = None  # where each sequence starts, if it is ragged

    @staticmethod
    def of(descriptor: Descriptor) -> "TensorSpec":
        settings, ragged = Settings(descriptor), "RAGGED_OFFSET_DESC"
        spec = TensorSpec(
            settings.one("UNIQUE_ID"),
            settings.one("DATA_TYPE"),
            tuple(settings.many("DIMENSIONS")),
            tuple(settings.many("STRIDES")),
            settings.one("BYTE_ALIGNMENT"),
            settings.one("IS_VIRTUAL", False),
            settings.one("IS_BY_VALUE", False),
            settings.one("REORDERING_MODE", IN_ORDER),
            TensorSpec.of(settings.one(ragged)) if settings.has(ragged) else None,
        )
        settings.refuse_unread()
        return spec

    @property
    def name(self) -> str:
        return uid_name(self.uid)

    @property
    def span(self) -> int:
        """Elements from the first to the last, gaps included."""
        return 1 + sum((n - 1) * step for n, step in zip(self.dims, self.strides, strict=True))


Evaluate = Callable[["Operation"], Mapping[str, Tensor]]


@dataclass(frozen=True)
class Rule:
    evaluate: Evaluate
    outputs: tuple[str, ...]
    prefix: str


RULES: dict[str, Rule] = {}


def replays(
    kind: str, outputs: tuple[str, ...], prefix: str = ""
) -> Callable[[Evaluate], Evaluate]:
    """Registers the function for CUDNN_BACKEND_OPERATION_<kind>_DESCRIPTOR.

    It returns its results by the short names in `outputs`. Attributes are taken to be called
    CUDNN_ATTR_OPERATION_<prefix or kind>_<short name>.
    """

    def register(evaluate: Evaluate) -> Evaluate:
        RULES[f"OPERATION_{kind}"] = Rule(evaluate, outputs, f"OPERATION_{prefix or kind}")
        return evaluate

    return register


class Operation(Settings):
    def __init__(self, descriptor: Descriptor) -> None:
        if descriptor.kind not in RULES:
            raise ReplayError(
                f"the replay does not know CUDNN_BACKEND_{descriptor.kind}_DESCRIPTOR"
            )
        self.descriptor, self.rule = descriptor, RULES[descriptor.kind]
        super().__init__(descriptor, self.rule.prefix)
        tensors = {
            name.removeprefix(f"{self.rule.prefix}_"): TensorSpec.of(value[0])
            for name, value in descriptor.attributes.items()
            if value and isinstance(value[0], Descriptor) and value[0].kind == "TENSOR"
        }
        written = self.rule.outputs
        self.inputs = {name: spec for name, spec in tensors.items() if name not in written}
        self.outputs = {name: spec for name, spec in tensors.items() if name in written}

    def computes_in(self, math: Settings, name: str) -> None:
        """float64 can stand in for fp32 arithmetic, which the tolerances cover, and no narrower."""
        declared = math.one(name, "CUDNN_DATA_FLOAT")
        operands = {spec.type for spec in self.inputs.values()}
        results = {spec.type for spec in self.outputs.values()}
        if not storage.is_modelled(declared, operands, results):
            raise ReplayError(f"the replay cannot model {self.descriptor.kind} in {declared}")

    def tensor(self, name: str) -> Tensor:
        """In float64 and logical order. For an output, what its memory held before."""
        return self.value_of(TensorSpec.of(self.one(name)))

    def run(self, value_of: Callable[[TensorSpec], Tensor]) -> Mapping[str, Tensor]:
        self.value_of = value_of
        results = self.rule.evaluate(self)
        self.ignore(*self.outputs)
        self.refuse_unread()
        return results


def operations_of(graph: Descriptor) -> list[Operation]:
    """In an order that computes every tensor before it is used. Edges are shared UIDs."""
    plugins.import_all("course.replay.operations")
    operations = [Operation(each) for each in graph.attributes["OPERATIONGRAPH_OPS"]]
    writer = {spec.uid: each for each in operations for spec in each.outputs.values()}
    sources = {
        each: [writer[spec.uid] for spec in each.inputs.values() if spec.uid in writer]
        for each in operations
    }
    try:
        return list(graphlib.TopologicalSorter(sources).static_order())
    except graphlib.CycleError:
        raise ReplayError("the graph's UIDs form a cycle") from None


def evaluate(
    graph: Descriptor,
    read: Callable[[TensorSpec], Tensor],
    write: Callable[[TensorSpec, Tensor], None],
    rounding: bool = True,
    change: Callable[[TensorSpec, Tensor], Tensor] = lambda _, result: result,
) -> None:
    """Without `rounding`, every floating-point tensor is kept in float64 whatever its type.

    `change` gets each operation's result before it is rounded.
    """
    values: dict[int, Tensor] = {}
    operations = operations_of(graph)
    last_reader = {spec.uid: each for each in operations for spec in each.inputs.values()}

    def value_of(spec: TensorSpec) -> Tensor:
        if spec.uid not in values:
            values[spec.uid] = read(spec)
        return values[spec.uid]

    for operation in operations:
        results = operation.run(value_of)
        for name, spec in operation.outputs.items():
            if tuple(results[name].shape) != spec.dims:
                raise ReplayError(
                    f"tensor {spec.name} is described as {list(spec.dims)}, but its operation "
                    f"gives {list(results[name].shape)}"
                )
            if spec.type not in storage.TYPES:
                raise ReplayError(f"the replay does not know {spec.type}")
            stored_as = spec.type if rounding or spec.type in storage.WHOLE else "CUDNN_DATA_DOUBLE"
            values[spec.uid] = storage.rounded(change(spec, results[name].double()), stored_as)
            if not spec.virtual:
                write(spec, values[spec.uid])
        for uid in [uid for uid in values if last_reader.get(uid, operation) is operation]:
            del values[uid]  # attention's intermediates are large
