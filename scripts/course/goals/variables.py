"""Refuses a variable that a goal would ignore, since its verdict would answer another question."""

import difflib
import os
from pathlib import Path

from course.goals.table import Command
from course.verdict import Invalid

TOOLS = ("NVCC", "CUDNN_HOME")
KNOWN = ("LESSON", "ARGS", "GPU", "PROGRAM", *TOOLS, "PYTHON")


def value_of(name: str) -> str:
    return os.environ.get(f"COURSE_{name}", "")


def folder_for(goal: str) -> Path:
    """`make -C course check` runs PROGRAM where it was typed. Other goals stay in the course."""
    return Path(value_of("CALLER") if goal == "check" else "")


def refuse_unused(goal: str, command: Command, names_a_lesson: bool) -> None:
    """make also exports what is typed, so CUDA_VISIBLE_DEVICES=1 and the like have their use."""
    typed = value_of("TYPED").split()
    for name in set(typed) - set(KNOWN):
        if meant := difflib.get_close_matches(name.upper(), KNOWN, cutoff=0.8):
            raise Invalid(f"make knows no variable {name}: is it {meant[0]}?")
    used = set(command.variables) - ({"LESSON"} if names_a_lesson else set())
    unused = [name for name in ("LESSON", "PROGRAM", "GPU") if name not in used]
    if not command.builds:  # these two may well be exported for the other goals
        unused += [name for name in TOOLS if name in typed]
    for name in unused:
        if value_of(name).strip():
            raise Invalid(f"make {goal} takes no {name}")
