"""`make evidence`: records what each lesson prints on this GPU."""

import shlex
from functools import partial

from course.goals import bridges, check_examples
from course.goals.request import Request
from course.lessons import Lesson
from course.running import runner
from course.tools import install
from course.transcripts import recording, transcript
from course.transcripts.recording import Job
from course.verdict import Verdict


def record(lesson: Lesson, name: str, args: list[str]) -> bool:
    command = f"make run LESSON={lesson.number}" + (f' ARGS="{shlex.join(args)}"' if args else "")
    return recording.record(name, command, lambda: runner.run(runner.Program.of(lesson), args))


def jobs_of(request: Request) -> list[Job]:
    """Without LESSON, those of `make pytorch`, `make frontend` and `make check` too."""
    jobs = [
        Job(name, lesson, partial(recording.is_current, name), partial(record, lesson, name, args))
        for lesson in request.lessons
        for name, args in lesson.recorded_runs().items()
    ]
    if request.has("--default-runs"):
        return [job for job in jobs if job.lesson and job.name == job.lesson.name]
    if not request.named:
        install.try_for(["frontend"])
        jobs += [
            Job(name, None, partial(recording.is_current, name), partial(bridges.record, name))
            for name in transcript.SCRIPTS
        ]
        jobs += check_examples.jobs()
    return jobs


def main(request: Request) -> int:
    if failed := recording.run_jobs("evidence", jobs_of(request), request.has("--stale")):
        print(Verdict("FAIL", f"not recorded: {', '.join(failed)}"))
        return 1
    print(Verdict("PASS", "recorded; `make pages` brings the docs up to date"))
    return 0
