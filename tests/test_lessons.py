"""What holds for every lesson. A new lesson's folder is picked up by itself."""

import re

import pytest

from course import lessons, paths
from course.practice.exercise import Exercise
from course.running import runner
from course.transcripts import comparison, transcript
from support import HAS_GPU, NO_GPU, every_lesson, program_from, run, run_binary


@every_lesson
def test_lesson_passes_and_agrees_with_its_transcript(lesson):
    outcome = run(lesson.name)
    if HAS_GPU and outcome.word == "SKIP":
        pytest.skip(outcome.verdict.detail)
    assert outcome.word == ("PASS" if HAS_GPU else "PLANNED"), outcome.text
    assert "PyTorch agrees" in outcome.verdict.detail
    assert ("no kernel ran" in outcome.verdict.detail) != HAS_GPU
    recorded = transcript.best(lesson.name)
    if recorded and recorded.passed:  # a stale one too: a change of code must not move these
        assert comparison.disagreements(recorded.lines, outcome.lines) == []


@every_lesson
def test_planted_mistake_is_caught(lesson):
    exercise = Exercise.of(lesson)
    broken = exercise.broken_source()
    assert broken != lesson.source.read_text()
    if exercise.needs_gpu and not HAS_GPU:
        pytest.skip("the mistake shows only on a GPU")
    outcome = runner.run(program_from(f"exercise-{lesson.number}", lesson, broken))
    if HAS_GPU and outcome.word == "SKIP":
        pytest.skip(outcome.verdict.detail)
    assert outcome.word == "FAIL", outcome.text
    assert exercise.caught_by in outcome.text


@every_lesson
def test_oldest_card_plans_or_skips(lesson):
    done = run_binary(lesson.name, "--gpu", "t4")
    word = done.stdout.splitlines()[-1].split()[1]
    assert (word, done.returncode) in (("PLANNED", 0), ("SKIP", 77)), done.stdout


@every_lesson
def test_unknown_flag_lists_the_flags_of_help(lesson):
    flags = re.findall(r"^  (--[\w-]+)", run_binary(lesson.name, "--help").stdout, re.MULTILINE)
    done = run_binary(lesson.name, "--no-such-flag", *NO_GPU)
    assert done.returncode == 2
    assert "--gpu" in flags
    assert done.stdout.endswith(f"'--no-such-flag'; the flags are {', '.join(flags)}\n")


@every_lesson
def test_lesson_has_one_main_and_includes_only_common_and_its_own_headers(lesson):
    text = lesson.source.read_text()
    assert text.startswith(f"// Lesson {lesson.number}: ")
    assert text.count("int main(") == 1
    for file in lessons.sources_of(lesson.source):
        assert file.parent == lesson.folder or file.is_relative_to(paths.ROOT / "common")


@every_lesson
def test_every_header_beside_a_lesson_is_used_by_it(lesson):
    assert {*lesson.folder.glob("*.h")} <= {*lessons.sources_of(lesson.source)}


@every_lesson
def test_one_function_shows_the_seven_steps_in_order_each_with_its_code(lesson):
    functions = lesson.source.read_text().split("\n}\n")
    codeless = re.compile(r"^ +// \d\. .*\n(?: +// (?!\d\. ).*\n)*\s*// \d\. ", re.MULTILINE)
    assert [found for each in functions for found in codeless.findall(each)] == []
    steps = ["".join(re.findall(r"^ +// (\d)\. ", each, re.MULTILINE)) for each in functions]
    assert any(re.search(".*".join("1234567"), each) for each in steps)


@every_lesson
def test_the_check_that_an_exercise_names_holds_in_the_lesson(lesson):
    exercise, outcome = Exercise.of(lesson), run(lesson.name)
    if outcome.word == "SKIP":
        pytest.skip(outcome.verdict.detail)
    program = runner.Program.of(lesson)
    if exercise.solved_by not in outcome.text:
        outcome = runner.run(program)  # for its dump, which another test may have replaced
    assert exercise.check_held(program, outcome)
