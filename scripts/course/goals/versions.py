"""`make versions`: builds, plans and replays every lesson on another cuDNN than the default."""

from concurrent.futures import ThreadPoolExecutor

from course import paths
from course.goals.request import Request
from course.lessons import Lesson
from course.pages import operation_table
from course.running import profiles, runner
from course.tools import build, install, pins, toolchain
from course.transcripts import planning
from course.verdict import CourseError, Verdict


def _replay(lesson: Lesson) -> str:
    version, profile = toolchain.dotted(toolchain.cudnn().version), profiles.find(profiles.DEFAULT)
    program = runner.Program(lesson, lesson.source, paths.BUILD / f"cudnn-{version}" / lesson.name)
    sources = planning.sources_of(lesson, profile)
    ran = runner.run(program, ["--gpu", profile.name])
    outcome = planning.outcome_of(ran.lines)
    planning.VERSIONS.put(lesson, version, {"sources": sources, "outcome": outcome})
    detail = {"failed": f"\n{ran.text}", "skipped": f": {ran.lines[-1]}"}.get(outcome, "")
    print(f"{lesson.name}: {outcome}{detail}\n", end="")
    return outcome


def _replay_all(request: Request) -> int:
    version = toolchain.dotted(toolchain.cudnn().version)
    print(f"cuDNN {version}, planning for {profiles.DEFAULT}")
    if unlisted := operation_table.unlisted():
        print(f"docs/operations.md does not list these operation types: {', '.join(unlisted)}")
    with ThreadPoolExecutor(build.cores()) as pool:
        outcomes = dict(zip(request.lessons, pool.map(_replay, request.lessons), strict=True))
    if failed := [lesson.name for lesson, outcome in outcomes.items() if outcome == "failed"]:
        raise CourseError(f"neither planned nor skipped on cuDNN {version}: {', '.join(failed)}")
    skipped = list(outcomes.values()).count("skipped")
    counts = f"{len(outcomes) - skipped} planned and replayed on cuDNN {version}, {skipped} skipped"
    print(Verdict("PLANNED", f"{counts}; no kernel ran"))
    return 0


def main(request: Request) -> int:
    if toolchain.setting("CUDNN_HOME"):
        return _replay_all(request)
    with toolchain.using_cudnn(*install.cudnn_releases([max(pins.CUDNN_RELEASES)])):
        return _replay_all(request)
