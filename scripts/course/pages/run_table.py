"""The directive that lists each lesson's recorded verdict for every card, cuDNN and tool."""

from pathlib import Path

from course import lessons, paths
from course.pages.page import Page, markdown_table
from course.transcripts.transcript import Transcript


def _cell(page: Page, path: Path) -> str:
    if not path.exists():
        return "-"
    recorded = Transcript.read(path)
    word = "clean" if path.parent.name == "memcheck" else "passed"
    return page.link_to_run(word if recorded.passed else "skipped", recorded)


def table(page: Page) -> str:
    every = lessons.every()
    found = (path for each in every for path in paths.EVIDENCE.rglob(f"{each.name}.txt"))
    folders = sorted({path.parent for path in found})
    rows = [["Lesson", *(", ".join(each.relative_to(paths.EVIDENCE).parts) for each in folders)]]
    for lesson in every:
        cells = [_cell(page, folder / f"{lesson.name}.txt") for folder in folders]
        rows.append([page.link(lesson.name, lesson.folder / "README.md"), *cells])
    return markdown_table(rows)
