"""`make dist`: the course as a tarball. It needs no git, so it works from a tarball too."""

import tarfile
from pathlib import PurePath

from course import paths
from course.goals.request import Request

NAME = "cudnn-graph-course"
# Listed, so that whatever else a reader keeps in the folder stays out.
CONTENTS = (
    *(".ci", ".clang-format", ".clang-tidy", ".gitignore"),
    *("CHANGELOG.md", "LICENSE", "Makefile", "README.md"),
    *(
        "common",
        "docs",
        "evidence",
        "examples",
        "gpus",
        "lessons",
        "pyproject.toml",
        "scripts",
        "tests",
    ),
)


def _anonymous_source(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    inside = PurePath(member.name).parts[2:]
    if any(part.startswith(".") or part == "__pycache__" for part in inside):
        return None
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def main(_: Request) -> int:
    path = paths.BUILD / "dist" / f"{NAME}.tar.gz"
    with paths.replacing(path) as partial, tarfile.open(partial, "w:gz") as tarball:
        for name in CONTENTS:
            tarball.add(paths.ROOT / name, f"{NAME}/{name}", filter=_anonymous_source)
    print(f"wrote {paths.shown(path)}")
    return 0
