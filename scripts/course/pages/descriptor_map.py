"""The directive that lists each descriptor and attribute, with the lesson that writes it out."""

import re
from pathlib import Path

from course import lessons, paths
from course.pages.page import Page, markdown_table
from course.verdict import CourseError

# Where NVIDIA spells a descriptor's attributes unlike the descriptor.
ATTRIBUTE_PREFIXES = {
    "OPERATION_CONVOLUTION_BACKWARD_DATA": "OPERATION_CONVOLUTION_BWD_DATA",
    "OPERATION_CONVOLUTION_BACKWARD_FILTER": "OPERATION_CONVOLUTION_BWD_FILTER",
    "OPERATION_NORM_FORWARD": "OPERATION_NORM_FWD",
    "OPERATION_NORM_BACKWARD": "OPERATION_NORM_BWD",
    "OPERATION_GEN_STATS": "OPERATION_GENSTATS",
    "OPERATION_BN_FINALIZE_STATISTICS": "OPERATION_BN_FINALIZE",
}


def first_uses(pattern: str) -> dict[str, Path]:
    """In reading order. Headers come last: a lesson may borrow what a later one writes out."""
    sources = [lesson.source for lesson in lessons.every()]
    found: dict[str, Path] = {}
    for source in [*sources, *sorted(paths.ROOT.glob("common/**/*.h"))]:
        for name in re.findall(pattern, re.sub(r"//.*", "", paths.read_text(source))):
            found.setdefault(name, source)
    return found


def link(page: Page, source: Path) -> str:
    if source.suffix == ".h":
        return page.link(source.name, source)
    return page.link(lessons.find(source.parent.name).number, source.with_name("README.md"))


def table(page: Page) -> str:
    descriptors = first_uses(r"\bCUDNN_BACKEND_(\w+)_DESCRIPTOR\b")
    prefixes = {f"{ATTRIBUTE_PREFIXES.get(name, name)}_": name for name in descriptors}
    introduced: dict[str, dict[Path, list[str]]] = {name: {} for name in descriptors}
    for attribute, source in first_uses(r"\bCUDNN_ATTR_(\w+)").items():
        prefix = max(filter(attribute.startswith, prefixes), key=len, default=None)
        if prefix is None:
            raise CourseError(f"no lesson creates a descriptor for CUDNN_ATTR_{attribute}")
        introduced[prefixes[prefix]].setdefault(source, []).append(attribute.removeprefix(prefix))

    rows = [["Descriptor", "Lesson", "Attributes"]]
    for name, by_source in introduced.items():
        title = f"`{name}`"
        if name in ATTRIBUTE_PREFIXES:
            title += f"<br>(`{ATTRIBUTE_PREFIXES[name]}`)"
        for source, attributes in by_source.items():
            rows.append([title, link(page, source), ", ".join(f"`{each}`" for each in attributes)])
            title = ""
    return markdown_table(rows)
