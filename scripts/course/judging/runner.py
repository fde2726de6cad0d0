"""Lesson 25's program as a server of plans and runs; common/explain/server.h has the requests."""

import contextlib
import json
import select
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from course import paths
from course.graphs import call_file
from course.graphs.form import Graph
from course.judging.faults import Fault, Policy, Reading
from course.verdict import CourseError

PATIENCE_SECONDS = 60
KERNEL_SECONDS = 20
HUNG = "it hung"
WITHOUT_RISK = ("faults", "policy", "graph")  # requests that neither plan nor run


class Refused(Exception):
    """By cuDNN or by the library, with a reason."""


class Failed(Exception):
    """A call failed, a kernel faulted or hung, or the process crashed."""


class GpuLost(CourseError):
    """Even a new process cannot use it, so that no further graph may be put to it."""


@dataclass(frozen=True)
class Config:
    engine: int
    knobs: str
    notes: str
    compiles: bool
    tf32: bool
    varies: bool
    fault: str  # its name in the table, or nothing


class Runner:
    """A failure costs the process, and the next request starts another."""

    def __init__(self, binary: Path, folder: Path, card: str = "") -> None:
        self._command = [str(binary), f"--serve={folder}", *[f"--gpu={card}"] * bool(card)]
        self._folder = folder
        self._process: subprocess.Popen[bytes] | None = None
        self._has_graph = False

    def stop(self, patience: float = 0) -> None:
        process, self._process, self._has_graph = self._process, None, False
        if process:
            with process:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(patience)
                process.kill()

    def _answer(self, request: str) -> dict[str, Any]:
        if self._process is None:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(
                self._command, bufsize=0, stdin=pipe, stdout=pipe, cwd=paths.ROOT
            )
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        with contextlib.suppress(BrokenPipeError):  # its last words say why
            requests.write(f"{request}\n".encode())
        line, verb = b"", request.split()[0]
        seconds = KERNEL_SECONDS if verb == "run" else PATIENCE_SECONDS
        while not line.startswith(b'{"'):  # a kernel or cuDNN may print, too
            if not select.select([answers], [], [], seconds)[0]:
                self.stop()
                return {"lost" if verb in WITHOUT_RISK else "failed": f"{HUNG} for {seconds} s"}
            if not (line := answers.readline()):
                code = self._process.wait()
                return {"failed": signal.strsignal(-code) if code < 0 else f"exit code {code}"}
        answer: dict[str, Any] = json.loads(line)
        return answer

    def _ask(self, *words: object) -> dict[str, Any]:
        answer = self._answer(" ".join(map(str, words)))
        if "lost" in answer:
            self.stop()
            raise GpuLost(f"the GPU cannot be used: {answer['lost']}")
        if "failed" in answer:
            self.stop(patience=PATIENCE_SECONDS)  # the driver cleans up after the fault meanwhile
            raise Failed(answer["failed"])
        if "refused" in answer:
            raise Refused(answer["refused"])
        return answer

    def _ask_of_graph(self, *words: object) -> dict[str, Any]:
        if not self._has_graph:
            self._ask("graph")
            self._has_graph = True
        return self._ask(*words)

    def faults(self) -> list[Fault]:
        return [Fault(**each) for each in self._ask("faults")["faults"]]

    def policy(self, words: Sequence[str]) -> Policy:
        return Policy(**self._ask("policy", *words))

    def load(self, graph: Graph, to_run: bool = True) -> Reading:
        (self._folder / "calls").write_text(call_file.text_of(graph, to_run))
        self._has_graph = False
        reading = Reading(**self._ask("graph"))
        self._has_graph = True
        return reading

    def first_plan(self, policy: Sequence[str]) -> Config:
        return Config(**self._ask_of_graph("first", *policy))

    def ranked(self, policy: Sequence[str]) -> list[Config]:
        return [Config(**each) for each in self._ask_of_graph("rank", *policy)["configs"]]

    def build(self, config: Config, policy: Sequence[str]) -> None:
        self._ask("build", self.ranked(policy).index(config))

    def run(self, memory: bytes, places: Mapping[int, int]) -> tuple[bytes, bool]:
        """The newest plan. Returns the memory after it, and whether it overran its workspace."""
        (self._folder / "memory").write_bytes(memory)
        answer = self._ask("run", *(number for place in places.items() for number in place))
        return (self._folder / "result").read_bytes(), answer["overran_workspace"]


@contextlib.contextmanager
def started(binary: Path, card: str = "") -> Iterator[Runner]:
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(binary, Path(folder), card)
        try:
            yield runner
        finally:
            runner.stop()
