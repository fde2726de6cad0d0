"""Where things are, and how files are replaced."""

import contextlib
import fcntl
import os
import threading
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
LESSONS = ROOT / "lessons"
EVIDENCE = ROOT / "evidence"
PROFILES = ROOT / "gpus"
EXERCISES = ROOT / "exercises"  # outside build/, so that `make clean` spares a reader's work
PROGRESS = EXERCISES / "progress.json"


def every_page() -> list[Path]:
    patterns = ("README.md", "CHANGELOG.md", "docs/**/*.md", "lessons/*/README.md")
    return [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def shown(path: Path) -> str:
    """The path as a reader in the course's folder would type it."""
    return str(path.relative_to(ROOT) if path.is_relative_to(ROOT) else path)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary name, which becomes `path` only if the block ends normally."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial-{os.getpid()}-{threading.get_ident()}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        print(text, end="", file=file, flush=True)
        os.fsync(file)


def read_text(path: Path) -> str:
    """Reads a file that a person may have saved with CRLF or a byte-order mark."""
    return path.read_text(encoding="utf-8-sig", errors="replace")


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other processes and threads from making or using `path` at the same time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f".{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
