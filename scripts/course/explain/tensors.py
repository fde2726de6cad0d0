"""--tensors: a graph on the reader's own numbers, by the replay and by each engine."""

import math
import tempfile
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from course.explain.asking import Answer, Asker
from course.explain.tensor_files import Folder
from course.graphs import descriptors
from course.graphs.form import Graph, Tensor, unknown
from course.graphs.recorded import Typed
from course.judging import limits
from course.replay import graph as replay
from course.replay import storage
from course.verdict import CourseError, ToolLimit

EVERY_ENGINE = "--budget=60000"


@dataclass(frozen=True)
class Distance:
    """Of one result from the float64 one."""

    source: str
    tensor: str
    file: str
    largest_error: float | None  # None if only one of the two is finite somewhere
    relative_error: float | None  # by their norms
    state: str = ""  # an engine's, if a bound is derived


def _dtype(tensor: Tensor) -> torch.dtype:
    if tensor.type not in storage.TYPES:
        raise unknown(f"the type {tensor.type}")
    return storage.TYPES[tensor.type]


def _view(memory: torch.Tensor, tensor: Tensor | replay.TensorSpec) -> torch.Tensor:
    return memory.as_strided(tensor.dims, tensor.strides)


def _to_bytes(values: torch.Tensor, tensor: Tensor) -> bytes:
    stored = storage.stored_as(values, _dtype(tensor)).view(torch.uint8).numpy()
    if _dtype(tensor) == torch.bool:  # cuDNN keeps eight in a byte, the first in the lowest bit
        return np.packbits(stored, bitorder="little").tobytes().ljust(len(stored), b"\0")
    return stored.tobytes()


def _from_bytes(data: bytes, tensor: Tensor) -> torch.Tensor:
    return storage.elements_in(bytearray(data), tensor.type)[: tensor.span].double()


@dataclass
class Run:
    graph: Graph
    typed: Typed | None
    folder: Folder
    memory: dict[int, torch.Tensor] = field(default_factory=dict)  # flat, in float64, by UID
    exact: dict[int, torch.Tensor] = field(default_factory=dict)
    distances: list[Distance] = field(default_factory=list)

    def _stated(self, tensor: Tensor) -> Tensor:
        return self.typed.stated.get(tensor.uid, tensor) if self.typed else tensor

    def load(self) -> None:
        """Inputs are rounded to their types first, so that rounding is no part of any distance."""
        limits.require_plain(self.graph)
        limits.require_affordable(self.graph)
        unvalued = [each for each in self.graph.scalars if each.value is None]
        inputs = [self._stated(each) for each in self.graph.inputs + unvalued]
        self.folder.require(inputs)
        for each in inputs:
            values = storage.stored_as(self.folder.read(each), _dtype(each)).double()
            offsets = _view(torch.arange(each.span), each)  # a zero stride makes copy_ refuse
            self.memory[each.uid] = values.new_zeros(each.span).index_put_((offsets,), values)
        values_by_uid = {each.uid: self.memory[each.uid][0].item() for each in unvalued}
        self.graph = self.graph.with_names({}, values_by_uid)
        for each in self.graph.scalars:
            self.memory[each.uid] = torch.full((each.span,), each.value or 0, dtype=torch.float64)

    def _replayed(self, rounding: bool) -> dict[int, torch.Tensor]:
        results: dict[int, torch.Tensor] = {}

        def read(spec: replay.TensorSpec) -> torch.Tensor:
            if spec.uid not in self.memory:
                raise replay.ReplayError(f"the replay does not know what {spec.name} held before")
            return _view(self.memory[spec.uid], spec).contiguous()

        try:
            whole = descriptors.of(self.graph)[-1]
            replay.evaluate(
                whole, read, lambda y, values: results.update({y.uid: values}), rounding
            )
        except replay.ReplayError as error:
            raise (ToolLimit if error.is_limit else CourseError)(str(error)) from None
        except (RuntimeError, LookupError, ValueError) as error:  # PyTorch's own
            raise CourseError(f"the replay failed: {error}") from None
        return results

    def _keep(self, source: str, tensor: Tensor, values: torch.Tensor, name: str) -> Distance:
        exact = self.exact[tensor.uid]
        same = (values == exact) | (values.isnan() & exact.isnan())
        errors = (values - exact).where(~same, 0)
        largest = errors.abs().max().item()
        relative = (errors.norm() / exact.nan_to_num(0, 0, 0).norm().clamp(min=1e-300)).item()
        if name and self.typed and tensor.name in ("y", "dx", "dw", "dq"):
            values = values.reshape(self.typed.output)
        wide = _dtype(tensor) in (torch.float64, torch.int32, torch.int64)
        file = self.folder.write(name, values if wide else values.float()) if name else ""
        finite = math.isfinite(largest)
        return Distance(
            source, tensor.label, file, *((largest, relative) if finite else (None, None))
        )

    def replay(self) -> bool:
        """Whether all numbers are finite, without which no bound holds."""
        self.exact, rounded = self._replayed(rounding=False), self._replayed(rounding=True)
        for each in self.graph.results:
            self.distances.append(self._keep("replay", each, rounded[each.uid], each.label))
            if self.folder.is_readers(each.label):
                own = self._keep("your file", each, self.folder.read(each), "")
                self.distances.append(replace(own, file=f"{each.label}.npy"))
        return all(each.isfinite().all() for each in [*rounded.values(), *self._inputs().values()])

    def _inputs(self) -> dict[Tensor, torch.Tensor]:
        return {each: self.memory[each.uid] for each in self.graph.inputs}

    def _take_results(self, scratch: Path, engine: dict[str, Any]) -> None:
        index = engine["index"]
        for each in self.graph.results:
            if (file := scratch / f"{each.uid}.{index}.out").exists():
                values = _view(_from_bytes(file.read_bytes(), each), each)
                name = f"{each.label}.engine-{index}"
                distance = self._keep(f"engine {index}", each, values.contiguous(), name)
                judged = engine["state"] != "ran" and each.name in ("y", "dx", "dw")
                self.distances.append(replace(distance, state=engine["state"] if judged else ""))

    def on_engines(self, asker: Asker, words: list[str] | None) -> Answer:
        """With the `words` of a typed problem, lesson 25 also checks each against its bound."""
        with tempfile.TemporaryDirectory() as scratch:
            for tensor, values in self._inputs().items():
                Path(scratch, f"{tensor.uid}.in").write_bytes(_to_bytes(values, tensor))
            asker = replace(asker, policy=[EVERY_ENGINE, *asker.policy])
            if words:
                answer = asker.typed(words, f"--memory={scratch}")
            else:
                answer = asker.general(self.graph, f"--memory={scratch}", to_run=True)
            for engine in answer["engines"]:
                self._take_results(Path(scratch), engine)
        return answer

    def as_json(self) -> list[dict[str, Any]]:
        return [asdict(each) for each in self.distances]
