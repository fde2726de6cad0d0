"""`make challenge`, `make hint` and `make progress`, as a reader types them."""

import json
import shutil
import sys

import pytest

from course import lessons, paths
from course.practice.challenge import Challenge
from course.practice.exercise import Exercise
from support import HAS_GPU, SUCCESS, copy_course, last_line, make, with_our_objects

RELEASED_RECORD = paths.ROOT / "tests/released/progress-format-1/progress.json"


@pytest.fixture
def course(tmp_path):
    return with_our_objects(copy_course(tmp_path / "my course"))


def states(course, lesson):
    rows = (line.split() for line in make("progress", folder=course).stdout.splitlines())
    return next(row[1:] for row in rows if row[:1] == [lesson])


def test_a_challenge_from_handout_to_solution(course):
    answer = course / "exercises/02-strides/challenge/challenge.cu"
    solution = Challenge.of(lessons.find("02")).solution.read_text()
    assert "Your file is" in make("challenge", "LESSON=2", folder=course).stdout
    assert states(course, "02-strides") == ["-", "started"]

    answer.write_text(solution.replace("evenRows.strides[2] *= 2;", ""))
    failed = make("challenge", "LESSON=2", folder=course)
    assert "Not solved yet" in failed.stdout
    assert last_line(failed).startswith("VERDICT: FAIL")
    assert states(course, "02-strides") == ["-", "started"]
    if shutil.which("dot"):
        make("challenge", "LESSON=2", "ARGS=--draw", folder=course)
        assert "[2, 8, 6, 10]" in (course / "build/challenges/02-strides.svg").read_text()

    answer.write_text(solution, newline="\r\n")
    saved = answer.read_bytes()
    assert last_line(make("challenge", "LESSON=2", folder=course)).startswith(f"VERDICT: {SUCCESS}")
    assert make("clean", folder=course).returncode == 0
    assert answer.read_bytes() == saved
    assert states(course, "02-strides") == ["-", "solved"]
    assert "make exercise LESSON=03" in last_line(make("progress", folder=course))


@pytest.mark.skipif(HAS_GPU, reason="needs a machine with no GPU")
def test_an_exercise_that_needs_a_gpu_does_not_hold_up_a_reader_with_none(course):
    patch = course / "lessons/05-fusion/exercise.patch"
    patch.write_text("Needs: GPU\n" + patch.read_text())
    make("exercise", "LESSON=5", folder=course)
    assert last_line(make("exercise", "LESSON=5", folder=course)).startswith("VERDICT: SKIP")
    assert states(course, "05-fusion") == ["skipped", "-"]
    assert "make challenge LESSON=05" in last_line(make("progress", folder=course))


def outdated(text):
    return text.replace("common/run/steps.h", "common/run/bound_plan.h")


def test_a_released_copy_that_no_longer_builds_is_kept_and_a_new_one_handed_out(course):
    copy = course / "exercises/05-fusion/fusion.cu"
    todays = Exercise.of(lessons.find("05")).broken_source()
    progress = '{"format": 1, "tasks": {"05-fusion exercise": {"state": "solved", "hints": 2}}}'
    paths.write_text(course / "exercises/progress.json", progress)
    for notes in ("// first", "// second"):
        (copy.parent / ".handed-out").unlink(missing_ok=True)  # no release left one
        paths.write_text(copy, outdated(todays) + notes)
        done = make("exercise", "LESSON=5", folder=course)
        assert "no longer builds: it includes bound_plan.h, which is gone" in done.stdout
        assert (done.returncode, copy.read_text()) == (0, todays)
    assert (copy.parent / "fusion.old-1.cu").read_text().endswith("// first")
    assert (copy.parent / "fusion.old-2.cu").read_text().endswith("// second")
    assert json.loads((course / "exercises/progress.json").read_text()) == json.loads(progress)


def test_a_readers_own_error_is_told_from_a_change_of_the_course(course):
    copy = course / "exercises/05-fusion/fusion.cu"
    make("exercise", "LESSON=5", folder=course)
    mistyped = outdated(copy.read_text())
    copy.write_text(mistyped)
    assert "does not compile" in last_line(make("exercise", "LESSON=5", folder=course))
    assert copy.read_text() == mistyped

    original = copy.parent / ".handed-out"
    original.write_text(original.read_text().replace("step.bind(", "step.oldName("))
    done = make("exercise", "LESSON=5", folder=course)
    assert "no longer builds: what it calls in common/ has changed" in done.stdout
    assert "error" not in done.stdout + done.stderr
    assert (copy.parent / "fusion.old-1.cu").read_text() == mistyped


def test_hints_come_one_at_a_time_for_the_task_in_hand(course):
    assert "make exercise LESSON=05" in last_line(make("hint", "LESSON=5", folder=course))
    make("exercise", "LESSON=5", folder=course)
    for shown in (1, 2, 3, 3):
        printed = make("hint", folder=course).stdout
        assert printed.count("Hint ") == shown
        assert ("+  step.add" in printed) == (shown == 3)

    make("challenge", "LESSON=5", folder=course)
    printed = make("hint", "LESSON=5", folder=course).stdout
    assert printed.startswith("05-fusion challenge")
    assert printed.count("Hint ") == 1
    assert make("hint", "ARGS=--Exercise", folder=course).stdout.count("Hint ") == 3


@pytest.mark.parametrize(
    "task", [*map(Exercise.of, lessons.every()), *Challenge.every()], ids=lambda task: task.name
)
def test_every_task_has_two_hints_before_its_answer(task):
    assert len(set(task.hints())) == 3


def test_a_lesson_with_no_challenge_names_those_that_have_one():
    assert "lessons 02, 05" in last_line(make("challenge", "LESSON=1"))


def test_a_released_record_opens_whole(course):
    paths.write_text(course / "exercises/progress.json", RELEASED_RECORD.read_text())
    assert states(course, "05-fusion") == ["-", "solved"]


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format": 2, "tasks": {}}', '{"format": 1, "tasks": {"a": {"hints": -1}}}']
)
def test_a_damaged_record_is_reported_and_kept(course, text):
    record = course / "exercises/progress.json"
    paths.write_text(record, text)
    done = make("challenge", "LESSON=5", folder=course)
    assert last_line(done).startswith("VERDICT: INVALID exercises/progress.json cannot be read")
    assert record.read_text() == text


def test_progress_needs_no_package(course, tmp_path):
    bare = tmp_path / "python"
    bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    bare.chmod(0o755)
    done = make("progress", f"PYTHON={bare}", folder=course)
    assert "make exercise LESSON=00" in last_line(done)
