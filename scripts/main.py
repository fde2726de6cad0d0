"""Carries out the Makefile's goals. It needs only the standard library until set-up has run."""

import importlib
import os
import signal
import sys

if sys.version_info < (3, 10):  # noqa: UP036 (this is the check)
    sys.exit("The course needs Python 3.10 or newer: name one with PYTHON=...")

from course import lessons
from course.goals import variables
from course.goals.request import Request
from course.goals.table import BUILD, COMMANDS
from course.tools import install
from course.verdict import CourseError, Invalid


def main() -> int:
    typed_goal = goal = variables.value_of("GOAL") or "help"
    lesson = variables.value_of("LESSON")
    if goal.startswith("build/"):
        goal, lesson = "all", goal.removeprefix("build/")
    elif goal not in COMMANDS:
        try:
            goal, lesson = "run", lessons.find(goal).name
        except Invalid as error:
            raise Invalid(f"{error}. The other goals are {', '.join(COMMANDS)}") from None

    # Bad input is refused here, before set-up downloads anything.
    command = COMMANDS[goal]
    variables.refuse_unused(typed_goal, command, names_a_lesson=goal != typed_goal)
    args, gpu, program = map(variables.value_of, ("ARGS", "GPU", "PROGRAM"))
    request = Request.parse(lesson, args, gpu, program, variables.folder_for(goal))
    if request.program and goal == "trace" and gpu.strip():
        raise Invalid("PROGRAM: it does not go with GPU, since it runs as it is")
    if request.program and goal == "explain" and request.program.suffix.lower() != ".py":
        raise Invalid("PROGRAM: make explain takes a Python file; of another program, give its log")
    if goal == "check" and not request.program and not request.has("--record"):
        raise Invalid("make check needs PROGRAM=, an executable or a Python file")
    command.admit(goal, request)
    runs_lesson = goal == "standalone" and request.has("--raw")
    install.ensure(BUILD if runs_lesson else command.needs)
    module, function = command.entry.rsplit(".", 1)
    exit_code: int = getattr(importlib.import_module(f"course.goals.{module}"), function)(request)
    return exit_code


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(line_buffering=True, encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    try:
        sys.exit(main())
    except CourseError as error:
        print(error.verdict)
        sys.exit(error.verdict.exit_code)
    except KeyboardInterrupt:
        sys.exit("Interrupted. What was installed, built or recorded so far is kept.")
    except BrokenPipeError:  # as in `make trace | head`
        os._exit(0)
    except OSError as error:  # such as a full disk
        where = f"{error.filename}: " if error.filename else ""
        failure = CourseError(f"{where}{error.strerror or error}").verdict
        print(failure)
        sys.exit(failure.exit_code)
