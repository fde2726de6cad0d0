"""A benchmark case. A lesson lists its cases as CASES, in a bench_*.py file in its own folder."""

import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from course import lessons
from course.lessons import Lesson

# Returns the outputs by their names in the dump; those that it leaves out are not compared.
Peer = Callable[[], Mapping[str, Tensor]]

# Takes the dump's inputs (float64, on the GPU) and attributes, so both sides get the same data.
PeerMaker = Callable[[dict[str, Tensor], dict[str, Any]], dict[str, Peer]]


@dataclass(frozen=True)
class Case:
    name: str
    about: str  # the problem, for the docs
    args: str  # the lesson's flags
    timing: str  # the label given to Lesson::time
    flops: float
    bytes: float  # each input read once and each output written once
    peers: PeerMaker | None = None
    check: str | None = None  # the label of a dumped check, if it is not `timing`
    own_peers: dict[str, str] = field(default_factory=dict)  # peer -> a timing of the same run
    tuned: bool = False  # the run then also times "<timing>, untuned", which must not be faster
    unit: str = "bf16"  # what does the arithmetic, for the floor: bf16 (fp16 too), fp8, tf32, fp32
    runs: int = 1  # an odd number; with more than one, the pages show the ratio's spread
    only_with: str = ""  # for a case that takes minutes: the switch in ARGS that asks for it


def cases_of(lesson: Lesson) -> list[Case]:
    files = sorted(lesson.folder.glob("bench_*.py"))
    return [case for file in files for case in runpy.run_path(str(file))["CASES"]]


def every_case() -> dict[str, Case]:
    return {case.name: case for lesson in lessons.every() for case in cases_of(lesson)}
