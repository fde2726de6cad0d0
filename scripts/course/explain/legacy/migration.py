"""Follows one thread's legacy calls: what replaces each, and which neighbours would fuse."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from course.explain.finding import CutOff, Finding, attempts
from course.explain.legacy.call import Call
from course.explain.legacy.replacements import EPILOGUES, REPLACEMENTS, Replacement
from course.explain.readers.log_records import Record
from course.graphs.form import Graph, Tensor, channels_last
from course.tools import legacy_calls
from course.verdict import ToolLimit

SOURCE = "a legacy call in cuDNN's log"
NO_REPLACEMENT = re.compile(r"cudnn(RNN|CTCLoss|LRN|DivisiveNormalization|SpatialTf|Im2Col)")
NOT_WORK = re.compile(r"cudnn(Find|RNNGet|RNNSet)")
MOST_FUSED = 8
MOST_REMEMBERED = 2048  # a program makes the same calls in every step
VIEW_NOTE = (
    "pointwise engines want NHWC, so the same memory is described with its axes in another order"
)


def is_legacy(function: str) -> bool:
    return function in legacy_calls.parameters_by_name() and not NOT_WORK.match(function)


def _with_innermost_axis_second(graph: Graph) -> Graph:
    """Operations on each element do not care what an axis means."""
    whole = graph.operations[-1].outputs[0]
    is_pointwise = all(each.kind == "POINTWISE" for each in graph.operations)
    broadcasts = any(each.dims != whole.dims for each in graph.inputs)
    if not is_pointwise or broadcasts or whole.lies_as(channels_last(whole.dims)):
        return graph
    first, *middle, last = sorted(range(len(whole.dims)), key=lambda axis: -whole.strides[axis])

    def turned(tensor: Tensor) -> Tensor:
        dims, strides = (
            tuple(each[axis] for axis in (first, last, *middle))
            for each in (tensor.dims, tensor.strides)
        )
        view = replace(tensor, dims=dims, strides=strides)
        return (
            replace(view, strides=channels_last(dims))
            if view.lies_as(channels_last(dims))
            else view
        )

    return graph.with_tensors(turned)


def _findings(name: str, replacement: Replacement) -> list[Finding]:
    found = []
    for number, chain in enumerate(replacement.chains, 1):
        built = chain.graph()
        graph = _with_innermost_axis_second(built)
        part = f", {number} of {len(replacement.chains)}" * (len(replacement.chains) > 1)
        notes = replacement.notes * (number == 1) + [VIEW_NOTE] * (graph != built)
        found.append(Finding(SOURCE, graph, notes=notes, name=name + part))
    return found


@lru_cache(MOST_REMEMBERED)
def _replaced(name: str, lines: tuple[str, ...]) -> tuple[Call, str, list[Finding]]:
    call = Call.of(name, lines)
    replacement = REPLACEMENTS[name](call)
    return call, replacement.written, _findings(name, replacement)


@lru_cache(MOST_REMEMBERED)
def _fused(calls: tuple[Call, ...]) -> list[Finding]:
    replacement = REPLACEMENTS[calls[0].function](calls[0])
    for call in calls[1:]:
        (chain,), epilogue = replacement.chains, EPILOGUES[call.function]
        if call.tensors(*epilogue.names)[epilogue.value] != chain.result:
            return []  # the same memory, taken as another tensor
        replacement = epilogue.after(chain, call)
    replacement.notes.append("these calls fuse, if nothing else reads what lies between them")
    name = " + ".join(each.function.removeprefix("cudnn") for each in calls)
    return [replace(each, is_suggestion=True) for each in _findings(name, replacement)]


@dataclass
class Migration:
    add: Callable[[Finding], object]
    _neighbours: tuple[Call, ...] = ()  # each of which reads what the one before it wrote
    _written: str = ""

    def take(self, record: Record) -> None:
        for finding in attempts(SOURCE, partial(self._replace, record)):
            finding.name = finding.name or record.function
            self.add(finding)

    def _replace(self, record: Record) -> list[Finding]:
        name = record.function
        if name not in REPLACEMENTS:
            self.finish()
            if NO_REPLACEMENT.match(name):
                raise ToolLimit(f"the graph API has nothing that replaces {name}: keep the call")
            raise ToolLimit(f"this tool does not know the graph for {name}; see lesson 15's table")
        if not record.is_whole:
            raise CutOff(f"{name} is cut off in cuDNN's log")
        call, written, found = _replaced(name, tuple(record.lines[:-1]))  # the last has the time
        follows = name in EPILOGUES and call.address(EPILOGUES[name].value) == self._written
        if not follows or len(self._neighbours) == MOST_FUSED:
            self.finish()
        self._neighbours, self._written = (*self._neighbours, call), written
        return found

    def finish(self) -> None:
        calls, self._neighbours, self._written = self._neighbours, (), ""
        if len(calls) > 1:
            for finding in attempts(SOURCE, partial(_fused, calls)):
                self.add(finding)
