"""`make explain`. A typed problem goes straight to the lesson's binary, which is quickest."""

import os
import re
from pathlib import Path

from course import lessons, paths
from course.explain.options import HELP, Options
from course.goals.request import Request
from course.tools import build, install
from course.verdict import CourseError

IMPORT = r"(?m)^\s*(import|from) cudnn\b"


def _needs_the_judge(binary: Path, options: Options) -> bool:
    """The lesson runs only what it has a bound for."""
    if not (options.first and options.runs_kernels):
        return False
    from course.graphs import recorded

    try:
        return not recorded.of_typed_problem(binary, options.typed_words).bounded
    except CourseError:  # the lesson explains that better
        return False


def main(request: Request) -> int:
    lesson, options = lessons.find("explain"), Options.parse(request.args)
    build.program(lesson.source, lesson.binary, build.cores())
    os.chdir(paths.ROOT)
    if "help" in options.flags:
        print(HELP, end="\n\n", flush=True)
    is_typed = options.is_for_lesson_alone and not request.program
    if "help" in options.flags or (is_typed and not _needs_the_judge(lesson.binary, options)):
        card = [f"--gpu={each}" for each in options.cards if each]  # the later flag counts
        os.execv(lesson.binary, [str(lesson.binary), *request.args, *card])
    if request.program:
        install.try_for(["frontend"] * bool(re.search(IMPORT, paths.read_text(request.program))))

    from course.explain import command

    return command.run(lesson.binary, options, request.program)
