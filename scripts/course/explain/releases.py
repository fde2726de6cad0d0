"""--cudnn: lesson 25's program, built for other releases of cuDNN."""

import contextlib
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from course import lessons, paths
from course.tools import build, install, pins, toolchain
from course.verdict import Invalid


def named_in(text: str) -> list[int]:
    """Their minor numbers, oldest first. A patch level is taken for the release that it mends."""
    minors = set()
    for word in re.findall(r"[^\s,;]+", text) or [text]:
        match = re.fullmatch(r"v?9\.(\d{1,2})(\.\d+){0,2}", word)
        if not match or int(match[1]) not in pins.CUDNN_RELEASES:
            first, *_, last = pins.CUDNN_RELEASES
            raise Invalid(f"--cudnn takes releases from 9.{first} to 9.{last}, not {word[:30]!r}")
        minors.add(int(match[1]))
    return sorted(minors)


def _built_with(home: Path, minor: int) -> Path:
    lesson = lessons.find("explain")
    binary = paths.BUILD / f"cudnn-9.{minor}" / lesson.name
    with toolchain.using_cudnn(home):
        if not binary.exists():
            print(f"building {paths.shown(binary)}")
        build.program(lesson.source, binary, build.cores())
    return binary


def binaries(minors: list[int], usual: Path) -> dict[str, Path]:
    """By the releases' names. Standard output stays the answer's."""
    others = [each for each in minors if (9, each) != toolchain.cudnn().version[:2]]
    with contextlib.redirect_stdout(sys.stderr):
        homes = dict(zip(others, install.cudnn_releases(others), strict=True))
        return {
            f"9.{each}": _built_with(homes[each], each) if each in homes else usual
            for each in minors
        }


def conclusion(accepts: Mapping[str, bool]) -> str:
    """`accepts` has the oldest release first. Those between were not asked."""
    names = list(accepts)
    planning = [name for name in names if accepts[name]]
    if not planning:
        return f"it plans on none of {', '.join(names)}"
    if planning == names[-len(planning) :]:
        return f"it plans from {planning[0]} on"
    return f"it plans only on {', '.join(planning)}"
