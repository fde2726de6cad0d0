"""The library's guard for one graph, as C++ that an emitted program can do without the library."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from course.graphs.form import Graph
from course.judging import runner
from course.judging.faults import Fault, Interval, Policy, Reading
from course.running import profiles


@dataclass(frozen=True)
class Objections:
    policy: Policy
    reading: Reading
    faults: list[Fault]

    @staticmethod
    def to(graph: Graph, binary: Path, policy: list[str]) -> "Objections":
        with runner.started(binary, profiles.DEFAULT) as server:
            try:
                reading = server.load(graph, to_run=False)
            except runner.Refused:  # the program shows which call fails, and plans nothing
                reading = Reading([], False, False, False)
            faults = [each for each in server.faults() if each.name in reading.faults]
            return Objections(server.policy(policy), reading, faults)

    def _of_faults(self, to_graph: bool) -> Iterator[str]:
        for fault in self.faults:
            if not fault.missing_note and fault.spares_no_engine == to_graph:
                yield f"if ({' && '.join(_conditions(fault))})"
                yield f"  return {json.dumps(fault.refusal, ensure_ascii=False)};"

    def to_graph(self) -> Iterator[str]:
        yield from self._of_faults(to_graph=True)
        if self.reading.always_varies:
            yield 'if (kDeterministic) return "this graph adds up with atomics";'

    def to_engine(self) -> Iterator[str]:
        yield from self._of_faults(to_graph=False)
        if self.reading.multiplies_fp32:
            yield "bool usesTf32 = engine.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) ||"
            yield "                engine.has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS);"
            if self.reading.has_matmul:
                yield "if (!engine.compiles) usesTf32 = capability >= 80;  // cuBLASLt has no note"
            yield 'if (usesTf32 && !kAllowTf32) return "it rounds fp32 to TF32: see kAllowTf32";'


def _within(value: str, interval: Interval) -> list[str]:
    first, end = interval
    return [f"{value} >= {first}"] * bool(first) + [f"{value} < {end}"] * bool(end)


def _either(alternatives: list[str]) -> list[str]:
    return [f"({' || '.join(alternatives)})"] if len(alternatives) > 1 else alternatives


def _conditions(fault: Fault) -> list[str]:
    kinds = {"all": [], "compiled": ["engine.compiles"], "precompiled": ["!engine.compiles"]}
    releases = [" && ".join(_within("cudnnGetVersion()", each)) for each in fault.releases]
    return [
        "!kAllowKnownFaults",
        *kinds[fault.engines],
        *_either([f"engine.index == {each}" for each in fault.indices]),
        *_within("capability", fault.capabilities),
        *_either([each for each in releases if each]),
    ]
