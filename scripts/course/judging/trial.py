"""Runs a graph's plans between guards, and says how each did."""

import contextlib
import functools
import time
from collections.abc import Iterator
from dataclasses import dataclass

from course import paths
from course.graphs import likeness
from course.graphs.form import Graph
from course.judging import inputs
from course.judging.judge import Judge, stored_masks
from course.judging.memory import LARGE_BYTE, NAN_BYTE, Memory, spec_of
from course.judging.runner import Config, Failed, Refused, Runner
from course.verdict import ToolLimit

REST_SECONDS = 0.5  # after a kernel has faulted


@dataclass(frozen=True)
class Outcome:
    word: str  # right, refused, unjudged or withheld; or else wrong, overrun, failed or varies
    detail: str = ""

    @property
    def is_bad(self) -> bool:
        return self.word not in ("right", "refused", "unjudged", "withheld")


@contextlib.contextmanager
def _one_at_a_time() -> Iterator[None]:
    """For a new kernel's first run. Many faults at once have left a GPU unusable to all."""
    with paths.locked(paths.BUILD / "first-run"):
        try:
            yield
        except Failed:
            time.sleep(REST_SECONDS)
            raise


class Trial:
    def __init__(self, graph: Graph, seed: int) -> None:
        self._graph, self._seed = graph, seed
        self._judges: dict[tuple[str, bytes], Judge] = {}

    @functools.cached_property
    def _memories(self) -> list[tuple[str, Memory]]:
        """By the name of their inputs. Outputs start as NaN, and then as large numbers."""
        ordinary = inputs.seeded(self._graph, self._seed)
        found = [("", Memory(self._graph, ordinary, each)) for each in (NAN_BYTE, LARGE_BYTE)]
        if likeness.attention_operands(self._graph):
            low = inputs.with_low_scores(self._graph, ordinary)
            found.append(
                (f"with scores near {inputs.LOW_SCORE}, ", Memory(self._graph, low, NAN_BYTE))
            )
        return found

    def _judge(self, name: str, memory: Memory, after: bytes) -> Judge:
        masks = {
            each.uid: (memory.read(spec_of(each), after) == 1).double()
            for each in stored_masks(self._graph)
        }
        key = name, b"".join(each.bool().numpy().tobytes() for each in masks.values())
        if key not in self._judges:
            self._judges[key] = Judge(self._graph, memory.read, masks)
        return self._judges[key]

    def _outcome(self, runner: Runner, config: Config) -> Outcome:
        bits: list[list[bytes]] = []
        for name, memory in self._memories:
            with _one_at_a_time() if config.compiles and not bits else contextlib.nullcontext():
                after, overran_workspace = runner.run(bytes(memory.data), memory.places)
            if overran_workspace:
                return Outcome("overrun", "it wrote outside its workspace")
            if stray := memory.stray_bytes(after):
                return Outcome("overrun", f"it changed {stray} bytes outside its outputs")
            results = {each.uid: memory.read(spec_of(each), after) for each in self._graph.results}
            judge = self._judge(name, memory, after)
            if not (bits or judge.has_finite_results):
                raise ToolLimit("on seeded inputs, no result of the graph is finite")
            if misses := judge.compare(results, config).misses:
                stale = "where the outputs start as large numbers, " * (len(bits) == 1)
                return Outcome("wrong", f"{name}{stale}{misses[0]}")
            bits.append([each.nan_to_num().numpy().tobytes() for each in results.values()])
        if not config.varies and bits[0] != bits[1]:
            return Outcome("varies", "two runs gave different bits, though no note says so")
        return Outcome("right")

    def of_newest_plan(self, runner: Runner, config: Config) -> Outcome:
        try:
            return self._outcome(runner, config)
        except Refused as refusal:
            return Outcome("refused", str(refusal))
        except Failed as failure:
            return Outcome("failed", str(failure))
        except ToolLimit as limit:
            return Outcome("unjudged", str(limit))
