"""A lesson with one mistake planted, and what counts as its repair."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from course import paths
from course.lessons import Lesson
from course.practice.task import Task, fields
from course.running import runner
from course.running.runner import Outcome, Program
from course.transcripts import fingerprint
from course.verdict import CourseError, Verdict


@dataclass(frozen=True)
class Exercise(Task):
    """An exercise.patch: `Name: value` lines, then a unified diff of the lesson."""

    kind = "exercise"
    task: str
    caught_by: str  # text that the failing run must print
    solved_by: str  # and that the repaired one must; by default the same check, holding
    needs_gpu: bool
    diff: str
    nudges: tuple[str, ...]

    @staticmethod
    def of(lesson: Lesson) -> "Exercise":
        head, _, diff = paths.read_text(lesson.folder / "exercise.patch").partition("\n--- ")
        [task], [caught_by] = fields(head, "Task"), fields(head, "Caught-by")
        [solved_by] = fields(head, "Solved-by") or [caught_by.replace(": FAILED", ": ok")]
        needs_gpu = fields(head, "Needs") == ["GPU"]
        nudges = tuple(fields(head, "Hint"))
        return Exercise(lesson, task, caught_by, solved_by, needs_gpu, diff, nudges)

    def hints(self) -> list[str]:
        broken = self.broken_source()
        sound = self.lesson.for_a_copy(paths.read_text(self.lesson.source))
        repair = difflib.unified_diff(broken.splitlines(), sound.splitlines(), n=1, lineterm="")
        _, _, *hunks = repair  # without the two files' names
        answer = "\n".join(["The repair, to the file as it was handed out:", *hunks])
        return [*self.nudges, answer]

    def broken_source(self) -> str:
        """Hunks are found by their text, so line numbers may drift and `patch` is not needed."""
        source = paths.read_text(self.lesson.source)
        for hunk in re.split(r"^@@.*\n", self.diff, flags=re.MULTILINE)[1:]:
            lines = [line or " " for line in hunk.splitlines()]
            before = "".join(line[1:] + "\n" for line in lines if line[0] in " -")
            after = "".join(line[1:] + "\n" for line in lines if line[0] in " +")
            if source.count(before) != 1:
                raise CourseError(
                    f"exercise.patch no longer fits {paths.shown(self.lesson.source)}; if you have "
                    "edited that file, set your changes aside first"
                )
            source = source.replace(before, after)
        return self.lesson.for_a_copy(source)

    @property
    def program(self) -> Program:
        source = paths.EXERCISES / self.lesson.name / self.lesson.source.name
        return Program(self.lesson, source, paths.BUILD / "exercises" / self.lesson.name)

    def check_held(self, program: Program, outcome: Outcome) -> bool:
        """A check that prints only when it fails is still in the dump, which PyTorch has judged."""
        if self.solved_by in outcome.text:
            return True
        if not outcome.text.endswith("PyTorch agrees"):
            return False
        from course.running import dump  # imports PyTorch, which handing out does not need

        outputs = (output for case in dump.load(program.dump).cases for output in case.outputs)
        return any(f"check {each.label}: ok" == self.solved_by and each.result for each in outputs)

    def graded(self, outcome: Outcome, args: Sequence[str]) -> Verdict | None:
        """For a run that passed: None if that solves the exercise, and else why it does not."""
        unreached = Verdict("SKIP", "this run does not reach the planted mistake: try a newer GPU")
        code = fingerprint.cpp_code(paths.read_text(self.program.source))
        if code == fingerprint.cpp_code(self.broken_source()):
            return unreached
        if self.check_held(self.program, outcome):
            return None
        original = Program.of(self.lesson)
        if not self.check_held(original, runner.run(original, args)):
            return unreached
        return Verdict("FAIL", f"the lesson prints `{self.solved_by}`, and your copy does not")
