"""The page that a directive stands in, and the pictures that it asks for."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from course import lessons
from course.lessons import Lesson
from course.transcripts.transcript import Transcript

# Beside a figure whose code has changed since it was recorded. Adding it needs no GPU.
STALE = " **(stale)**"


@dataclass(frozen=True)
class Picture:
    """Drawing differs between tool versions, so a picture is identified by what it shows."""

    path: Path
    content: str
    draw: Callable[[], str]

    @property
    def mark(self) -> str:
        return f"<!-- shows {hashlib.sha256(self.content.encode()).hexdigest()[:16]} -->\n"

    @property
    def current(self) -> bool:
        return self.path.exists() and self.mark.strip() in self.path.read_text(encoding="utf-8")


@dataclass
class Page:
    path: Path
    pictures: list[Picture] = field(default_factory=list)

    def lesson(self, named: str | None = None) -> Lesson:
        return lessons.find(named or self.path.parent.name)

    def link(self, text: str, target: Path) -> str:
        return f"[{text}]({os.path.relpath(target, self.path.parent)})"

    def link_to_run(self, text: str, recorded: Transcript) -> str:
        return self.link(text, recorded.path) + STALE * recorded.stale

    def picture(self, name: str, caption: str, content: str, draw: Callable[[], str]) -> str:
        self.pictures.append(Picture(self.path.parent / f"{name}.svg", content, draw))
        return f"![{caption}]({name}.svg)\n\n*{caption}.*"


def markdown_table(rows: list[list[str]]) -> str:
    heading, *body = rows
    lines = [heading, ["---"] * len(heading), *body]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in lines
    )
