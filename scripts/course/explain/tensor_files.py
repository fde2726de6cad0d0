"""The reader's folder of .npy files: inputs by their tensors' names, and outputs beside them."""

import hashlib
import io
import itertools
import math
import operator
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from course import paths
from course.graphs.form import Tensor, listed
from course.replay import storage
from course.verdict import Invalid

RECORD = ".written-by-explain"  # the hashes of what was written, since nothing else may be replaced


def _regroups(given: Sequence[int], wanted: Sequence[int]) -> bool:
    """Whether they differ only by axes of size 1, and by leading axes that cuDNN takes as one."""
    ends, wanted_ends = ({1, *itertools.accumulate(each, operator.mul)} for each in (given, wanted))
    return wanted_ends <= ends and math.prod(given) == math.prod(wanted)


class Folder:
    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise Invalid(f"--tensors: {path} is no folder")
        self.path = path
        self._files = {each.stem.lower(): each for each in path.glob("*.[nN][pP][yY]")}

    def file_of(self, name: str) -> Path | None:
        exact = self.path / f"{name}.npy"
        return exact if exact.is_file() else self._files.get(name.lower())

    def require(self, tensors: Sequence[Tensor]) -> None:
        missing = [
            f"{t.label}.npy of {listed(t.dims)}" for t in tensors if not self.file_of(t.label)
        ]
        if missing:
            raise Invalid(f"--tensors: {self.path} lacks {'; '.join(missing)}")

    def read(self, tensor: Tensor) -> torch.Tensor:
        file = self.file_of(tensor.label)
        try:
            array = np.lib.format.open_memmap(str(file), mode="r")  # so no pickle is ever run
        except (ValueError, OSError, EOFError) as error:
            raise Invalid(f"--tensors: {file} is no .npy file of numbers: {error}") from None
        if array.dtype.kind not in "fiub":
            raise Invalid(f"--tensors: {file} holds {array.dtype}; save it as float32")
        is_real, bits = tensor.type not in storage.WHOLE, storage.bits_of(tensor.type)
        if is_real and array.dtype.kind in "iu" and 8 * array.itemsize == bits <= 16:
            raise Invalid(
                f"--tensors: {file} holds {array.dtype}, which may be numbers or the bits of "
                f"{tensor.type}; save the numbers as float32"
            )
        if not _regroups(array.shape, tensor.dims):
            raise Invalid(
                f"--tensors: {file} has the sizes {listed(array.shape)}, and {listed(tensor.dims)} "
                "are needed: sizes are in cuDNN's order whatever the layout"
            )
        return torch.from_numpy(np.array(array, np.float64, order="C").reshape(tensor.dims))

    def is_readers(self, name: str) -> bool:
        file, record = self.file_of(name), self.path / RECORD
        ours = record.read_text() if record.exists() else ""
        return file is not None and hashlib.sha256(file.read_bytes()).hexdigest() not in ours

    def write(self, name: str, values: torch.Tensor) -> str:
        """Returns the file's name, which is another if the reader has a file of that name."""
        while self.is_readers(name):
            name += ".new"
        data = io.BytesIO()
        np.save(data, values.numpy())
        with (self.path / RECORD).open("a") as record:
            print(hashlib.sha256(data.getbuffer()).hexdigest(), file=record)
        with paths.replacing(self.path / f"{name}.npy") as partial:
            partial.write_bytes(data.getbuffer())
        return f"{name}.npy"
