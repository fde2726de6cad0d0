"""Finds the lessons and the sources that each is built from. A lesson is just a folder."""

import functools
import hashlib
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from course import paths
from course.verdict import Invalid

LOCAL_INCLUDE = re.compile(r'^#include "([^"]+)".*\n', re.MULTILINE)


def _recorded_run(line: str) -> tuple[str, list[str]]:
    match = re.fullmatch(r"\s*([\w-]+)\s*:(.*)", line)
    if not match:
        raise ValueError("it must be `name: flags`, with a name of letters, digits and dashes")
    return match[1].lower(), shlex.split(match[2], comments=True)


def headline_of(source: Path) -> str:
    """What the first line says after `// Lesson NN:` or `// Challenge NN:`."""
    return paths.read_text(source).partition("\n")[0].partition(": ")[2].rstrip(".")


@dataclass(frozen=True)
class Lesson:
    name: str  # 01-first-conv

    @property
    def number(self) -> str:
        return self.name.partition("-")[0]

    @property
    def topic(self) -> str:
        return self.name.partition("-")[2]

    @property
    def folder(self) -> Path:
        return paths.LESSONS / self.name

    @property
    def source(self) -> Path:
        return self.folder / f"{self.topic}.cu"

    @property
    def binary(self) -> Path:
        return paths.BUILD / self.name

    def headline(self) -> str:
        return headline_of(self.source)

    def for_a_copy(self, text: str) -> str:
        """Source that finds the lesson's own headers from any folder two levels down."""
        own_header = re.compile(r'^#include "(?!\.\./)', re.MULTILINE)
        return own_header.sub(f'#include "../../lessons/{self.name}/', text)

    def recorded_runs(self) -> dict[str, list[str]]:
        """Arguments by transcript name: the default run, and each `name: flags` in runs.txt."""
        runs: dict[str, list[str]] = {self.name: []}
        listing = self.folder / "runs.txt"
        lines = paths.read_text(listing).splitlines() if listing.exists() else []
        for number, line in enumerate(lines, 1):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            try:
                name, flags = _recorded_run(line)
                if runs.setdefault(f"{self.name}.{name}", flags) is not flags:
                    raise ValueError(f"an earlier line is also called {name}")
            except ValueError as error:
                raise Invalid(f"{paths.shown(listing)}, line {number}: {error}") from None
        return runs


def every() -> list[Lesson]:
    found = (Lesson(folder.name) for folder in sorted(paths.LESSONS.glob("[0-9][0-9]-*")))
    return [lesson for lesson in found if lesson.source.is_file()]


def parts() -> dict[str, list[Lesson]]:
    """The lessons by their part's title. parts.txt has the number at which each part starts."""
    listing = paths.read_text(paths.LESSONS / "parts.txt")
    starts = re.findall(r"^(\d\d) (.+)", listing, re.MULTILINE)
    grouped: dict[str, list[Lesson]] = {}
    for lesson in every():
        begun = [title for first, title in starts if first <= lesson.number]
        grouped.setdefault(begun[-1], []).append(lesson)
    return grouped


def find(text: str) -> Lesson:
    """Accepts 1, 01, first-conv, 01-first-conv and lessons/01-first-conv/, in any letter case."""
    wanted = re.sub(r"[_ ]+", "-", Path(text.strip()).name.lower()).removesuffix(".cu")
    for lesson in every():
        if wanted in (lesson.name, lesson.topic) or (wanted and wanted.zfill(2) == lesson.number):
            return lesson
    names = ", ".join(lesson.name for lesson in every())
    raise Invalid(f"LESSON: there is no lesson {text[:60]!r}; the lessons are {names}")


def included(source: Path, name: str) -> Path:
    return Path(os.path.normpath(source.parent / name))


def holds_definitions(header: Path) -> bool:
    """See common/cudnn/core/inline.h."""
    return header.name.endswith("-inl.h")


@functools.cache
def _includes(source: Path, text: str) -> tuple[Path, ...]:
    return tuple(included(source, name) for name in LOCAL_INCLUDE.findall(text))


def sources_of(*sources: Path, with_definitions: bool = True) -> list[Path]:
    """The files, then each of the course's headers that they reach."""
    found, seen = list(sources), set(sources)
    for path in found:
        for header in _includes(path, paths.read_text(path)):
            if holds_definitions(header) and not with_definitions:
                continue
            if header not in seen and header.is_file():  # the compiler reports a missing one
                seen.add(header)
                found.append(header)
    return found


def source_hash(source: Path) -> str:
    texts = (paths.read_text(path) for path in sources_of(source))
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]
