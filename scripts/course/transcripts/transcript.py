"""A transcript: a header, a blank line, then what a run on a GPU printed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from course import lessons, paths
from course.transcripts import fingerprint
from course.verdict import CourseError, Verdict

FORMAT = "1"
REQUIRED = ("date", "command", "gpu", "cudnn runtime", "sources")
# The transcripts that are of no lesson, by the make goal that prints them.
SCRIPTS = {
    "pytorch": paths.ROOT / "scripts" / "cudnn_under_pytorch.py",
    "frontend": paths.ROOT / "scripts" / "through_the_frontend.py",
}
CHECK = "check"  # the subject of that goal's transcripts, one for each example
CHECKED_EXAMPLES = paths.ROOT / "examples" / "check"


def fingerprint_of(name: str, operations: Sequence[str] = ()) -> str:
    """Of all that the transcript of that name depends on."""
    subject = name.partition(".")[0]
    if subject != CHECK:
        return fingerprint.of(SCRIPTS.get(subject) or lessons.find(subject).source, operations)
    scripts = paths.ROOT / "scripts"
    modules = [*scripts.glob("course/checking/*.py"), *scripts.glob("course/judging/*.py")]
    examples = [each for each in CHECKED_EXAMPLES.iterdir() if each.is_file()]
    return fingerprint.of(scripts / "recorder/recorder.cpp", further=modules + examples)


def operations_in(lines: Sequence[str]) -> list[str]:
    """Those that the run's cross-check computed."""
    return re.findall(r"^  cpu: (\w+), \d+ compared", "\n".join(lines), re.MULTILINE)


@dataclass(frozen=True)
class Transcript:
    path: Path
    header: dict[str, str]
    lines: list[str]

    @staticmethod
    def read(path: Path) -> "Transcript":
        head, _, body = paths.read_text(path).partition("\n\n")
        header = dict(re.findall(r"^([a-z ]+): (.*)$", head, re.MULTILINE))
        lines = body.rstrip("\n").split("\n")
        if header.get("format", FORMAT) != FORMAT:
            raise CourseError(
                f"{paths.shown(path)} has format {header['format']}; this course reads {FORMAT}"
            )
        if any(name not in header for name in REQUIRED) or not Verdict.parse(lines[-1]):
            raise CourseError(f"{paths.shown(path)} is truncated or is no transcript")
        if lines[-1].startswith("VERDICT: PASS") and re.search(r"^check .*: FAILED", body, re.M):
            raise CourseError(
                f"{paths.shown(path)} is damaged: it passes, with a check that failed"
            )
        return Transcript(path, header, lines)

    def write(self) -> None:
        head = "".join(f"{name}: {value}\n" for name, value in self.header.items())
        paths.write_text(self.path, f"format: {FORMAT}\n{head}\n" + "\n".join(self.lines) + "\n")

    @property
    def passed(self) -> bool:
        return self.lines[-1].startswith("VERDICT: PASS")

    @property
    def stale(self) -> bool:
        return self.header["sources"] != fingerprint_of(self.path.name, operations_in(self.lines))


def best(name: str, gpu: str | None = None) -> Transcript | None:
    """Of a run's transcripts: this GPU's, a current one, one that passed, the newest cuDNN's."""

    def merit(each: Transcript) -> tuple[bool, bool, bool, list[int], str]:
        version = [int(part) for part in re.findall(r"\d+", each.header["cudnn runtime"])]
        return each.header["gpu"] == gpu, not each.stale, each.passed, version, each.header["date"]

    found = [Transcript.read(path) for path in sorted(paths.EVIDENCE.glob(f"*/{name}.txt"))]
    return max(found, key=merit, default=None)
