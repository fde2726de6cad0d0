"""How the definitions in common/ are grouped for the compiler."""

import pytest

from course import lessons
from course.tools import build


@pytest.fixture
def mark(tmp_path, monkeypatch):
    path = tmp_path / "all-rooms-whole"
    monkeypatch.setattr(build, "_all_rooms_mark", lambda: path)
    return path


def compiled_for(lesson):
    return [header for unit in build._units(lesson.source).values() for header in unit]


def test_a_lesson_compiles_only_what_it_needs_until_the_whole_course_is_built(mark):
    first, unneeded = lessons.find("01"), build.COMMON / "reference/packed_attention-inl.h"
    alone = compiled_for(first)
    assert unneeded not in alone
    mark.touch()
    assert {*alone, unneeded} <= set(compiled_for(first))


@pytest.mark.parametrize("whole", [False, True], ids=["header by header", "whole rooms"])
def test_lessons_that_share_an_object_agree_on_what_it_holds(mark, whole):
    """Otherwise each would compile it again, and under the other's feet."""
    if whole:
        mark.touch()
    held = {}
    for lesson in lessons.every():
        for name, headers in build._units(lesson.source).items():
            assert held.setdefault(name, headers) == headers, name
