"""Builds a lesson, runs it, replays its graphs if there is no GPU, and cross-checks it."""

import concurrent.futures
import contextlib
import importlib
import re
import runpy
import shutil
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from io import BufferedRWPair
from pathlib import Path
from typing import Any

from course import paths
from course.lessons import Lesson
from course.running import process, turns
from course.running.calls import Call, Record
from course.tools import build, driver
from course.verdict import CourseError, Invalid, Verdict

# How a verdict ends when a problem was only planned, and so has no dump.
UNCHECKED = "nothing was checked"


@dataclass(frozen=True)
class Program:
    """A lesson, an edited copy of one, or an answer to its challenge."""

    lesson: Lesson
    source: Path
    binary: Path
    grader: Path | None = None  # for a challenge: the file that has main

    @staticmethod
    def of(lesson: Lesson) -> "Program":
        return Program(lesson, lesson.source, lesson.binary)

    @property
    def dump(self) -> Path:
        return self.binary.parent / "dumps" / self.lesson.name

    @contextlib.contextmanager
    def dumping(self) -> Iterator[None]:
        """One run at a time may write the dump. A run that is stopped leaves half of one."""
        with paths.locked(self.dump):
            try:
                yield
            finally:
                for partial in self.dump.parent.glob(f"{self.dump.name}.partial-*"):
                    shutil.rmtree(partial, ignore_errors=True)

    def build(self) -> None:
        build.program(self.source, self.binary, build.cores(), self.grader)


@dataclass
class Outcome:
    lines: list[str] = field(default_factory=list)  # ends with the verdict
    verdict: Verdict | None = None  # None only after --help

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    @property
    def text_before_verdict(self) -> str:
        return "\n".join(self.lines[:-1] if self.verdict else self.lines)

    @property
    def word(self) -> str:
        return self.verdict.word if self.verdict else ""

    @property
    def exit_code(self) -> int:
        return self.verdict.exit_code if self.verdict else 0


def uses_gpu(args: Sequence[str]) -> bool:
    profile_named = any(re.match(r"--gpu(=|$)", word, re.IGNORECASE) for word in args)
    return not profile_named and driver.gpu_name() is not None


def _hooks(lesson: Lesson, name: str) -> list[Callable[..., Any]]:
    modules = (runpy.run_path(str(file)) for file in sorted(lesson.folder.glob("prepare_*.py")))
    return [module[name] for module in modules if name in module]


def _prepared(lesson: Lesson, args: Sequence[str]) -> list[str]:
    """A lesson's prepare_*.py may make the files that it needs, and name them in its flags."""
    words = list(args)
    for prepare in _hooks(lesson, "prepare"):
        words = prepare(words)
    return words


def _concluded(
    program: Program, args: Sequence[str], verdict: Verdict, say: Callable[[str], None]
) -> Verdict:
    """The same file may go on from the dump of a run that passed, and overrule its verdict."""
    if program.grader or not verdict.succeeded:
        return verdict
    try:
        for conclude in _hooks(program.lesson, "conclude"):
            conclude(list(args), program.dump, say)
    except CourseError as error:
        return error.verdict
    return verdict


def _execute(
    program: Program,
    args: Sequence[str],
    say: Callable[[str], None],
    on_call: Callable[[Record, Call], None] | None,
) -> Verdict | None:
    try:
        args = args if program.grader else _prepared(program.lesson, args)
    except Invalid as error:
        return error.verdict
    verdicts: list[Verdict] = []

    def on_line(line: str) -> None:
        if verdict := Verdict.parse(line):
            verdicts.append(verdict)  # held back, since the cross-check may yet overrule it
        else:
            say(line)

    def listen(record: Record, call: Call, channel: BufferedRWPair) -> None:
        if on_call:
            on_call(record, call)
        if call["call"] == "replay":
            from course.replay import server

            server.serve(record, call, channel)

    # On a GPU the recorder stays out, so that it cannot touch the timings.
    recorded = on_call is not None or not uses_gpu(args)
    with turns.shared() if uses_gpu(args) else contextlib.nullcontext() as turn:
        code = process.run([program.binary, *args], on_line, listen if recorded else None, turn)
    if code < 0:
        return Verdict("FAIL", f"the lesson was ended by a signal: {signal.strsignal(-code)}")
    if (
        verdicts
        and verdicts[-1].word == "FAIL"
        and "the replay does not know" in verdicts[-1].detail
    ):
        return Verdict("SKIP", f"{verdicts[-1].detail}; a GPU is needed")
    if verdicts and (code == 0 or not verdicts[-1].succeeded):
        return verdicts[-1]
    if code == 0 and any(word.lower() in ("--help", "-h") for word in args):
        return None
    return Verdict("FAIL", f"the lesson ended with exit code {code} and no verdict to match")


def _cross_checked(program: Program, verdict: Verdict, say: Callable[[str], None]) -> Verdict:
    from course.running import cross_check, dump

    try:
        second = cross_check.check(dump.load(program.dump, program.source), say)
    except CourseError as error:
        return Verdict("FAIL", f"cross-check: {error}")
    return (
        Verdict(verdict.word, f"{verdict.detail}; PyTorch agrees") if second.succeeded else second
    )


def run(
    program: Program,
    args: Sequence[str] = (),
    echo: bool = False,
    on_call: Callable[[Record, Call], None] | None = None,
) -> Outcome:
    program.build()
    outcome = Outcome()

    def say(line: str) -> None:
        outcome.lines.append(line)
        if echo:
            print(line)

    manifest = program.dump / "manifest.json"
    with program.dumping():
        previous = manifest.stat().st_mtime_ns if manifest.exists() else None
        verdict = _execute(program, args, say, on_call)
        if verdict and verdict.succeeded:
            if manifest.exists() and manifest.stat().st_mtime_ns != previous:
                verdict = _concluded(program, args, _cross_checked(program, verdict, say), say)
            elif not (verdict.word == "PLANNED" and verdict.detail.endswith(UNCHECKED)):
                verdict = Verdict("FAIL", "the lesson left no dump for the cross-check")
    if verdict:
        say(str(verdict))
    outcome.verdict = verdict
    return outcome


def build_while_importing_pytorch(program: Program) -> None:
    """Each takes seconds on one core. With nothing to build, a bad flag is not kept waiting."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        job = pool.submit(program.build)
        with contextlib.suppress(concurrent.futures.TimeoutError):
            return job.result(timeout=0.5)
        print(f"building {paths.shown(program.source)}", file=sys.stderr)
        build.recorder()
        importlib.import_module("torch")
        return job.result()
