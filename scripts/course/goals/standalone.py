"""`make standalone`: a lesson as one file, with common/ and the GPU profiles inlined."""

import re
from pathlib import Path

from course import lessons, paths
from course.explain import program
from course.explain.objections import Objections
from course.goals.request import Request
from course.graphs import recorded
from course.lessons import Lesson
from course.running import profiles
from course.running.runner import Program
from course.tools import build

INCLUDES_DEFINITIONS = re.compile(r'\n#ifndef COURSE_COMPILED\n#include ".*"\n#endif\n')


def _inlined(header: Path, seen: set[Path]) -> str:
    """The headers that it needs and that have not been seen, then the header itself."""
    if header in seen:
        return ""
    seen.add(header)
    text = INCLUDES_DEFINITIONS.sub("", paths.read_text(header)).replace("#pragma once\n", "")
    needed = [lessons.included(header, name) for name in lessons.LOCAL_INCLUDE.findall(text)]
    before = "".join(_inlined(each, seen) for each in needed)
    return f"{before}// ---- {paths.shown(header)} ----\n{lessons.LOCAL_INCLUDE.sub('', text)}\n"


def text_of(lesson: Lesson) -> str:
    """Only what C++ must see first stands before the lesson; the definitions come after it."""
    seen: set[Path] = set()
    body = _inlined(lesson.source, seen)
    for header in filter(lessons.holds_definitions, lessons.sources_of(lesson.source)):
        body += _inlined(header, seen)
    cards = ", \\\n".join(
        f'  {{"{each.name}", R"json({each.json})json"}}' for each in profiles.every()
    )
    opening = paths.read_text(lesson.source).partition("\n\n")[0]
    rest = (
        f"//   nvcc -std=c++20 -O2 {lesson.name}.cu -l:libcudnn.so.9 -o {lesson.name}\n"
        f"//\n{opening}\n\n#define COURSE_BUILT_IN_PROFILES \\\n{cards}\n\n{body}"
    )
    start = rest[: rest.index(f"// ---- {paths.shown(lesson.source)}")].count("\n") + 2
    return f"// Lesson {lesson.name} in one file. Its own code starts at line {start}.\n{rest}"


def raw_text_of(lesson: Lesson) -> str:
    graph = recorded.first_of_lesson(Program.of(lesson))
    explain = lessons.find("explain")
    build.build_lessons([explain])
    objections = Objections.to(graph, explain.binary, policy=[])
    return program.text_of(graph, f"The first graph of lesson {lesson.name}", objections)


def main(request: Request) -> int:
    for lesson in request.named or [request.lesson]:
        raw = request.has("--raw")
        target = paths.BUILD / "standalone" / f"{lesson.name}{'.raw' * raw}.cu"
        paths.write_text(target, raw_text_of(lesson) if raw else text_of(lesson))
        start = "" if raw else "where it starts and "
        print(f"wrote {paths.shown(target)}; its first lines say {start}how to build")
    return 0
