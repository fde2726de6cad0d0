"""What a reader asked of a goal."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from course import lessons
from course.lessons import Lesson
from course.verdict import Invalid

DEFAULT_LESSON = "01"
QUOTED_OR_HOME = re.compile(r"""('[^']*'|"(?:\\.|[^"\\])*"|\\.)|(?<![^\s=])~(?=/)""")


def _with_home(args: str) -> str:
    """Inside ARGS no shell has expanded ~/, so this does where one would: outside quotes."""
    return QUOTED_OR_HOME.sub(lambda match: match[1] or shlex.quote(str(Path.home())), args)


@dataclass(frozen=True)
class Request:
    """LESSON, ARGS, GPU and PROGRAM, as given to make."""

    named: tuple[Lesson, ...]
    args: tuple[str, ...]
    program: Path | None = None

    @staticmethod
    def parse(
        lesson: str, args: str | None, gpu: str | None, program: str = "", folder: Path = Path()
    ) -> "Request":
        """A relative PROGRAM starts from `folder`."""
        file = Path(program.strip()) if program.strip() else None
        if file and file.parts[:1] == ("~",):
            file = file.expanduser()
        file = file and folder / file
        if file and lesson.strip():
            raise Invalid("PROGRAM: it does not go with LESSON")
        runnable = file and (file.suffix.lower() == ".py" or os.access(file, os.X_OK))
        if file and not (runnable and file.is_file()):
            raise Invalid(f"PROGRAM: {program[:200]!r} is not a Python file or an executable")
        try:
            words = shlex.split(_with_home(args or ""))
        except ValueError as error:
            raise Invalid(f"ARGS: {error}") from None
        if gpu and gpu.strip():
            end = words.index("--") if "--" in words else len(words)  # the rest is PROGRAM's
            words[end:end] = ["--gpu", gpu.strip()]
        # LESSON may list several, but "first conv" is one.
        parts = re.split(r"\s*[,;]\s*|(?<=\d)\s+(?=\d)", lesson.strip())
        return Request(tuple(lessons.find(part) for part in parts if part), tuple(words), file)

    def has(self, switch: str) -> bool:
        return switch in (word.lower() for word in self.args)

    @property
    def lesson(self) -> Lesson:
        if len(self.named) > 1:
            raise Invalid("LESSON: this goal takes one lesson at a time")
        return self.named[0] if self.named else lessons.find(DEFAULT_LESSON)

    @property
    def lessons(self) -> list[Lesson]:
        return list(self.named) or lessons.every()
