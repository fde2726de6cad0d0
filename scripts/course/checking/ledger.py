"""The distinct graphs that a program has planned to execute, and what the library knows of each."""

import json
import threading
import weakref
from collections.abc import Hashable

from course.checking.row import Engine, Row, shape_of, title_of
from course.explain.finding import DAMAGE
from course.graphs import cudnn_json, descriptors
from course.graphs.form import Graph
from course.judging import limits
from course.judging.judge import has_derived_bound, stored_masks
from course.judging.runner import Failed, Refused, Runner
from course.running.calls import Descriptor, uid_name
from course.verdict import ToolLimit


def _graph_of(plan: Descriptor) -> Graph:
    if recorded := plan.graph():
        return descriptors.graph_from(recorded)
    if not (text := plan.attributes.get("EXECUTION_PLAN_JSON_REPRESENTATION")):
        raise ToolLimit("its plan was made before the process forked")
    try:
        graph = cudnn_json.read(json.loads(text[0].rstrip(b"\0"))["operationGraph"])
    except DAMAGE:
        raise ToolLimit("its plan was loaded, from a text with no graph that can be read") from None
    plan.filled_by = descriptors.of(graph)[-1]  # for the replay
    return graph


def _kinds_in(plan: Descriptor) -> str:
    recorded = plan.graph()
    operations = recorded.attributes["OPERATIONGRAPH_OPS"] if recorded else []
    kinds = dict.fromkeys(each.kind.removeprefix("OPERATION_") for each in operations)
    return ", ".join(kinds) or "an unknown graph"


def title_of_recorded(descriptor: Descriptor) -> str:
    """Of a graph, or of anything that leads to one."""
    try:
        return title_of(_graph_of(descriptor))
    except (ToolLimit, *DAMAGE):
        return _kinds_in(descriptor)


class Ledger:
    """`library` answers for the table of faults; `capability` is major·10 + minor."""

    def __init__(self, library: Runner, capability: int) -> None:
        self._library, self._capability = library, capability
        self._faults = [each for each in library.faults() if not each.missing_note]
        self._lock = threading.Lock()
        self._rows: dict[Hashable, Row] = {}
        self._plans: weakref.WeakKeyDictionary[Descriptor, tuple[Row, Graph | None]]
        self._plans = weakref.WeakKeyDictionary()

    @property
    def rows(self) -> list[Row]:
        return list(self._rows.values())

    def at(self, plan: Descriptor) -> tuple[Row, Graph | None]:
        """The graph has this plan's own UIDs."""
        return self._plans[plan]

    def enter(self, plan: Descriptor, engine: Engine | None) -> None:
        title, graph, obstacle = title_of_recorded(plan), None, ""
        try:
            graph = _graph_of(plan)
            graph = graph.with_names({each.uid: uid_name(each.uid) for each in graph.tensors}, {})
        except ToolLimit as limit:
            obstacle = str(limit)
        key = shape_of(graph) if graph else (title, obstacle), engine
        with self._lock:
            if key not in self._rows:
                self._rows[key] = Row(len(self._rows) + 1, title, graph, engine, obstacle)
                self._look_up(self._rows[key])
            self._plans[plan] = self._rows[key], graph

    def _look_up(self, row: Row) -> None:
        if not row.graph or not row.engine:
            row.obstacle = row.obstacle or "cuDNN does not say which engine its plan has"
            return
        try:
            self._ask_library(row, row.graph, row.engine)
            stored_masks(row.graph)
            if has_derived_bound(row.graph, row.config):
                limits.require_boundable(row.graph)
            else:
                limits.require_judgeable(row.graph)
        except ToolLimit as limit:
            row.obstacle = str(limit)
        except (Refused, Failed) as error:
            row.obstacle = f"the course's cuDNN does not take the graph: {error}"

    def _ask_library(self, row: Row, graph: Graph, engine: Engine) -> None:
        reading = self._library.load(graph, to_run=False)
        row.tf32 = reading.rounds_to_tf32(engine.notes, engine.compiles, self._capability)
        facts = engine.index, engine.compiles, self._capability, engine.release
        row.faults = [
            each for each in self._faults if each.name in reading.faults and each.strikes(*facts)
        ]
