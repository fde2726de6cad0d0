"""What `make evidence`, `make sanitize` and `make bench` share: which runs to make, and how."""

import itertools
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from course import paths
from course.lessons import Lesson
from course.running import cross_check
from course.running.runner import Outcome
from course.tools import build
from course.transcripts import machine, transcript
from course.transcripts.transcript import Transcript
from course.verdict import CourseError


@dataclass(frozen=True)
class Job:
    name: str
    lesson: Lesson | None  # None for a script
    is_current: Callable[[], bool]  # whether this machine's record of it is of today's code
    record: Callable[[], bool]  # keeps its result at once; False if it failed


class Journal:
    """The jobs that an unfinished command has recorded, so that the same command can skip them."""

    def __init__(self, goal: str) -> None:
        self._folder = paths.BUILD / "unfinished" / f"{goal}-{machine.evidence_folder().name}"

    def has(self, job: Job) -> bool:
        return (self._folder / job.name).exists()

    def add(self, job: Job) -> None:
        paths.write_text(self._folder / job.name, "")

    def forget(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            (self._folder / job.name).unlink(missing_ok=True)


def say(line: str) -> None:
    sys.stdout.write(f"{line}\n")  # in one piece, since other threads print too


def _attempt(job: Job) -> bool:
    started = time.monotonic()
    try:
        recorded = job.record()
    except (CourseError, RuntimeError, KeyError) as error:  # the other jobs can still run
        say(f"{job.name}: {error!r}")
        recorded = False
    say(f"{job.name}: {'' if recorded else 'not '}recorded, {time.monotonic() - started:.0f} s")
    return recorded


def run_jobs(goal: str, jobs: Sequence[Job], only_stale: bool) -> list[str]:
    """Returns the names of those that failed. A lesson's jobs run in order, and lessons at once."""
    journal = Journal(goal)
    due = [job for job in jobs if not ((only_stale or journal.has(job)) and job.is_current())]
    say(f"{len(due)} of {len(jobs)} to record; {len(jobs) - len(due)} are current already")
    build.build_lessons(list(dict.fromkeys(job.lesson for job in due if job.lesson)))
    cross_check.spare_cores()
    failed: list[str] = []
    interrupted = False

    def in_order(group: list[Job]) -> None:
        for job in itertools.takewhile(lambda _: not interrupted, group):
            if _attempt(job):
                journal.add(job)
            else:
                failed.append(job.name)

    groups = [list(group) for _, group in itertools.groupby(due, lambda job: job.lesson)]
    # Those with the most jobs first, and among equals the later lessons, which take longer.
    longest_first = sorted(groups, key=len)[::-1]
    with ThreadPoolExecutor(build.gpu_workers()) as pool:
        try:
            list(pool.map(in_order, longest_first))
        finally:
            interrupted = True
    if not failed:
        journal.forget(jobs)
    return failed


def is_current(name: str, folder: str = "") -> bool:
    try:
        return not Transcript.read(machine.evidence_folder() / folder / f"{name}.txt").stale
    except (OSError, CourseError):
        return False


def record(
    name: str,
    command: str,
    run: Callable[[], Outcome],
    folder: str = "",
    kept: Sequence[str] = ("PASS", "SKIP"),
) -> bool:
    """Turns a run into a transcript. One with another verdict leaves the earlier one in place."""
    before = transcript.fingerprint_of(name)
    outcome = run()
    if outcome.word not in kept:
        say(outcome.text)
        return False
    if transcript.fingerprint_of(name) != before:
        raise CourseError(f"a source of {name} changed during the run")
    sources = transcript.fingerprint_of(name, transcript.operations_in(outcome.lines))
    header = {**machine.header(command), "sources": sources}
    path = machine.evidence_folder() / folder / f"{name}.txt"
    Transcript(path, header, [machine.with_placeholders(line) for line in outcome.lines]).write()
    say(f"{outcome.word} {paths.shown(path)}")
    return True
