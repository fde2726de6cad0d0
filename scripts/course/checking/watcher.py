"""Listens to a program's calls: counts executions, and catches each new graph and engine."""

import collections
import threading
from collections.abc import Callable
from io import BufferedRWPair

from course.checking.catch import Catch
from course.checking.examiner import Examiner
from course.checking.ledger import Ledger, title_of_recorded
from course.checking.row import Engine, Row
from course.replay import server
from course.running import requests
from course.running.calls import Call, Descriptor, Record
from course.verdict import ToolLimit

FOREVER = 2**62


class Watcher:
    """Each process has a thread of its own in `listen`."""

    def __init__(self, ledger: Ledger, examiner: Examiner, on_progress: Callable[[], object]):
        self.ledger, self._examiner, self._on_progress = ledger, examiner, on_progress
        self.legacy_calls: collections.Counter[str] = collections.Counter()
        self.examined = 0
        self._counting = threading.Lock()
        self._last_run: Row | None = None
        self._described_since: Descriptor | None = None

    @property
    def last_words(self) -> list[str]:
        """Where a program was when it died."""
        words = []
        if row := self._last_run:
            words.append(f"the last graph that it ran was {row.number}: {row.title}")
        if graph := self._described_since:
            words.append(f"the last that it described was {title_of_recorded(graph)}")
        return words

    def listen(self, record: Record, call: Call, channel: BufferedRWPair) -> None:
        if "plan" in call:
            self._on_plan(record, call, channel)
        elif "legacy" in call:
            with self._counting:
                self.legacy_calls[call["call"]] += 1
        elif call["call"] == "cudnnBackendFinalize":
            finalized = record.at(call["descriptor"])
            if "OPERATIONGRAPH_OPS" in finalized.attributes:
                self._described_since = finalized

    def _on_plan(self, record: Record, call: Call, channel: BufferedRWPair) -> None:
        plan = record.at(call["plan"])
        if call["call"] == "engine":
            self.ledger.enter(plan, Engine.of(call))
            return
        row, _ = self.ledger.at(plan)
        self._last_run, self._described_since = row, None
        if call["call"] == "catch":
            self._catch(record, call, channel)
            return
        with self._counting:
            row.captures += bool(call.get("captured"))
            row.runs += not (call.get("captured") or call.get("status"))
        if call["call"] == "replay":
            self._note_replay(row, server.serve(record, call, channel))

    def _note_replay(self, row: Row, failure: str) -> None:
        if failure:
            row.state, row.detail = "FAILED", f"the replay stopped: {failure}"
        elif row.state == "not checked":
            row.state = "replayed"
            self._on_progress()

    def _catch(self, record: Record, call: Call, channel: BufferedRWPair) -> None:
        row, graph = self.ledger.at(record.at(call["plan"]))
        if row.is_settled or row.obstacle or not graph:
            requests.send(channel, requests.SKIP, 0, FOREVER)
            return
        try:
            if call["earlier"]:
                raise ToolLimit(f"the GPU had failed before it, with CUDA error {call['earlier']}")
            catch = Catch(graph, record.at(call["pack"]), channel)
        except ToolLimit as limit:
            row.detail = row.detail or str(limit)
            requests.send(channel, requests.SKIP, 0, FOREVER)
            return

        # After a warm-up on zeros, executions 2, 4, 8 and so on are caught, until one has data.
        is_telling, is_first = catch.is_telling(), row.catches == 0
        row.catches += 1
        row.is_settled |= is_telling
        try:
            to_skip = FOREVER if is_telling else min(2 ** (row.catches - 1) - 1, FOREVER)
            requests.send(channel, requests.SKIP, 0, to_skip)
        finally:  # the program may have died
            if is_telling or is_first or catch.failure:
                self._examiner.examine(row, catch, is_telling)
                self.examined += 1
                self._on_progress()
