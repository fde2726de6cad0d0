"""One distinct graph on one engine, and what became of it."""

import dataclasses
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

from course.explain.report import summary_of
from course.graphs import likeness
from course.graphs.form import TYPES, Graph, Tensor, channels_last, listed
from course.judging.faults import Fault
from course.judging.judge import Miss
from course.judging.runner import Config
from course.running.calls import Call, enum_name

VERDICTS = {  # of each state, the worst first
    "WRONG": "FAIL",
    "FAILED": "FAIL",
    "right": "PASS",
    "replayed": "PLANNED",
    "not checked": "SKIP",
}


@dataclass(frozen=True)
class Engine:
    index: int
    knobs: tuple[tuple[str, int], ...]
    notes: tuple[str, ...]
    compiles: bool
    release: int  # of cuDNN, as cudnnGetVersion gives it

    @staticmethod
    def of(call: Call) -> "Engine | None":
        """From the fields of scripts/recorder/engine.h."""
        if "index" not in call:
            return None
        knobs = (enum_name("cudnnBackendKnobType_t", each) for each in call["knobs"])
        notes = (enum_name("cudnnBackendNumericalNote_t", each) for each in call["notes"])
        behavior = [enum_name("cudnnBackendBehaviorNote_t", each) for each in call["behavior"]]
        return Engine(
            call["index"],
            tuple(sorted(zip(knobs, call["values"], strict=True))),
            tuple(each.removeprefix("CUDNN_NUMERICAL_NOTE_") for each in notes),
            "CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION" in behavior,
            call["release"],
        )


@dataclass
class Row:
    number: int
    title: str
    graph: Graph | None
    engine: Engine | None
    obstacle: str = ""  # why no execution of it can be checked
    tf32: bool | None = None
    faults: list[Fault] = field(default_factory=list)  # known ones that apply
    runs: int = 0
    captures: int = 0
    catches: int = 0
    is_settled: bool = False  # it has been caught on telling inputs
    state: str = "not checked"
    detail: str = ""
    error: float | None = None  # ‖result − float64‖ / ‖float64‖, of the worst output
    judged_by: str | None = None
    miss: Miss | None = None
    folder: Path | None = None

    @property
    def verdict(self) -> str:
        return VERDICTS[self.state]

    @property
    def config(self) -> Config:
        """As the judge wants it."""
        assert self.engine
        notes = " ".join(self.engine.notes)
        return Config(
            self.engine.index, "", notes, self.engine.compiles, bool(self.tf32), False, ""
        )

    @property
    def remark(self) -> str:
        if self.state != "not checked" or self.detail:
            return self.detail
        if self.captures and not self.runs:
            return "it was only seen in a stream capture, where nothing can be read"
        return self.obstacle or "the program ended before it could be read"


def shape_of(graph: Graph) -> Hashable:
    """Equal for graphs that differ only in their UIDs."""
    numbers = {each.uid: number for number, each in enumerate(graph.tensors)}

    def numbered(tensor: Tensor) -> Tensor:
        offsets = tensor.offsets and numbered(tensor.offsets)
        return dataclasses.replace(tensor, uid=numbers[tensor.uid], offsets=offsets)

    return graph.with_tensors(numbered)


def title_of(graph: Graph) -> str:
    """In a few words, which still tell the layers of a network apart."""
    first, *rest = graph.operations
    if first.kind in likeness.CONVOLUTIONS:
        word, *keys = likeness.CONVOLUTIONS[first.kind]
        x, w = first[keys[0]], first[keys[1]]
        text = f"{word} {listed(x.dims)} by {listed(w.dims)}"
        text += f" stride {listed(first['stride'])}" * (max(first["stride"]) > 1)
        layout = " nhwc" * x.lies_as(channels_last(x.dims))
    elif first.kind == "MATMUL" and not likeness.attention_operands(graph):
        text, layout = f"matmul {listed(first['matA'].dims)} by {listed(first['matB'].dims)}", ""
    else:
        return summary_of(graph)
    dtype = graph.factors[0].type
    then = "".join(f", {(each.mode or each.kind).lower()}" for each in rest[:4])
    return f"{text}, {TYPES[dtype].word if dtype in TYPES else dtype}{layout}{then}" + (
        f" and {len(rest) - 4} more" * (len(rest) > 4)
    )
