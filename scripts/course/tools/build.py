"""Builds the lessons, the recorder and the stand-in driver, each only when it is out of date."""

import functools
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from course import lessons, paths
from course.lessons import Lesson
from course.tools import compiler, driver, toolchain

STAND_IN = Path("stand-in/libcuda.so.1")
COMMON = paths.ROOT / "common"
APPLICATIONS = ("explain", "gpt2", "resnet")  # the rooms that a program takes whole


def cores() -> int:
    return len(os.sched_getaffinity(0))


def gpu_workers() -> int:
    """How many lessons to run at once. Each may take 4 GB of the GPU's memory."""
    return max(1, min(cores(), (driver.gpu_bytes() or 40 << 30) // (5 << 30)))


def _definitions(*sources: Path) -> list[Path]:
    return [path for path in lessons.sources_of(*sources) if lessons.holds_definitions(path)]


def _with_whole_applications(headers: list[Path]) -> list[Path]:
    rooms = {header.parent for header in headers if header.parent.name in APPLICATIONS}
    members = [path for room in rooms for path in room.glob("*-inl.h")]
    return sorted({*headers, *_definitions(*members)})


def _units(source: Path) -> dict[str, list[Path]]:
    """The definitions that a program needs, grouped as they are compiled.

    Those that every lesson needs go together, room by room, and so do an application's: apart, each
    would repeat the work on the templates that they share.
    """
    always = _definitions(COMMON / "run" / "lesson.h")
    units: dict[str, list[Path]] = {}
    for header in always:
        units.setdefault(header.parent.name, []).append(header)
    for header in _with_whole_applications(_definitions(source)):
        room = header.parent.name
        if room in APPLICATIONS:
            has_kernels = compiler.needs_nvcc(compiler.texts_of([header]))
            units.setdefault(f"{room}-kernels" if has_kernels else room, []).append(header)
        elif header not in always:
            units[f"{room}-{header.stem}"] = [header]
    return units


def _compile_unit(name: str, headers: list[Path]) -> tuple[Path, str]:
    """Returns the object, and its digest."""
    relative = [os.path.relpath(header, compiler.objects_folder()) for header in headers]
    source = compiler.generated(f"{name}.cpp", "".join(f'#include "{each}"\n' for each in relative))
    output, inputs = source.with_suffix(".o"), [source, *headers]
    return output, compiler.compile_object(inputs, output, toolchain.HARNESS_LEVEL)


def _compile_program(source: Path, binary: Path, *flags: str) -> tuple[Path, str]:
    output = binary.with_name(f".{binary.name}.o")
    define = f'-DCOURSE_SOURCE_HASH="{lessons.source_hash(source)}"'
    return output, compiler.compile_object([source], output, toolchain.LESSON_LEVEL, define, *flags)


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
    compiler.link(objects, binary, "".join(digests))
    stand_in_driver(binary.parent)


def recorder() -> Path:
    source = paths.ROOT / "scripts" / "recorder.cpp"
    library = compiler.objects_folder() / "recorder" / "libcourse_recorder.so"
    flags = ["-std=c++20", "-O1", "-shared", "-fPIC", *toolchain.WARNINGS.split(",")]
    command = ["g++", *flags, *compiler.include_flags(), paths.shown(source), "-ldl"]
    compiler.make(library, command, lessons.source_hash(source))
    return library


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

    units = {name: unit for each in chosen for name, unit in _units(each.source).items()}
    with ThreadPoolExecutor(cores()) as pool:
        shared = [pool.submit(_compile_unit, *unit) for unit in units.items()]
        own = [pool.submit(program, lesson.source, lesson.binary) for lesson in chosen]
        try:
            for job in tqdm([*shared, *own], desc="building", disable=None, leave=False):
                job.result()
        finally:
            pool.shutdown(cancel_futures=True)  # after an error, the rest would only repeat it
