"""Finds the nvcc and the cuDNN that are already on this machine."""

import contextlib
import functools
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from course.verdict import CourseError, Invalid

OLDEST_CUDA = (12, 0)  # the first with C++20
OLDEST_CUDNN = (9, 8, 0)  # the first that plans without a GPU
# g++ 13 takes the contents of an empty std::optional for "maybe uninitialized".
WARNINGS = "-Wall,-Wextra,-Wno-missing-field-initializers,-Wno-maybe-uninitialized"
# The harness and its references are compiled once, and a lesson at every edit.
HARNESS_LEVEL, LESSON_LEVEL = "-O2", "-Og"
COMPILER_FLAGS = ("-std=c++20", "-DCOURSE_COMPILED", *WARNINGS.split(","))
MULTIARCH = f"{platform.machine()}-linux-gnu"


@dataclass(frozen=True)
class Nvcc:
    program: Path
    version: tuple[int, ...]
    root: Path
    include: Path


@dataclass(frozen=True)
class Cudnn:
    include: Path
    lib: Path
    version: tuple[int, ...]


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def setting(name: str) -> str:
    """The Makefile passes NVCC on as COURSE_NVCC; a script run by hand sees the plain name."""
    text = os.environ.get(f"COURSE_{name}") or os.environ.get(name, "")
    return os.path.expanduser(text.strip())  # noqa: PTH111 (Path would turn "" into ".")


def _wheel_folders(name: str) -> Iterator[Path]:
    return (Path(entry) / "nvidia" / name for entry in sys.path)


def _inspect_nvcc(program: Path) -> Nvcc | None:
    try:
        banner = subprocess.check_output(
            [program, "--version"], text=True, stderr=subprocess.STDOUT
        )
        release = re.search(r", V(\d+)\.(\d+)\.(\d+)", banner)
        if not release:
            return None
        # nvcc may be a wrapper script, so ask it where its toolkit is.
        steps = subprocess.check_output(
            [program, "--dryrun", "-c", "probe.cu"], text=True, stderr=subprocess.STDOUT
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    here = re.search(r"^#\$ _HERE_=(.*)$", steps, re.MULTILINE)
    root = (Path(here[1]) if here else program.parent).resolve().parent
    folders = [
        *map(Path, re.findall(r'"-I([^"]+)"', steps)),
        root / "include",
        Path("/usr/include"),
    ]
    include = next((folder for folder in folders if (folder / "cuda.h").is_file()), None)
    version = tuple(map(int, release.groups()))
    return Nvcc(program, version, root, include.resolve()) if include else None


def find_nvcc() -> Nvcc | None:
    if wanted := setting("NVCC"):
        found = _inspect_nvcc(Path(shutil.which(wanted) or wanted).absolute())
        if found is None or found.version < OLDEST_CUDA:
            raise Invalid(f"NVCC: {wanted} is not a working nvcc of CUDA 12 or newer")
        return found
    toolkits = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")), *_wheel_folders("cu13")]
    for program in [Path(shutil.which("nvcc") or "/nvcc"), *(t / "bin/nvcc" for t in toolkits)]:
        found = _inspect_nvcc(program.absolute())
        if found and found.version >= OLDEST_CUDA:
            return found
    return None


def _inspect_cudnn(home: Path) -> Cudnn | None:
    includes = [home / "include", home / "include" / MULTIARCH]
    libs = [home / "lib", home / "lib64", home / "lib" / MULTIARCH]
    include = next((folder for folder in includes if (folder / "cudnn_version.h").is_file()), None)
    lib = next((folder for folder in libs if (folder / "libcudnn.so.9").is_file()), None)
    if include is None or lib is None:
        return None
    header = (include / "cudnn_version.h").read_text()
    numbers = re.findall(r"#define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL) (\d+)", header)
    return Cudnn(include.resolve(), lib.resolve(), tuple(map(int, numbers)))


def pytorch_cudnn() -> Cudnn | None:
    """The copy that PyTorch's wheel depends on, which sits beside it."""
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        return None
    return _inspect_cudnn(Path(torch.origin).parents[1] / "nvidia" / "cudnn")


def find_cudnn() -> Cudnn | None:
    if wanted := setting("CUDNN_HOME"):
        found = _inspect_cudnn(Path(wanted))
        if found is None:
            raise Invalid(
                f"CUDNN_HOME: {wanted} lacks include/cudnn_version.h or lib/libcudnn.so.9"
            )
        if found.version < OLDEST_CUDNN:
            raise Invalid(f"CUDNN_HOME: cuDNN {dotted(found.version)} is older than 9.8")
        return found
    if (found := pytorch_cudnn()) and found.version >= OLDEST_CUDNN:
        return found
    compiler = find_nvcc()
    homes = [*_wheel_folders("cudnn"), *([compiler.root] if compiler else [])]
    for home in [*homes, Path(sys.base_prefix), Path("/usr/local"), Path("/usr")]:
        if (found := _inspect_cudnn(home)) and found.version >= OLDEST_CUDNN:
            return found
    return None


@functools.cache
def nvcc() -> Nvcc:
    if found := find_nvcc():
        return found
    raise CourseError("no nvcc of CUDA 12 or newer was found; `make run` installs one")


@functools.cache
def cudnn() -> Cudnn:
    if found := find_cudnn():
        return found
    raise CourseError("no cuDNN 9.8 or newer was found; `make run` installs one")


@contextlib.contextmanager
def using_cudnn(home: Path) -> Iterator[None]:
    """As if the reader had given CUDNN_HOME."""
    earlier = os.environ.get("COURSE_CUDNN_HOME", "")
    os.environ["COURSE_CUDNN_HOME"] = str(home)
    cudnn.cache_clear()
    try:
        yield
    finally:
        os.environ["COURSE_CUDNN_HOME"] = earlier
        cudnn.cache_clear()
