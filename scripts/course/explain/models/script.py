"""Runs a reader's PyTorch program on the CPU, and gets what it would have given to cuDNN."""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from course import paths
from course.explain.models.node import MOST_NODES, Node
from course.verdict import Invalid

NOTE = (
    "this is what cuDNN would take. PyTorch's own choice of kernel may differ: it does not use "
    "cuDNN for every layer, and may copy or convert a tensor first"
)
OUTPUT_NOTE = "what the program printed comes from the CPU, and says nothing of cuDNN's results"


@dataclass(frozen=True)
class Collected:
    nodes: list[Node]
    texts: list[str]  # graphs of NVIDIA's frontend, as it prints them
    exit_code: int


def _items(file: IO[bytes]) -> Iterator[Node | str]:
    """Up to the end, or to where a crash cut it off."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        for _ in range(MOST_NODES):
            yield pickle.load(file)
        raise Invalid(f"it is past the limit of {MOST_NODES:,} operations: let it take one step")


def run(program: Path, args: Sequence[str], card: str) -> Collected:
    search = [str(paths.ROOT / "scripts"), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {
        "CUDA_VISIBLE_DEVICES": "",
        "TORCHDYNAMO_DISABLE": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, search)),
    }
    with tempfile.NamedTemporaryFile() as found:
        module = [sys.executable, "-m", "course.explain.models.collector"]
        with subprocess.Popen(
            [*module, found.name, card, str(program), *args],
            stdout=subprocess.PIPE,
            errors="replace",
            env=environment,
        ) as running:
            for line in running.stdout or ():
                print(f"on the CPU: {line}", end="", file=sys.stderr)
        items = list(_items(found))
    nodes = [each for each in items if isinstance(each, Node)]
    return Collected(nodes, [each for each in items if isinstance(each, str)], running.returncode)
