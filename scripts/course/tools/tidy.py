"""clang-tidy's commands.

Nearly all of its time goes to the standard headers, however short the file. So files are joined
where they can be, and those headers are then read once.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from course import lessons, paths
from course.tools import compiler, toolchain

# It triples the time of any file, so only the definitions and the challenges get it.
SLOWEST_CHECK = "performance-unnecessary-value-param"
SYSTEM_INCLUDE = re.compile(r"^#include <.*?>", re.MULTILINE)


def _include(file: Path) -> str:
    return f'#include "../../{paths.shown(file)}"'


def _written(name: str, lines: Sequence[str]) -> Path:
    file = paths.BUILD / "tidy" / f"{name}.cpp"
    paths.write_text(file, "\n".join(lines) + "\n")
    return file


def joined_headers(name: str, headers: Sequence[Path]) -> Path:
    return _written(name, [_include(header) for header in headers])


def joined_programs(name: str, programs: Sequence[Path]) -> Path:
    """Each program gets a namespace, where its main must end with a `return` like any function.

    Its headers come first, so that they stay outside it.
    """
    lines = []
    for number, program in enumerate(programs):
        text = paths.read_text(program)
        lines += SYSTEM_INCLUDE.findall(text)
        for header in lessons.LOCAL_INCLUDE.findall(text):
            lines.append(_include(lessons.included(program, header)))
        lines.append(f"namespace program{number} {{")
        lines.append(f"{_include(program)}  // NOLINT(bugprone-suspicious-include)")
        lines.append("}")
    return _written(name, lines)


def command(file: Path, without: str = "") -> list[str]:
    options = [f"--checks=-{without}"] if without else []
    # Kernels are read as plain C++, because clang lags behind nvcc's CUDA versions.
    flags = ["-x", "c++", "-std=c++20", "-DCOURSE_COMPILED", "-Icommon"]
    flags += compiler.kernels_as_plain_cpp()
    flags += [f"-isystem{toolchain.cudnn().include}", f"-isystem{toolchain.nvcc().include}"]
    return ["clang-tidy", "--quiet", *options, paths.shown(file), "--", *flags]
