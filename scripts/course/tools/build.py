"""Builds the lessons, the recorder and the stand-in driver, each only when it is out of date."""

import functools
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from course import lessons, paths
from course.lessons import Lesson
from course.tools import compiler, driver, legacy_calls, toolchain

STAND_IN = Path("stand-in/libcuda.so.1")
COMMON = paths.ROOT / "common"
RECORDER = paths.ROOT / "scripts" / "recorder" / "recorder.cpp"
ALWAYS_WHOLE = ("guard", "explain", "gpt2")  # a program needs all of these, or none


def cores() -> int:
    return len(os.sched_getaffinity(0))


def gpu_workers() -> int:
    """How many lessons to run at once. Each may take 4 GB of the GPU's memory."""
    return max(1, min(cores(), (driver.gpu_bytes() or 40 << 30) // (5 << 30)))


def _definitions(*sources: Path) -> list[Path]:
    return [path for path in lessons.sources_of(*sources) if lessons.holds_definitions(path)]


def _all_rooms_mark() -> Path:
    """Left by a build of every lesson. Later programs then share that build's objects."""
    return compiler.objects_folder() / "all-rooms-whole"


def _is_whole(room: Path) -> bool:
    is_a_lessons = room.parent == paths.LESSONS
    return is_a_lessons or room.name in ALWAYS_WHOLE or _all_rooms_mark().exists()


def _with_whole_rooms(headers: list[Path]) -> list[Path]:
    rooms = filter(_is_whole, {header.parent for header in headers})
    members = [path for room in rooms for path in room.glob("*-inl.h")]
    grown = sorted({*headers, *_definitions(*members)})
    return grown if len(grown) == len(headers) else _with_whole_rooms(grown)


def _units(source: Path) -> dict[str, list[Path]]:
    """The definitions that a program needs, grouped as they are compiled.

    A room is four times as quick whole as header by header, since each header would repeat the work
    on the templates that they share. But a reader's first lesson needs only a few headers of it.
    """
    always = _definitions(COMMON / "run" / "lesson.h")
    units: dict[str, list[Path]] = {}
    for header in _with_whole_rooms(sorted({*always, *_definitions(source)})):
        room = header.parent
        if _is_whole(room):
            name = f"{room.name}-kernels" if _has_kernels(header) else f"{room.name}-whole"
        elif header in always:
            name = room.name
        else:
            name = f"{room.name}-{header.stem}"
        units.setdefault(name, []).append(header)
    return units


def _has_kernels(header: Path) -> bool:
    return compiler.needs_nvcc(compiler.texts_of([header]))


def _compile_unit(name: str, headers: list[Path]) -> tuple[Path, str]:
    """Returns the object, and its digest."""
    source = compiler.generated(f"{name}.cpp", compiler.including(headers))
    output, inputs = source.with_suffix(".o"), [source, *headers]
    return output, compiler.compile_object(inputs, output, toolchain.HARNESS_LEVEL)


def _compile_program(source: Path, binary: Path, *flags: str) -> tuple[Path, str]:
    output = binary.with_name(f".{binary.name}.o")
    return output, compiler.compile_object([source], output, toolchain.LESSON_LEVEL, *flags)


def _compile_grader(source: Path) -> tuple[Path, str]:
    """Once, whichever answer it is then linked with."""
    output = compiler.objects_folder() / f"grader-{compiler.digest_of(paths.shown(source))}.o"
    return output, compiler.compile_object([source], output, toolchain.LESSON_LEVEL)


def program(source: Path, binary: Path, workers: int = 1, grader: Path | None = None) -> None:
    """Builds a lesson, an exercise, a test program, or the answer to a challenge."""
    needed = _units(source) | (_units(grader) if grader else {})
    quiet = ["-Wno-unused-parameter"] if grader else []  # an answer starts as an empty function
    with ThreadPoolExecutor(workers) as pool:
        own = [pool.submit(_compile_program, source, binary, *quiet)]
        if grader:
            own.append(pool.submit(_compile_grader, grader))
        units = [pool.submit(_compile_unit, *unit) for unit in sorted(needed.items())]
    # Of several copies of an inline function the linker keeps the first: the optimized one.
    objects, digests = zip(*(job.result() for job in [*units, *own]), strict=True)
    compiler.link(objects, binary, "".join(digests), lessons.source_hash(source))
    stand_in_driver(binary.parent)


def preloaded_library(source: Path, library: Path, more_text: str = "") -> Path:
    """`more_text` is compiled with the source, after it."""
    flags = ["-std=c++20", "-O2", "-shared", "-fPIC", *toolchain.WARNINGS.split(",")]
    flags += [*compiler.include_flags(), "-include", paths.shown(source)]
    command = ["g++", *flags, "-xc++", "-", "-ldl"]
    compiler.make(library, command, lessons.source_hash(source), more_text)
    return library


def recorder() -> Path:
    library = compiler.objects_folder() / "recorder" / "libcourse_recorder.so"
    return preloaded_library(RECORDER, library, legacy_calls.wrappers())


@functools.cache
def _driver_functions(header: Path) -> list[str]:
    return sorted(set(re.findall(r"\bcu[A-Z]\w+", paths.read_text(header))))


def stand_in_driver(folder: Path) -> None:
    """A libcuda.so.1 whose every function fails; common/cudnn/libraries.h says why."""
    if driver.cuda_version() is not None:
        return
    names = _driver_functions(toolchain.nvcc().include / "cuda.h")
    stub_library_error = 34
    text = f"static int refuse(void) {{ return {stub_library_error}; }}\n"
    text += "".join(f'int {name}(void) __attribute__((alias("refuse")));\n' for name in names)
    command = ["g++", "-x", "c", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-"]
    compiler.make(folder / STAND_IN, command, "", text)


def build_lessons(chosen: Sequence[Lesson]) -> None:
    """On all cores. The shared objects come first, so that no lesson waits for another's."""
    from tqdm import tqdm

    if len(chosen) == len(lessons.every()):
        paths.write_text(_all_rooms_mark(), "")
    units = {name: unit for each in chosen for name, unit in _units(each.source).items()}
    with ThreadPoolExecutor(cores()) as pool:
        shared = [pool.submit(_compile_unit, *unit) for unit in units.items()]
        own = [pool.submit(program, lesson.source, lesson.binary) for lesson in chosen]
        try:
            for job in tqdm([*shared, *own], desc="building", disable=None, leave=False):
                job.result()
        finally:
            pool.shutdown(cancel_futures=True)  # after an error, the rest would only repeat it
