"""A reader's copy of an exercise, which may outlive the lesson that it was made from."""

import contextlib
import io
import itertools
import os
from pathlib import Path

from course import lessons, paths
from course.practice.exercise import Exercise
from course.tools import compiler, toolchain
from course.verdict import CourseError


def _as_handed_out(exercise: Exercise) -> Path:
    """If this builds and the reader's copy does not, the errors are the reader's to see."""
    return exercise.program.source.with_name(".handed-out")


def write_new(exercise: Exercise) -> None:
    for path in (_as_handed_out(exercise), exercise.program.source):
        paths.write_text(path, exercise.broken_source())


def _missing_header(source: Path) -> str | None:
    names = lessons.LOCAL_INCLUDE.findall(paths.read_text(source))
    ours = (lessons.included(source, name) for name in names if name.startswith("../../"))
    return next((header.name for header in ours if not header.is_file()), None)


def _compiles(source: Path) -> bool:
    output = paths.BUILD / "exercises" / f".{source.parent.name}{source.name}.o"
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            compiler.compile_object([source], output, toolchain.LESSON_LEVEL)
    except CourseError:
        return False
    return True


def why_outdated(exercise: Exercise) -> str | None:
    """Why the copy does not build, if a change of the course is to blame."""
    copy, original = exercise.program.source, _as_handed_out(exercise)
    if original.exists():
        is_todays = paths.read_text(original) == exercise.broken_source()
        if is_todays or _compiles(original) or _compiles(copy):
            return None
    if header := _missing_header(original if original.exists() else copy):
        return f"it includes {header}, which is gone"
    return "what it calls in common/ has changed" if original.exists() else None


def set_aside(exercise: Exercise) -> Path:
    copy = exercise.program.source
    names = (copy.with_suffix(f".old-{number}.cu") for number in itertools.count(1))
    return copy.rename(next(name for name in names if not os.path.lexists(name)))
