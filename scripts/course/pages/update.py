"""Rewrites what stands between `<!-- generate ... -->` and `<!-- end -->`."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path

from course import paths
from course.pages import (
    benchmark,
    card_table,
    descriptor_map,
    fault_table,
    graph_picture,
    mutant_table,
    operation_table,
    recorded,
    run_table,
    source,
)
from course.pages.page import Page
from course.verdict import CourseError

BLOCK = re.compile(r"^<!-- generate ([^\n]*) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)

DIRECTIVES: dict[str, Callable[..., str]] = {
    "excerpt": source.excerpt,
    "lessons": source.lesson_tables,
    "challenges": source.challenge_table,
    "glossary": source.glossary_index,
    "met-in": source.met_in,
    "graph": graph_picture.picture,
    "output": recorded.output,
    "table": recorded.table,
    "chart": recorded.chart,
    "curve": recorded.curve,
    "ceilings": benchmark.ceilings,
    "roofline": benchmark.roofline,
    "bench-table": benchmark.table,
    "bench-headline": benchmark.headline,
    "bench-chart": benchmark.chart,
    "bench-cases": benchmark.case_list,
    "cards": card_table.table,
    "versions": card_table.versions,
    "mutants": mutant_table.table,
    "faults": fault_table.faults,
    "sweeps": fault_table.sweeps,
    "headers": source.header_table,
    "runs": run_table.table,
    "descriptors": descriptor_map.table,
    "operations": operation_table.table,
}


def _generate(page: Page, directive: str) -> str:
    try:
        name, *words = shlex.split(directive)
        named = dict(word.split("=", 1) for word in words if re.match(r"[a-z]+=", word))
        plain = [word for word in words if not re.match(r"[a-z]+=", word)]
        text = DIRECTIVES[name](page, *plain, **named)
    except recorded.NotRecorded:
        text = "*No run on a GPU is recorded for this yet.*"
    except (CourseError, OSError, KeyError, TypeError, ValueError) as error:
        raise CourseError(f"{paths.shown(page.path)}: `{directive}`: {error}") from None
    return f"<!-- generate {directive} -->\n\n{text}\n\n<!-- end -->"


def _regenerated(page: Page) -> str:
    return BLOCK.sub(lambda match: _generate(page, match[1]), paths.read_text(page.path))


def drift(path: Path) -> list[Path]:
    """The files that `make pages` would change."""
    page = Page(path)
    same = _regenerated(page) == paths.read_text(path)
    return [path] * (not same) + [picture.path for picture in page.pictures if not picture.current]


def refresh(path: Path) -> None:
    page = Page(path)
    text = _regenerated(page)
    files = {each.path: each.draw() + each.mark for each in page.pictures if not each.current}
    if text != paths.read_text(path):
        files[path] = text
    for file, content in files.items():
        paths.write_text(file, content)
        print(f"wrote {paths.shown(file)}")
