"""cuDNN's own log, a record at a time, so that a long one takes no more memory than a short one."""

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from course.explain import cards
from course.explain.finding import CutOff, Finding, History, attempt
from course.explain.legacy import migration
from course.explain.readers import embedded_json
from course.explain.readers.circumstances import Circumstances
from course.explain.readers.log_records import Record
from course.graphs import cudnn_json
from course.graphs.form import Graph
from course.verdict import Invalid

SOURCE = "cuDNN's log"
STATUS = re.compile(r"(Warning|Error): (CUDNN_STATUS_(?!SUCCESS).*)")
LONG_FORM = re.compile(r"(?:dimA|strideA|lowerPadA|upperPadA|dilationA): [^;]*; val=([^;]*);")
FAILURE = re.compile(r"status: .*val=(CUDNN_STATUS_(?!SUCCESS).*)")
CAPABILITY = re.compile(r'"smVersion":(\d{2,3})0\b')
LEGACY_CONVOLUTION = re.compile(r"cudnn(Get|Find)?Convolution(Forward|Backward|Bias)")
DEVICE_NAME = re.compile(r'deviceName: [^"]*"([\w .-]{1,60})"')
GRAPH_DESCRIPTOR = " descriptor: type=CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR"
FROM_A_STUB = "returned error  (34)"  # CUDA_ERROR_STUB_LIBRARY
MOST_GRAPHS, MOST_REASONS, MOST_THREADS = 1000, 50, 10_000


def _graph_finding(given: dict[str, Any]) -> Finding:
    return Finding(SOURCE, cudnn_json.read(given["operationGraph"]))


def bare_findings(text: str) -> Iterator[Finding]:
    """The log's JSON without the log around it, as in the files that nearby forms are saved in."""
    return embedded_json.findings(text, "operationGraph", "tensors", SOURCE, _graph_finding)


@functools.lru_cache(maxsize=256)
def _from_json(text: str) -> Finding:
    """The same text comes again with every engine configuration."""

    def read() -> Finding:
        try:
            return _graph_finding(json.JSONDecoder().raw_decode(text)[0])
        except json.JSONDecodeError:
            raise CutOff(f"a graph in {SOURCE} is cut off or damaged") from None

    return attempt(SOURCE, read)


def _signature_of_text(record: str) -> frozenset[str]:
    """An execution's record has its graph in a long form, and is matched to it by its numbers."""
    modes = re.findall(r"val=(CUDNN_POINTWISE_\w+|CUDNN_DATA_\w+)|(\w+_OPERATION_\w+)", record)
    numbers = LONG_FORM.findall(record)
    return frozenset([*(mode or kind for mode, kind in modes), *numbers])


def _signature(graph: Graph) -> frozenset[str]:
    parts: list[Any] = []
    for each in graph.tensors:
        parts += [each.type, each.dims, each.strides]
    for operation in graph.operations:
        parts.append(f"CUDNN_BACKEND_OPERATION_{operation.kind}_DESCRIPTOR")
        keys = ("pad_lower", "pad_upper", "stride", "dilation") * ("pad_lower" in operation.fields)
        parts += [
            operation.fields[key] for key in (*keys, "pointwiseMode") if key in operation.fields
        ]
    return frozenset(
        json.dumps(each, separators=(",", ":")) if isinstance(each, tuple) else str(each)
        for each in parts
    )


def _keep(reasons: list[str], line: str) -> None:
    """Without addresses and source code, which would make every one distinct."""
    reason = re.split(r" \(stt| at: ", line.strip())[0][:300]
    if reason not in reasons and len(reasons) < MOST_REASONS:
        reasons.append(reason)


@dataclass
class Thread:
    """A refusal names no graph, so it belongs to the one that its thread mentioned last."""

    legacy: migration.Migration
    history: History = field(default_factory=History)
    unconfirmed: bool = False  # a graph was given in its long form, and not yet as JSON
    is_in_legacy_call: bool = False  # a convolution, which builds graphs of its own
    engine: int | None = None  # of the last execution, until it is counted
    ran: History | None = None  # of the graph that it seems to have run

    def count_execution(self) -> None:
        if self.ran and self.engine is not None:
            self.ran.runs[self.engine] += 1
        self.ran = self.engine = None


class Log:
    def __init__(self, circumstances: Circumstances) -> None:
        self.findings: dict[object, Finding] = {}
        self.errors: list[str] = []  # the lines of tracebacks, whichever graph they are of
        self.warnings: list[str] = []
        self.had_stub_driver = False
        self._circumstances = circumstances
        self._knows_card = False
        self._signatures: list[tuple[frozenset[str], History]] = []
        self._threads: dict[tuple[str, str], Thread] = {}

    def take(self, record: Record) -> None:
        thread = self._thread_of(record)
        if record.version >= 90000:
            version = record.version
            self._circumstances.release = version // 10000, version // 100 % 100, version % 100
        if LEGACY_CONVOLUTION.match(record.function):
            thread.is_in_legacy_call, thread.history = True, History()
        elif record.function in ("cudnnBackendFinalize", "cudnnBackendExecute"):
            thread.is_in_legacy_call = False
        if record.level != "I" or record.function.endswith("support_checks"):
            self._take_traceback(record, thread)
        elif migration.is_legacy(record.function):
            self._take_card(record)
            thread.legacy.take(record)
        elif record.lines and not thread.is_in_legacy_call:
            self._take_call(record, thread)

    def finish(self) -> list[Finding]:
        for thread in self._threads.values():
            thread.count_execution()
            thread.legacy.finish()
        if any(each.unconfirmed for each in self._threads.values()):
            cut = CutOff(
                f"{SOURCE} has a graph without its line of JSON, which this tool reads: the "
                "text is cut off, or its cuDNN is too old to write one"
            )
            self._add(Finding(SOURCE, obstacle=cut))
        return list(self.findings.values())

    def _thread_of(self, record: Record) -> Thread:
        key = record.rank, record.thread
        if key not in self._threads:
            if len(self._threads) == MOST_THREADS:
                raise Invalid(f"the log is past the limit of {MOST_THREADS} threads")
            self._threads[key] = Thread(migration.Migration(self._add))
        return self._threads[key]

    def _add(self, found: Finding) -> Finding:
        if known := self.findings.get(found.identity):
            known.count += bool(found.name)
            return known
        if len(self.findings) == MOST_GRAPHS:
            raise Invalid(f"the log has more than the limit of {MOST_GRAPHS} distinct graphs")
        known = self.findings[found.identity] = replace(found)
        if found.graph and found.source == SOURCE:
            known.history = History()
            self._signatures.append((_signature(found.graph), known.history))
        return known

    def _take_card(self, record: Record) -> None:
        """A call's handle names it. That says more than a capability does."""
        if not self._knows_card and (name := DEVICE_NAME.search("\n".join(record.lines))):
            self._circumstances.card = cards.named_in(name[1]) or self._circumstances.card
            self._knows_card = True

    def _take_call(self, record: Record, thread: Thread) -> None:
        first = record.lines[0]
        if "apiLog: " in first:
            self._take_json(first, record.function, thread)
        elif record.function == "cudnnBackendFinalize" and GRAPH_DESCRIPTOR in first:
            thread.unconfirmed = True
        elif record.function == "cudnnBackendExecute" and "handle: " in first:
            self._take_card(record)
            self._take_execution("\n".join(record.lines), thread)
        elif record.function == "cudnnBackendExecute" and (status := FAILURE.search(first)):
            _keep(thread.history.errors, f"{record.function} returned {status[1]}")

    def _take_json(self, text: str, function: str, thread: Thread) -> None:
        if '"operationGraph"' not in text:
            return
        start, engine = text.find("{"), text.rfind(',"engine":{')
        found = _from_json(text[start:] if engine < 0 else text[start:engine] + "}")
        known = self._add(found)
        thread.history, thread.unconfirmed = known.history or History(), False
        if found.graph and function == "cudnnBackendExecuteGraphVisualize":
            known.graph = found.graph  # only this has the scalars' values
            thread.ran = thread.history  # surer than a signature, but not every engine logs it

    def _take_traceback(self, record: Record, thread: Thread) -> None:
        """A record may hold several. Each one's first line is its innermost, with the reason."""
        if any(FROM_A_STUB in line for line in record.lines):
            self.had_stub_driver = True
            return
        is_inside = False
        for line in record.lines:
            if not self._circumstances.card and (capability := CAPABILITY.search(line)):
                self._circumstances.card = cards.of_capability(int(capability[1]))
            status = STATUS.search(line)
            if status and not is_inside:
                is_harmless = status[1] == "Warning"
                _keep(thread.history.refusals if is_harmless else thread.history.errors, status[2])
            is_inside = status is not None
            if record.level == "E" or "ARCH_MISMATCH" not in line:  # other cards' engines say that
                head, mark, source_code = line.partition("Reason:")
                said = head + mark + source_code.replace("CUDNN_STATUS_", "")
                _keep(self.errors if record.level == "E" else self.warnings, said)

    def _take_execution(self, whole: str, thread: Thread) -> None:
        thread.count_execution()
        logged = _signature_of_text(whole)
        if engine := re.search(r"engine_id: [^;]*; val=(\d{1,9})", whole):
            thread.engine = int(engine[1])
        # The fullest match; of several, the one that was mentioned last.
        matches = [
            (len(signature), history is thread.history, number)
            for number, (signature, history) in enumerate(self._signatures)
            if signature <= logged
        ]
        if matches:
            thread.ran = thread.history = self._signatures[max(matches)[2]][1]
