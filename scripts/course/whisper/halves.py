"""The file of fp16 values that lesson 37 reads; see docs/formats.md."""

import zlib
from pathlib import Path

from torch import Tensor

from course import paths

FORMAT = 1


def write(target: Path, kind: str, values: Tensor) -> None:
    data = values.half().contiguous().numpy().tobytes()
    with paths.replacing(target) as partial:
        partial.write_bytes(f"{kind} {FORMAT} {zlib.crc32(data)}\n".encode() + data)
