"""Runs g++ or nvcc for one output, unless that is up to date."""

import hashlib
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from course import lessons, paths
from course.tools import driver, toolchain
from course.verdict import CourseError

SYSTEM_HEADERS = """
    algorithm array atomic bit charconv chrono cmath cstring deque filesystem fstream functional
    limits list map memory numeric optional random set sstream string thread unordered_map variant
    vector cuda_runtime.h cuda_bf16.h cuda_fp16.h cuda_fp8.h cudnn.h"""
# Nearly every lesson and every grader reaches this header, and through it most of the library.
HARNESS_HEADER = paths.ROOT / "common" / "run" / "steps.h"
# The link defines it. A hash on the command line would tie the precompiled harness to one program.
SOURCE_HASH_DECLARATION = """extern "C" const char courseSourceHash[];
#define COURSE_SOURCE_HASH courseSourceHash
"""
# What only nvcc declares. As -D flags, these would make g++ ignore the precompiled headers.
KERNEL_STAND_INS = """#include <device_launch_parameters.h>
#undef __launch_bounds__
#define __launch_bounds__(threads)
#define __shfl_xor_sync(mask, value, lane) (value)
"""


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _tools() -> str:
    """cuDNN's libraries are left out: they matter only to a link, whose command names them."""
    return digest_of(toolchain.nvcc(), toolchain.cudnn().include, toolchain.cudnn().version)


def make(output: Path, command: Sequence[str | Path], inputs: str, text: str = "") -> str:
    """Runs `command -o output` on `text`. Returns a digest of all that the output is made from."""
    digest = digest_of(command, inputs, text, _tools())
    stamp = output.with_name(f".{output.name}.stamp")
    with paths.locked(output):
        if output.exists() and stamp.exists() and stamp.read_text() == digest:
            return digest
        with paths.replacing(output) as partial:
            done = subprocess.run(
                [*command, "-o", paths.shown(partial)],
                input=text,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                cwd=paths.ROOT,
            )
            print(done.stdout, end="")
            if done.returncode != 0:
                raise CourseError(f"{paths.shown(output)} does not compile; the errors are above")
            stamp.unlink(missing_ok=True)
        paths.write_text(stamp, digest)
    return digest


def include_flags() -> list[str]:
    """cuDNN's folder comes first, because a toolkit may hold another cudnn.h."""
    return [f"-I{toolchain.cudnn().include}", f"-I{toolchain.nvcc().include}"]


def objects_folder() -> Path:
    """One for each cuDNN, so that going from one to another rebuilds nothing."""
    return paths.BUILD / "objects" / _tools()


def generated(name: str, text: str) -> Path:
    path = objects_folder() / name
    if not path.exists() or paths.read_text(path) != text:
        paths.write_text(path, text)
    return path


def including(headers: Sequence[Path]) -> str:
    """The text of a generated file that includes these headers of the course."""
    relative = (os.path.relpath(header, objects_folder()) for header in headers)
    return "".join(f'#include "{each}"\n' for each in relative)


def _precompiled(name: str, level: str, headers: Sequence[Path] = ()) -> Path:
    """The standard library, CUDA's headers and these, whose reading is most of a compile's time.

    Each level has its own, since g++ 12 crashes on one that was made at another.
    """
    system = "".join(f"#include <{each}>\n" for each in SYSTEM_HEADERS.split())
    text = system + SOURCE_HASH_DECLARATION + including(headers)
    header = generated(f"{name}{level}.h", text)
    flags = [*toolchain.COMPILER_FLAGS, level, *include_flags()]
    command = ["g++", *flags, "-xc++-header", paths.shown(header)]
    make(header.with_suffix(".h.gch"), command, digest_of(text, texts_of(headers)))
    return header


def _precompiled_for(source: Path, level: str) -> Path:
    """The harness is only for a source that reaches it anyway, so it hides no missing include."""
    if level == toolchain.LESSON_LEVEL:
        reached = lessons.sources_of(source, with_definitions=False)
        defines_a_macro = "#define" in paths.read_text(source)  # which the harness may have to see
        if HARNESS_HEADER in reached and not defines_a_macro:
            return _precompiled("harness", level, [HARNESS_HEADER])
    return _precompiled("system", level)


def kernels_as_plain_cpp() -> list[str]:
    """Flags to check a kernel's syntax without nvcc."""
    return ["-include", str(generated("kernel_stand_ins.h", KERNEL_STAND_INS))]


def texts_of(sources: Sequence[Path]) -> list[str]:
    """Of these files and of the course's headers that they reach, each once."""
    return [paths.read_text(path) for path in lessons.sources_of(*sources, with_definitions=False)]


def needs_nvcc(texts: Sequence[str]) -> bool:
    """Only code with a kernel does, and it then takes several times as long."""
    return any("__global__" in text for text in texts)


def compile_object(sources: Sequence[Path], output: Path, level: str, *more_flags: str) -> str:
    """Compiles the first source; the others are the definitions that it includes."""
    texts = texts_of(sources)
    flags = [*toolchain.COMPILER_FLAGS, level, *more_flags]
    if needs_nvcc(texts):
        ours = [flag if flag.startswith(("-std", "-D")) else f"-Xcompiler={flag}" for flag in flags]
        architecture = "native" if driver.gpu_name() else "sm_75"
        command = [str(toolchain.nvcc().program), "-x", "cu", f"-arch={architecture}", *ours]
        preamble = generated("source_hash.h", SOURCE_HASH_DECLARATION)
    else:
        command = ["g++", "-x", "c++", *flags]
        preamble = _precompiled_for(sources[0], level)
    command += ["-include", paths.shown(preamble), *include_flags(), "-c", paths.shown(sources[0])]
    return make(output, command, digest_of(texts, driver.gpu_name()))


def link(objects: Sequence[Path], binary: Path, inputs: str, source_hash: str = "") -> None:
    cudnn, cuda = toolchain.cudnn().lib, toolchain.nvcc().include.parent
    libraries = [
        *(f"-L{folder}" for folder in (cudnn, cuda / "lib", cuda / "lib64")),
        "-l:libcudnn.so.9",  # the wheels have no libcudnn.so
        *("-lcudart_static", "-ldl", "-lrt", "-pthread"),
        *("-Xlinker", f"-rpath={cudnn}"),
        "-Wl,--disable-new-dtags",  # RPATH, unlike RUNPATH, outranks LD_LIBRARY_PATH
    ]
    command = ["g++", *map(paths.shown, objects), "-xc", "-", *libraries]
    make(binary, command, inputs, f'const char courseSourceHash[] = "{source_hash}";\n')
