"""Puts a problem to lesson 25's program, which takes the walk, and gets its answer as JSON."""

import hashlib
import json
import shlex
import struct
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from course import paths
from course.explain.finding import Finding
from course.graphs import call_file, cudnn_json, likeness, nearby, recorded
from course.graphs.form import Graph
from course.graphs.recorded import Typed
from course.verdict import CourseError, ToolLimit

Answer = dict[str, Any]  # with the keys of --json
NO_SEARCH = "--search-budget=0"
SEARCH_SECONDS = 12


def command_for(words: Sequence[str]) -> str:
    """Quoted twice: the shell unquotes ARGS, and the course then splits it as a shell would."""
    return f"make explain ARGS={shlex.quote(shlex.join(words))}"


def _unasked(obstacle: CourseError) -> Answer:
    return {
        **dict.fromkeys(("command", "gpu", "output")),
        **{key: [] for key in ("engines", "reasons", "nearby", "warnings")},
        "verdict": obstacle.word,
        "detail": str(obstacle),
        "stage": "input",
        "cause": "tool limit" if isinstance(obstacle, ToolLimit) else "bad input",
        "cause_in_words": str(obstacle),
        "search_complete": True,
    }


def saved(graph: Graph) -> str:
    """A graph that cannot be typed gets a file, so that there is a command for it too."""
    text = json.dumps(cudnn_json.written(graph)) + "\n"
    path = paths.BUILD / "explain" / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.json"
    paths.write_text(path, text)
    return paths.shown(path)


@dataclass(frozen=True)
class Asker:
    binary: Path
    card: str  # empty for this machine's
    policy: list[str]
    release: str = ""  # of cuDNN, if several are compared

    @property
    def column(self) -> str:
        return self.release or self.card

    @property
    def _further(self) -> list[str]:
        return self.policy + [f"--gpu={self.card}"] * bool(self.card)

    def typed(self, words: Sequence[str], *overruling: str) -> Answer:
        command = [str(self.binary), *words, *self._further, *overruling, "--json"]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, cwd=paths.ROOT
        )
        lines = [line for line in done.stdout.splitlines() if line.startswith(b'{"format"')]
        if not lines:
            raise CourseError(f"{paths.shown(self.binary)} gave no answer: {done.stdout[-200:]!r}")
        answer: Answer = json.loads(lines[-1])
        del answer["format"]
        return answer

    def described(self, words: Sequence[str]) -> Typed:
        """--deterministic changes attention's backward graph."""
        policy = [each for each in self.policy if each.startswith("--deterministic")]
        return recorded.of_typed_problem(self.binary, [*words, *policy])

    def general(self, graph: Graph, *further: str, to_run: bool = False) -> Answer:
        """cuDNN gets the graph as it is. Its likeness only brings rules and warnings along."""
        with tempfile.NamedTemporaryFile("w", suffix=".calls") as file:
            file.write(call_file.text_of(graph, to_run))
            file.flush()
            like, calls = likeness.of(graph), f"--calls={file.name}"
            answer = self.typed(like.words, calls, *further)
            if answer["verdict"] == "INVALID":  # no rule for typed problems may refuse it
                like = likeness.unlike_any(graph)
                answer = self.typed(like.words, calls, *further)
        if like.words[0] != "attention":  # whose last operation need not be the one that writes O
            answer["output"] = list(graph.operations[-1].outputs[0].dims)
        if not like.exact:
            answer["command"] = None
        return answer

    def _typed_forms(self, words: list[str]) -> list[Answer]:
        typed = self.typed(words, "--budget=0")
        if typed["verdict"] not in ("PASS", "PLANNED"):
            return list(typed["nearby"])
        change = "16-byte alignment, and the usual sizes and types between the operations"
        return [{"change": change, "command": typed["command"]}]

    def _general_forms(self, graph: Graph, answer: Answer) -> list[Answer]:
        deadline = time.monotonic() + SEARCH_SECONDS

        def plans(form: Graph) -> bool:
            if time.monotonic() > deadline:
                answer["search_complete"] = False
                return False
            try:
                return bool(self.general(form, NO_SEARCH)["verdict"] == "PLANNED")
            except struct.error:  # the change took a stride past 64 bits
                return False

        return [
            {"change": name, "command": command_for([saved(form), *self._further])}
            for name, form in nearby.forms_that_plan(graph, plans)
        ]

    def about(self, finding: Finding) -> Answer:
        if finding.obstacle:
            return _unasked(finding.obstacle)
        if not finding.graph:
            return self.typed(finding.words)
        answer = self.general(finding.graph)
        if answer["verdict"] == "UNSUPPORTED" and NO_SEARCH not in self.policy:
            if answer["command"]:
                answer["nearby"] = self._typed_forms(likeness.of(finding.graph).words)
            else:
                answer["nearby"] = self._general_forms(finding.graph, answer)
            answer["detail"] += "".join(
                f"; {each['change']} would plan" for each in answer["nearby"]
            )
        return answer
