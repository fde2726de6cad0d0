"""Directives that draw on the sources: excerpts, and the indexes of lessons and terms."""

import re
import textwrap

from course import lessons, paths
from course.lessons import Lesson
from course.pages.page import STALE, Page, markdown_table
from course.practice.challenge import Challenge
from course.transcripts import transcript
from course.verdict import CourseError


def excerpt(page: Page, first: str, last: str | None = None, file: str | None = None) -> str:
    """From the one line that holds `first` to the next that holds `last`.

    Without `last`: to the next blank line at the same depth, so a whole function or paragraph.
    """
    source = paths.ROOT / file if file else page.lesson().source
    lines = [*paths.read_text(source).splitlines(), ""]
    starts = [i for i, line in enumerate(lines) if first in line]
    if len(starts) != 1:
        raise CourseError(f"{len(starts)} lines of {paths.shown(source)} hold {first!r}, not one")
    taken, depth = [], 0
    for line in lines[starts[0] :]:
        depth += line.count("{") - line.count("}")
        if last is None and (depth < 0 or (depth == 0 and not line)):
            break
        taken.append(line)
        if last is not None and last in line:
            break
    else:
        raise CourseError(f"no line after {first!r} in {paths.shown(source)} holds {last!r}")
    language = "python" if source.suffix == ".py" else "cpp"
    return f"```{language}\n" + textwrap.dedent("\n".join(taken)) + "\n```"


def _lesson_row(page: Page, lesson: Lesson) -> list[str]:
    readme = lesson.folder / "README.md"
    needs = re.search(r"\*\*Needs:\*\* ([^.;]*(?:\.\d[^.;]*)*)", paths.read_text(readme))
    if not needs:
        raise CourseError(f"{paths.shown(readme)} does not say what it **Needs:**")
    recorded = transcript.best(lesson.name)
    mark = STALE * recorded.stale if recorded and recorded.passed else " **(no transcript yet)**"
    return [page.link(lesson.name, readme), lesson.headline() + mark, needs[1]]


def lesson_tables(page: Page) -> str:
    """One for each part. A lesson is marked only if it lacks a current transcript."""
    sections = []
    for title, members in lessons.parts().items():
        rows = [["Lesson", "Subject", "Needs"], *(_lesson_row(page, each) for each in members)]
        sections.append(f"### {title}\n\n{markdown_table(rows)}")
    return "\n\n".join(sections)


def challenge_table(page: Page) -> str:
    rows = [["After lesson", "You write"]]
    for challenge in Challenge.every():
        lesson = page.link(challenge.lesson.name, challenge.lesson.folder / "README.md")
        rows.append([lesson, page.link(challenge.headline(), challenge.handout)])
    return markdown_table(rows)


def header_table(page: Page, folder: str) -> str:
    """A header's first sentence says what it is for."""
    rows = [["Header", "Holds"]]
    for path in sorted((paths.ROOT / folder).rglob("*.h")):
        if not lessons.holds_definitions(path):
            comment = " ".join(
                paths.read_text(path).partition("#pragma")[0].replace("//", "").split()
            )
            name = str(path.relative_to(paths.ROOT / folder))
            rows.append([page.link(name, path), re.split(r"(?<=\.) (?=[A-Z`])", comment)[0]])
    return markdown_table(rows)


def glossary_index(page: Page) -> str:
    """A term's page starts with its title and a one-sentence definition."""
    rows = []
    for path in page.path.parent.glob("*.md"):
        if path != page.path:
            title, definition = paths.read_text(path).split("\n\n")[:2]
            rows.append([page.link(title.removeprefix("# "), path), " ".join(definition.split())])
    return markdown_table([["Term", "Meaning"], *sorted(rows, key=lambda row: row[0].lower())])


def met_in(page: Page) -> str:
    """The lessons whose pages link to this term."""
    readmes = {lesson: lesson.folder / "README.md" for lesson in lessons.every()}
    links = [
        page.link(lesson.name, readme)
        for lesson, readme in readmes.items()
        if readme.exists() and f"glossary/{page.path.name}" in paths.read_text(readme)
    ]
    if not links:
        raise CourseError("no lesson links to this term")
    return f"**Lessons:** {', '.join(links)}"
