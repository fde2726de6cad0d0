"""Directives that quote a transcript: its lines, its tables, and charts of them."""

import itertools
import math
import re

from course.pages import charts
from course.pages.page import Page, markdown_table
from course.transcripts import transcript
from course.transcripts.transcript import Transcript
from course.verdict import CourseError


class NotRecorded(Exception):
    """The lesson has not passed on a GPU yet."""


def _transcript(page: Page, lesson: str | None, run: str | None) -> Transcript:
    """`lesson` may also name a goal with transcripts. Those of `make check` may show a fault."""
    is_goal = lesson in (*transcript.SCRIPTS, transcript.CHECK)
    subject = lesson if is_goal else page.lesson(lesson).name
    found = transcript.best(f"{subject}.{run}" if run else str(subject))
    if found is None or not (found.passed or lesson == transcript.CHECK):
        raise NotRecorded
    return found


def _cited(page: Page, source: Transcript, text: str) -> str:
    where = f"{source.header['gpu']}, cuDNN {source.header['cudnn runtime']}"
    return f"{text}\n\n<sub>Recorded on {page.link_to_run(where, source)}</sub>"


def output(page: Page, *patterns: str, lesson: str | None = None, run: str | None = None) -> str:
    """The lines that match any of the patterns; with none, all of them."""
    source = _transcript(page, lesson, run)
    for pattern in patterns:
        if not any(re.search(pattern, line) for line in source.lines):
            raise CourseError(f"no line of {source.path.name} matches {pattern!r}")
    lines = [line for line in source.lines if re.search("|".join(patterns), line)]
    return _cited(page, source, "```text\n" + "\n".join(lines) + "\n```")


def _rows(source: Transcript, title: str, columns: list[str] | None) -> list[list[str]]:
    if title not in source.lines:
        raise CourseError(f"{source.path.name} has no table {title!r}")
    lines = itertools.takewhile(bool, source.lines[source.lines.index(title) + 1 :])
    heading, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    if unknown := set(columns or []) - set(heading):
        raise CourseError(f"the table {title!r} has no column {unknown.pop()!r}")
    kept = [heading.index(column) for column in columns or heading]
    return [[row[i] for i in kept] for row in [heading, *body]]


def table(
    page: Page,
    title: str,
    columns: str | None = None,
    rows: str | None = None,
    lesson: str | None = None,
    run: str | None = None,
) -> str:
    """`columns` is a list with semicolons between; `rows` keeps only the first so many."""
    source = _transcript(page, lesson, run)
    cells = _rows(source, title, columns.split(";") if columns else None)
    if rows and len(cells) > int(rows) + 1:
        more = f"{len(cells) - 1 - int(rows)} more"
        cells[int(rows) + 1 :] = [[more] + [""] * (len(cells[0]) - 1)]
    escaped = [[re.sub(r"([<*`\[])", r"\\\1", cell) for cell in row] for row in cells]
    return _cited(page, source, f"**{title}**\n\n{markdown_table(escaped)}")


def _numbers(source: Transcript, title: str, column: str) -> list[float]:
    _, *rows = _rows(source, title, [column])
    return [math.nan if cell == "-" else float(cell) for (cell,) in rows]


def chart(
    page: Page,
    title: str,
    x: str,
    y: str,
    name: str,
    scale: str = "linear",
    run: str | None = None,
    caption: str = "",
) -> str:
    """Bars for each row. In `y`, a semicolon starts a new panel and a comma adds a series."""
    source = _transcript(page, None, run)
    labels = [row[0] for row in _rows(source, title, [x])[1:]]
    panels = [
        {column: _numbers(source, title, column) for column in panel.split(",")}
        for panel in y.split(";")
    ]
    logarithmic = [word == "log" for word in scale.split(";")]
    content = repr((title, x, labels, panels, logarithmic))
    picture = page.picture(
        name, caption or title, content, lambda: charts.bars(title, x, labels, panels, logarithmic)
    )
    return _cited(page, source, picture)


def curve(
    page: Page,
    title: str,
    x: str,
    y: str,
    name: str,
    scale: str = "linear",
    run: str | None = None,
    caption: str = "",
) -> str:
    """A line for each of the columns in `y`, which has commas between them."""
    source = _transcript(page, None, run)
    series = {column: _numbers(source, title, column) for column in y.split(",")}
    drawn = (x, _numbers(source, title, x), series, scale == "log")
    picture = page.picture(name, caption or title, repr(drawn), lambda: charts.curves(*drawn))
    return _cited(page, source, picture)
