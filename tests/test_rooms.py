"""Each room of common/ and of scripts/course/ reaches only the rooms below it."""

import collections
import re

import pytest

from course import lessons, paths

COMMON = paths.ROOT / "common"
LIBRARY = ["cudnn", "cudnn/core"]
MAY_INCLUDE = {
    "cudnn/core": [],
    "cudnn/guard/patterns": ["cudnn/guard"],
    "cudnn/guard": ["cudnn/guard/patterns", *LIBRARY],  # a Descriptor, and the reader of JSON
    "cudnn": ["cudnn/guard", "cudnn/core"],
    "support": ["cudnn/core"],
    "reference": ["support", "cudnn/core"],
    "run": ["reference", "support", *LIBRARY],
    "cases": ["run", "reference", "support", *LIBRARY],
    "challenge": ["run", "reference", "support", *LIBRARY],
    "explain": ["cases", "run", "reference", "support", *LIBRARY],
    "gpt2": ["cases", "run", "reference", "support", *LIBRARY],
}
MAY_IMPORT = {
    "tools": [],
    "operations": [],
    "replay": ["running"],  # only the record of calls
    "running": ["tools", "operations", "replay"],
    "transcripts": ["running", "tools"],
    "practice": ["transcripts", "running", "tools"],
    "mutation": ["replay", "running"],
    "imagenet": ["operations", "tools"],
    "gpt2": ["operations", "tools"],
    "whisper": ["operations", "tools"],
    "bench": ["operations", "transcripts", "running", "tools"],
    "graphs": ["replay", "running"],
    "judging": ["graphs", "replay"],
    "conform": ["judging", "graphs", "transcripts", "replay", "tools"],
    "explain": ["judging", "graphs", "pages", "replay", "running", "tools"],
    "checking": ["explain", "judging", "graphs", "replay", "running", "tools"],
    "pages": [
        *("bench", "conform", "judging", "mutation", "practice", "transcripts", "replay"),
        *("running", "tools"),
    ],
}


def rooms_included_by(file):
    names = lessons.LOCAL_INCLUDE.findall(file.read_text())
    headers = (lessons.included(file, name) for name in names)
    return {str(each.parent.relative_to(COMMON)) for each in headers if COMMON in each.parents}


@pytest.mark.parametrize("room", MAY_INCLUDE)
def test_a_room_includes_only_rooms_below_it(room):
    headers = list((COMMON / room).glob("*.h"))
    assert headers
    for header in headers:
        assert rooms_included_by(header) <= {room, *MAY_INCLUDE[room]}, header


@pytest.mark.parametrize("room", MAY_IMPORT)
def test_a_package_imports_only_packages_below_it(room):
    modules = list((paths.ROOT / "scripts/course" / room).rglob("*.py"))
    assert modules
    for module in modules:
        imported = set(re.findall(r"from course\.(\w+)", module.read_text()))
        assert imported & {"goals", *MAY_IMPORT} <= {room, *MAY_IMPORT[room]}, module


def test_every_header_is_in_a_room():
    assert {str(each.parent.relative_to(COMMON)) for each in COMMON.rglob("*.h")} == {*MAY_INCLUDE}


@pytest.mark.parametrize(
    ("room", "forbidden"),
    [
        ("cudnn", r"\b(printf|puts|exit|abort|CHECK)\((?!call\))"),
        ("reference", r"\b(cuda[A-Z]\w*|cudnn[A-Z]\w*|printf|puts)\(|fstream|filesystem"),
    ],
)
def test_the_library_never_prints_and_references_touch_no_gpu_or_file(room, forbidden):
    for header in (COMMON / room).rglob("*.h"):
        assert not re.search(forbidden, re.sub(r"//.*", "", header.read_text())), header


def users_of_common():
    users = collections.defaultdict(set)
    for lesson in lessons.every():
        for file in lessons.sources_of(lesson.source, *lesson.folder.glob("challenge/*.c*")):
            users[file].add(lesson.name)
    return users


@pytest.mark.parametrize("room", ["run", "cases", "challenge", "gpt2"])
def test_code_with_one_user_lives_with_that_user(room):
    users = users_of_common()
    assert [file.name for file in (COMMON / room).glob("*.h") if len(users[file]) < 2] == []


@pytest.mark.parametrize("room", ["support", "reference", "explain"])
def test_every_header_has_a_user(room):
    users = users_of_common()
    assert [file.name for file in (COMMON / room).glob("*.h") if not users[file]] == []


def test_from_lesson_03_on_only_a_step_executes_or_replays():
    by_hand = re.compile(r"cudnnBackendExecute\(|\.replay\(|->replay\(|\.execute\(")
    folders = [lesson.folder for lesson in lessons.every() if lesson.number >= "03"]
    for folder in [*folders, COMMON / "cases", COMMON / "challenge", COMMON / "gpt2"]:
        for file in [*folder.rglob("*.h"), *folder.rglob("*.c[up]*")]:
            assert not by_hand.search(file.read_text()), file
