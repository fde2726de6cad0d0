"""From a text as people save and paste it to the lines that the program printed."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

LONGEST_LINE = 4 << 20
COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Where container runtimes, log collectors and notebooks keep what was printed.
TEXT_KEYS = ("log", "message", "msg", "textPayload", "text", "traceback", "evalue")
MAY_BE_JSON = re.compile(r'\s*[{"]')
DOCKER_PIECE = 16384  # Docker cuts a longer line into pieces of this length
# As torchrun, Ray, srun, mpirun, kubectl and Docker Compose mark the lines of each process.
RANK = re.compile(
    r"(?i)\b(?:rank|default|worker|pid)\W{0,2}\d+|^ *\d+: "
    r"|^\[(?:\d+,\d+|pod/[^]]*)\]|^[a-z][\w.-]* +\| "
)


def decoded(stream: io.BufferedReader) -> Iterator[str]:
    text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), errors="replace")
    return iter(lambda: text.readline(LONGEST_LINE), "")


def _texts_in(value: Any, is_text: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _texts_in(each, key in TEXT_KEYS)
    elif isinstance(value, list):
        for each in value:
            yield from _texts_in(each, is_text)
    elif isinstance(value, str) and is_text:
        yield value


def _unescaped(line: str) -> list[str]:
    """An indented notebook has a string and a comma on each line."""
    try:
        return list(_texts_in(json.loads(line.strip().removesuffix(",")), True)) or [line]
    except (ValueError, RecursionError):
        return [line]


def cleaned(lines: Iterable[str]) -> Iterator[str]:
    """Each ends with a line break."""
    begun = ""
    for line in lines:
        if not (begun or MAY_BE_JSON.match(line) or "\x1b" in line):  # as nearly all are
            yield line if line.endswith("\n") else f"{line}\n"
            continue
        for text in _unescaped(line):
            is_piece = len(text) == DOCKER_PIECE and not text.endswith("\n")
            if is_piece and len(begun) < LONGEST_LINE:
                begun += text
                continue
            text, begun = COLOUR.sub("", begun + text), ""
            yield from (f"{each}\n" for each in text.splitlines())
    if begun:
        yield f"{begun}\n"


def rank_in(prefix: str) -> str:
    """Equal for the lines of one process, if several wrote to one file."""
    return " ".join(RANK.findall(prefix)) if prefix else ""
