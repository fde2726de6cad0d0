"""`make bench`."""

import itertools
from collections.abc import Iterator
from functools import partial

import torch

from course import paths
from course.bench import peers, run
from course.bench.case import cases_of
from course.bench.results import Results
from course.goals.request import Request
from course.pages import benchmark, update
from course.tools import install, toolchain
from course.transcripts import machine, recording
from course.transcripts.recording import Job
from course.verdict import CourseError, Verdict


def _jobs(request: Request, results: Results) -> Iterator[Job]:
    for lesson in request.lessons:
        asked = [
            each for each in cases_of(lesson) if not each.only_with or request.has(each.only_with)
        ]
        for _, group in itertools.groupby(asked, lambda case: case.args):
            cases = list(group)
            record = partial(run.record, lesson, cases, results)
            yield Job(cases[0].name, lesson, partial(run.is_current, cases, results), record)


def main(request: Request) -> int:
    major, minor, patch = toolchain.cudnn().version
    if torch.backends.cudnn.version() != major * 10000 + minor * 100 + patch:
        raise CourseError("the lessons and PyTorch would use different cuDNNs; unset CUDNN_HOME")
    install.try_for(["transformers"])  # a peer's process cannot restart itself to install it
    results = Results.read(machine.evidence_folder())
    jobs = list(_jobs(request, results))
    if not jobs:
        print(Verdict("SKIP", "no benchmark case belongs to that lesson"))
        return 0
    with peers.timing_alone():
        run.measure_ceilings(results)
    with peers.processes():
        failed = recording.run_jobs("bench", jobs, request.has("--stale"))
    print(benchmark.table_of(results))
    if failed:
        raise CourseError(f"not timed: {', '.join(failed)}")
    timed = {case.name for lesson in request.lessons for case in cases_of(lesson)}
    if lost := [row.case for row in results.rows if row.case in timed and row.tuning_lost]:
        raise CourseError(f"tuning lost to the first-ranked plan: {', '.join(lost)}")
    update.refresh(paths.ROOT / "docs" / "performance.md")
    print(Verdict("PASS", f"checked, timed and written to {paths.shown(results.folder)}/bench.csv"))
    return 0
