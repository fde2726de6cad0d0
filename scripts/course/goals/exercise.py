"""`make exercise`: hands out a lesson with one mistake planted, then grades the reader's repair."""

from course import paths
from course.goals.request import Request
from course.practice import copies, record
from course.practice.exercise import Exercise
from course.running import runner
from course.verdict import Verdict


def _hand_out(exercise: Exercise) -> None:
    copies.write_new(exercise)
    print(f"Your copy is {paths.shown(exercise.program.source)}, with one mistake in it.")
    print(exercise.task)
    print(f"`{exercise.command}` now runs and grades it. Delete the file to start over.")
    print("`make hint` gives a hint.")


def main(request: Request) -> int:
    exercise = Exercise.of(request.lesson)
    program = exercise.program
    if not exercise.handed_out:
        record.start(exercise)
        _hand_out(exercise)
        return 0
    record.take_up(exercise)
    if why := copies.why_outdated(exercise):
        kept = copies.set_aside(exercise)
        print(f"Your copy is of an earlier form of this lesson, and no longer builds: {why}.")
        print(f"It is kept as {paths.shown(kept)}, and your progress stays.")
        _hand_out(exercise)
        return 0
    if exercise.needs_gpu and not runner.uses_gpu(request.args):
        skip = Verdict("SKIP", "this mistake shows only when kernels run, so grading needs a GPU")
        if not request.args:
            record.grade(exercise, skip)
        print(skip)
        return 0
    runner.build_while_importing_pytorch(program)
    outcome = runner.run(program, request.args)
    print(outcome.text_before_verdict)
    if outcome.verdict:
        if outcome.verdict.succeeded:
            outcome.verdict = exercise.graded(outcome, request.args) or outcome.verdict
        if not request.args:
            record.grade(exercise, outcome.verdict)
        if outcome.verdict.succeeded:
            print("Solved." if not request.args else "This run passes; grade it without flags too.")
        elif outcome.word == "FAIL":
            print(f"Not solved yet. {exercise.task} Edit {paths.shown(program.source)}.")
        print(outcome.verdict)
    return outcome.exit_code
