"""`make lint`: clang-format and clang-tidy on all C++, ruff on all Python, mypy on the source."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from course import paths
from course.goals.request import Request
from course.tools import build, tidy
from course.verdict import CourseError

CPP_FOLDERS = ("common", "examples", "lessons", "scripts", "tests")


def _files(*patterns: str) -> list[Path]:
    return sorted(path for pattern in patterns for path in paths.ROOT.glob(pattern))


def _beyond_the_lessons() -> list[Path]:
    # A probe's macros would reach the probes after it.
    probes = [
        file for file in _files("tests/probes/*.cpp") if "#define" not in paths.read_text(file)
    ]
    programs = _files("scripts/*/*.cpp", "tests/**/*.cpp", "examples/*/*.cpp")
    others = [file for file in programs if file not in probes]
    return [tidy.joined_programs("probes", probes), *others]


def _tidy_commands(request: Request) -> list[list[str]]:
    """The longest come first."""
    folders = [paths.shown(lesson.folder) for lesson in request.lessons]
    in_challenges = _files(*(f"{folder}/challenge/*.c*" for folder in folders))
    handouts = [file for file in in_challenges if file.name == "challenge.cu"]
    finished = [file for file in in_challenges if file not in handouts]
    definitions = _files("common/**/*-inl.h", *(f"{folder}/*-inl.h" for folder in folders))
    programs = [] if request.named else _beyond_the_lessons()
    # A lesson cannot be joined, since it writes out functions that the library also has.
    programs += [lesson.source for lesson in request.lessons]
    return [
        tidy.command(tidy.joined_headers("definitions", definitions)),
        tidy.command(tidy.joined_programs("challenges", finished)),
        tidy.command(tidy.joined_programs("handouts", handouts), without="misc-unused-parameters"),
        *(tidy.command(file, without=tidy.SLOWEST_CHECK) for file in programs),
    ]


def _passes(command: list[str]) -> bool:
    done = subprocess.run(command, cwd=paths.ROOT, capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout + done.stderr, end="")
    return done.returncode == 0


def main(request: Request) -> int:
    """With LESSON, clang-tidy, the slow one, leaves out the other lessons and the tests."""
    for tool in ("clang-format", "clang-tidy"):
        if not shutil.which(tool):
            raise CourseError(f"make lint needs {tool} 14 or newer, from your distribution")
    cpp = _files(*(f"{folder}/**/*.{end}" for folder in CPP_FOLDERS for end in ("h", "cpp", "cu")))
    python = [sys.executable, "-m"]
    checks = [
        *_tidy_commands(request),
        ["clang-format", "--dry-run", "-Werror", *map(paths.shown, cpp)],
        [*python, "ruff", "check", "."],
        [*python, "ruff", "format", "--check", "."],
        [
            *python,
            "mypy",
            "scripts",
            *map(paths.shown, _files("lessons/*/*.py", "examples/*/*.py")),
        ],
    ]
    with ThreadPoolExecutor(build.cores()) as pool:
        failures = list(pool.map(_passes, checks)).count(False)
    print(f"lint: {failures} of {len(checks)} checks failed")
    return int(failures > 0)
