"""`make sanitize`: runs lessons under compute-sanitizer's memcheck, and records the result."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from course import build, lessons, machine, paths, process, runner, toolchain
from course.commands import Request
from course.lessons import Lesson
from course.transcript import Transcript
from course.verdict import CourseError, Verdict

# API errors are left out: cuDNN makes failing driver calls on purpose when it tries an engine.
FLAGS = ["--tool=memcheck", "--leak-check=full", "--report-api-errors=no", "--error-exitcode=1"]


def find_tool() -> str:
    beside_nvcc = str(toolchain.nvcc().root / "bin")
    tool = shutil.which("compute-sanitizer", path=beside_nvcc) or shutil.which("compute-sanitizer")
    if tool is None:
        raise CourseError("compute-sanitizer was not found; it comes with the full CUDA toolkit")
    return tool


def record(tool: str, lesson: Lesson) -> bool:
    """A run with findings is printed, and leaves the earlier transcript in place."""
    lines: list[str] = []
    with paths.locked(runner.Program.of(lesson).dump):
        code = process.run([tool, *FLAGS, lesson.binary], lines.append)
    if code not in (0, 77):
        print("\n".join(lines))
        return False
    # The lesson's own lines are left out, since its timings mean nothing under the tool.
    kept = [line for line in lines if line.startswith("=====")]
    kept += [line for line in lines if Verdict.parse(line)]
    header = machine.header(f"make sanitize LESSON={lesson.number}")
    header["sources"] = lessons.source_hash(lesson.source)
    path = machine.evidence_folder() / "memcheck" / f"{lesson.name}.txt"
    Transcript(path, header, [machine.with_placeholders(line) for line in kept]).write()
    print(f"clean {paths.shown(path)}")
    return True


def main(request: Request) -> int:
    """No time is kept, so lessons may share the GPU; the tool spends most of its time on a core."""
    tool = find_tool()
    build.build_lessons(request.lessons)
    with ThreadPoolExecutor(build.gpu_workers()) as pool:
        jobs = {each.name: pool.submit(record, tool, each) for each in request.lessons}
    failed = [name for name, job in jobs.items() if not job.result()]
    verdict = (
        Verdict("FAIL", f"memcheck: {', '.join(failed)}") if failed else Verdict("PASS", "clean")
    )
    print(verdict)
    return verdict.exit_code
