"""The docs: no drift, no dead link, and the generator itself."""

import re
import shutil

import pytest

from course import lessons, paths
from course.pages import descriptor_map, graph_picture, run_table, update
from course.pages.page import STALE, Page
from course.verdict import CourseError
from support import every_lesson

every_page = pytest.mark.parametrize("page", paths.every_page(), ids=paths.shown)


def prose(page):
    return re.sub(r"```.*?```|`[^`\n]*`(?!\])", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@every_page
def test_generated_parts_have_not_drifted(page):
    assert update.drift(page) == [], "run `make pages`"


@every_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = target.partition("#")
        linked = page.parent / file if file else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), target


@every_lesson
def test_a_lessons_page_has_its_parts(lesson):
    text = (lesson.folder / "README.md").read_text()
    for part in (
        "generate graph",
        "generate excerpt",
        "## What goes wrong",
        "## Exercise",
        "glossary/",
    ):
        assert part in text


@every_lesson
def test_a_lessons_page_opens_with_the_idea_and_ends_with_questions(lesson):
    text = (lesson.folder / "README.md").read_text()
    idea = text.partition("\n## ")[2].partition("\n## ")[0]
    assert idea.startswith("The idea\n")
    assert re.search(r"!\[.*\]\(.*\.svg\)\n\n\*\S", idea), "a picture, with its caption"
    assert "```cpp" not in idea
    assert text.partition("\n## Questions\n")[2].count("<details><summary>") in (2, 3)


@every_lesson
def test_every_picture_beside_a_lesson_is_on_its_page(lesson):
    text = (lesson.folder / "README.md").read_text()
    assert [each.name for each in lesson.folder.glob("*.svg") if each.name not in text] == []


@every_page
def test_no_page_keeps_score(page):
    score = r", (met|missed)\b|\b(meets|misses) (its|their)\b|\b(its|their) aims?\b"
    assert not re.search(score, prose(page))


def lessons_linked_in(text):
    return re.findall(r"/(\d\d)-[\w-]+/README\.md", text)


def prerequisites_of(number):
    text = (lessons.find(number).folder / "README.md").read_text()
    sentence = re.search(r"Builds\s+on(.*?)\.\s", text, re.DOTALL)
    assert sentence or number == "01"
    return {*lessons_linked_in(sentence[1] if sentence else "")}


def test_each_track_has_the_prerequisites_of_its_lessons_before_them():
    section = paths.read_text(paths.ROOT / "README.md").split("\n## Tracks\n")[1].split("\n## ")[0]
    start, *rows = filter(None, map(lessons_linked_in, section.splitlines()))
    assert len(rows) == 3
    for track in (start + row for row in rows):
        for place, number in enumerate(track):
            assert prerequisites_of(number) <= {"00", *track[:place]}, (number, track)


def test_the_map_has_a_place_for_every_attribute():
    sources = [*paths.ROOT.glob("common/**/*.h"), *paths.LESSONS.glob("*/*.cu")]
    code = re.sub(r"//.*", "", "".join(source.read_text() for source in sources))
    rows = descriptor_map.table(Page(paths.ROOT / "docs/descriptors.md")).splitlines()[2:]
    mapped = [name for row in rows for name in re.findall(r"`(\w+)`", row.split("|")[3])]
    assert len(mapped) == len(set(re.findall(r"CUDNN_ATTR_\w+", code)))


def test_the_table_of_runs_tells_passed_clean_skipped_and_missing(tmp_path, monkeypatch):
    text = (paths.ROOT / "tests/released/transcript-format-1/01-first-conv.txt").read_text()
    monkeypatch.setattr(paths, "EVIDENCE", tmp_path)
    for folder, word in (("new", "PASS"), ("new/memcheck", "PASS"), ("old", "SKIP")):
        paths.write_text(tmp_path / folder / "01-first-conv.txt", text.replace("PASS", word))
    heading, _, first, second, *_ = run_table.table(Page(tmp_path / "page.md")).splitlines()
    assert heading == "| Lesson | new | new, memcheck | old |"
    assert first.endswith("| - | - | - |")
    assert re.findall(r"\[(.*?)\]", second)[1:] == ["passed", "clean", "skipped"]
    assert second.count(STALE) == 3


def written(tmp_path, directive):
    page = tmp_path / "page.md"
    page.write_text(f"before\n<!-- generate {directive} -->\n<!-- end -->\nafter\n")
    return page


def test_an_edited_excerpt_is_drift(tmp_path):
    page = written(tmp_path, 'excerpt "inline Layout packed" file=common/cudnn/core/layout.h')
    assert update.drift(page) == [page]
    update.refresh(page)
    text = page.read_text()
    assert text.endswith("  return {dims, strides};\n}\n```\n\n<!-- end -->\nafter\n")
    page.write_text(text.replace("strides", "steps"))
    assert update.drift(page) == [page]


@pytest.mark.parametrize("directive", ["output VERDICT lesson=01", "lessons", "runs", "versions"])
def test_a_stale_figure_without_its_mark_is_drift(tmp_path, monkeypatch, directive):
    released = (paths.ROOT / "tests/released/transcript-format-1/01-first-conv.txt").read_text()
    monkeypatch.setattr(paths, "EVIDENCE", tmp_path / "evidence")
    paths.write_text(paths.EVIDENCE / "h100-cudnn9.19.0/01-first-conv.txt", released)
    page = written(tmp_path, directive)
    update.refresh(page)
    assert update.drift(page) == []
    page.write_text(page.read_text().replace(STALE, ""))
    assert update.drift(page) == [page]


@pytest.mark.parametrize(
    "directive",
    [
        'excerpt "no such line" file=common/cudnn/core/layout.h',
        "output nothing-like-this lesson=01",
        "sing",
    ],
)
def test_a_directive_that_finds_nothing_is_an_error(tmp_path, directive):
    page = written(tmp_path, directive)
    before = page.read_text()
    with pytest.raises(CourseError, match=r"page\.md"):
        update.refresh(page)
    assert page.read_text() == before


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_a_frames_title_is_drawn_once_and_after_the_edges():
    frame = 'subgraph cluster0 { label="softmax"; fontname="Helvetica-Bold"; b }'
    svg = graph_picture.draw(f"digraph {{ a -> b; {frame} }}")
    assert svg.count(">softmax</text>") == 1
    assert svg.rindex('class="edge"') < svg.index(">softmax</text>") < svg.rindex("</g>")
