"""A step in the library stays the code that its lesson wrote out, so a fix cannot miss one copy."""

import re

import pytest

from course import lessons, paths
from course.transcripts import fingerprint

LIBRARY = paths.ROOT / "common/cudnn"
WRITTEN_OUT = re.compile(r"Written out in lessons? (?:\d\d and )?(\d\d)")
DEFINITION = re.compile(
    r"^(?:(?:class|struct) (\w+) \{|[A-Za-z][^\n(;=]*?(\w+)\()(?:[^\n]*[};]$|.*?^\};?$)",
    re.MULTILINE | re.DOTALL,
)
GENERALISED = set()


def code_of(path):
    files = [path, path.with_name(f"{path.stem}-inl.h")]
    text = "".join(each.read_text() for each in files if each.exists())
    return re.sub(r"\b(inline|COURSE_INLINE) ", "", text).replace("COURSE_CHECK", "CHECK")


def opening(header):
    return " ".join(header.read_text().partition("#pragma")[0].replace("//", "").split())


def definitions(path):
    """Each top-level function and class by name, without comments and spacing."""
    found = {}
    for match in DEFINITION.finditer(code_of(path)):
        if match[1] or not match[0].endswith(";"):
            found.setdefault(match[1] or match[2], set()).add(fingerprint.cpp_code(match[0]))
    return found


def backend_names(code):
    return set(re.findall(r"CUDNN_(?:ATTR|BACKEND)_\w+|cudnn[A-Z]\w+(?= ?\()", code))


@pytest.mark.parametrize(
    "header",
    [header for header in sorted(LIBRARY.rglob("*.h")) if WRITTEN_OUT.search(opening(header))],
    ids=lambda header: header.name,
)
def test_header_makes_the_calls_that_its_lesson_wrote_out(header):
    """A function that both have is the same code, unless the header's takes more options."""
    lesson = lessons.find(WRITTEN_OUT.search(opening(header))[1])
    shared, written = definitions(header), definitions(lesson.source)
    compared = 0
    for name in shared.keys() & written.keys():
        ours, theirs = (backend_names(" ".join(each[name])) for each in (shared, written))
        if not written[name] <= shared[name]:
            assert name in GENERALISED, name
            assert ours, name
            assert theirs <= backend_names(code_of(header)), name
        compared += 1
    assert compared
