"""A folder that shows a wrong result again, and needs nothing but CUDA and cuDNN."""

import string
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from course import paths
from course.checking import report
from course.checking.catch import Catch
from course.checking.row import Row
from course.explain import program
from course.graphs.form import TYPES, Tensor
from course.judging.judge import Values
from course.judging.memory import spec_of
from course.replay import placement
from course.tools import driver

TEMPLATE = Path(__file__).with_name("show_again.cu.in")
FILES = """
To see it again:
  nvcc -std=c++17 show_again.cu -l:libcudnn.so.9 -o show_again && ./show_again

tensors/  NumPy files in the order of the dimensions, whatever the strides, by UID. Each output has
          .found, and .expected from a float64 evaluation of the graph on the same inputs.
memory/   For show_again.cu. block-N is the GPU's memory before the execution. An .expected file has
          three float64 for each element that was judged: its place, its value and its tolerance.

These files hold the program's real data.
"""


def _summary(row: Row) -> str:
    assert row.engine
    release = row.engine.release
    knobs = ", ".join(f"{name} {value}" for name, value in row.engine.knobs)
    lines = [
        row.title,
        f"GPU: {driver.gpu_name()}, driver {driver.release()}",
        f"cuDNN: {release // 10000}.{release // 100 % 100}.{release % 100}",
        f"engine: {row.engine.index}; knobs: {knobs or 'none'}",
        *report.lines_about(row),
    ]
    return "\n".join(lines) + "\n" + FILES


def _places(tensor: Tensor, catch: Catch) -> torch.Tensor:
    """Of each element in its memory, or -1 past the end of a sequence."""
    if not tensor.offsets:
        return torch.arange(tensor.span).as_strided(tensor.dims, tensor.strides)
    real, places = placement.ragged(spec_of(tensor), catch.before(spec_of(tensor.offsets)))
    return torch.full(tensor.dims, -1).masked_scatter_(real, places)


def _write_data(folder: Path, catch: Catch, exact: Values, tolerances: Values) -> None:
    tensors, memory = folder / "tensors", folder / "memory"
    tensors.mkdir()
    memory.mkdir()
    for number, block in enumerate(catch.blocks):
        (memory / f"block-{number}").write_bytes(block.before)
    for each in catch.graph.inputs:
        np.save(tensors / f"{each.label}.npy", catch.before(spec_of(each)).numpy())
    for each in catch.graph.results:
        np.save(tensors / f"{each.label}.found.npy", catch.after(each).numpy())
        np.save(tensors / f"{each.label}.expected.npy", exact[each.uid].numpy())
        places, tolerance = _places(each, catch), tolerances[each.uid]
        triples = torch.stack([places.double(), exact[each.uid], tolerance], -1)
        triples[(places >= 0) & ~tolerance.isnan()].numpy().tofile(
            memory / f"{each.label}.expected"
        )


def _memory_lines(catch: Catch, names: dict[int, str]) -> Iterator[str]:
    for number, block in enumerate(catch.blocks):
        yield f'char* block{number} = loaded("memory/block-{number}", {block.address % 256});'
    for each in catch.graph.inputs + catch.graph.outputs:
        number, start = catch.place_of(each.uid)
        yield f"void* {names[each.uid]} = block{number} + {start};"
    for each in catch.graph.scalars:
        value = program.number_literal(each.value or 0)
        yield f"{TYPES[each.type].cpp} {names[each.uid]}({value});"


def _program(row: Row, catch: Catch) -> str:
    assert row.engine
    description, identifiers = program.description_of(catch.graph, row.title)
    names = {uid: name.replace("tensor", "data", 1) for uid, name in identifiers.items()}
    bound = [each for each in catch.graph.tensors if not each.virtual]
    comparisons = [
        f'wrong += compared<{TYPES[y.type].cpp}>("memory/{y.label}.expected", {names[y.uid]});'
        for y in catch.graph.results
        if y.type != "CUDNN_DATA_BOOLEAN"  # its bits are in tensors/
    ]
    return string.Template(paths.read_text(TEMPLATE)).substitute(
        description,
        engine=row.engine.index,
        knobs=", ".join(f"{{{name}, {value}}}" for name, value in row.engine.knobs),
        memory=program.indented(_memory_lines(catch, names)),
        count=len(bound),
        uids=", ".join(str(each.uid) for each in bound),
        addresses=", ".join("&" * each.by_value + names[each.uid] for each in bound),
        comparisons=program.indented(comparisons),
    )


def write(row: Row, catch: Catch, exact: Values, tolerances: Values) -> None:
    """Into the row's folder, which is new."""
    assert row.folder
    _write_data(row.folder, catch, exact, tolerances)
    paths.write_text(row.folder / "show_again.cu", _program(row, catch))
    paths.write_text(row.folder / "README.txt", _summary(row))
