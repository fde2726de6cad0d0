"""Files with names of a reader's choice. Only one that is still as it was written is replaced."""

import hashlib
from pathlib import Path

from course import paths
from course.verdict import Invalid

SEAL = "Checksum, by which make explain knows that it may replace this file:"


def _sealed(text: str, path: Path) -> str:
    seal = f"{SEAL} {hashlib.sha256(text.encode()).hexdigest()[:16]}"
    return text + (f"<!-- {seal} -->\n" if path.suffix.lower() == ".svg" else f"// {seal}\n")


def require_replaceable(path: Path) -> None:
    if not path.exists():
        return
    try:
        text = paths.read_text(path)
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror}") from None
    before_seal = "".join(text.splitlines(keepends=True)[:-1])
    if text and text != _sealed(before_seal, path):
        raise Invalid(f"{path} is yours, or you have changed it: move it, or choose another name")


def write(path: Path, text: str) -> None:
    require_replaceable(path)
    paths.write_text(path, _sealed(text.rstrip("\n") + "\n", path))
