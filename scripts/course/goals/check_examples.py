"""`make check ARGS=--record`: its transcripts, on the programs in examples/check."""

import multiprocessing
import shlex
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from course import paths
from course.goals.request import Request
from course.running import turns
from course.running.runner import Outcome
from course.tools import build, driver, install
from course.transcripts import recording, transcript
from course.transcripts.recording import Job
from course.verdict import Invalid, Verdict


@dataclass(frozen=True)
class Example:
    file: str
    args: str = ""
    verdict: str = "PASS"  # FAIL for one that shows a fault

    def program(self) -> Path:
        source = transcript.CHECKED_EXAMPLES / self.file
        if source.suffix == ".py":
            return source
        build.program(source, paths.BUILD / source.stem)
        return paths.BUILD / source.stem


EXAMPLES = {
    "check.resnet50": Example("resnet50_step.py"),
    "check.resnet50-100-steps": Example("resnet50_step.py", "--steps 100"),
    "check.transformer": Example("transformer_step.py"),
    "check.masked-attention": Example("masked_attention.py", verdict="FAIL"),
    "check.misread-broadcast": Example("misread_broadcast.cpp", verdict="FAIL"),
}


def fresh_process() -> ProcessPoolExecutor:
    """A check reports its process's peak memory. A spawned one would inherit the recording's."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"))


def _outcome(example: Example) -> Outcome:
    from course.checking import command

    program, args = example.program(), shlex.split(example.args)
    with turns.alone(), tempfile.TemporaryFile("w+") as output:
        report = command.check(program, args, paths.ROOT, None, output.fileno())
        output.seek(0)
        lines = [*output.read().splitlines(), *report.lines(), str(report.verdict)]
    crashed = Verdict("INVALID", "the example did not end normally")
    return Outcome(lines, report.verdict if report.exit_code == 0 else crashed)


def _record(name: str, example: Example) -> bool:
    command = f"make check PROGRAM={paths.shown(example.program())}"
    command += f' ARGS="-- {example.args}"' * bool(example.args)
    with fresh_process() as apart:
        return recording.record(
            name, command, lambda: apart.submit(_outcome, example).result(), kept=(example.verdict,)
        )


def jobs() -> list[Job]:
    install.try_for(["processes", "pictures", "torchvision"])
    return [
        Job(name, None, partial(recording.is_current, name), partial(_record, name, example))
        for name, example in EXAMPLES.items()
    ]


def record_all(request: Request) -> int:
    if len(request.args) > 1 or not driver.gpu_name():
        raise Invalid("ARGS: make check takes --record only by itself, and on a GPU")
    failed = [job.name for job in jobs() if not job.record()]
    print(
        Verdict("FAIL", f"not recorded: {', '.join(failed)}")
        if failed
        else Verdict("PASS", "recorded")
    )
    return int(bool(failed))
