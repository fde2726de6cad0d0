"""Draws an operation graph as the lesson really describes it to cuDNN."""

import contextlib
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from io import BufferedRWPair

from course.pages.page import Page
from course.replay import graph, server
from course.replay.graph import Operation, TensorSpec
from course.running import process, profiles, requests, runner
from course.running.calls import Call, Descriptor, Record
from course.running.runner import Program
from course.verdict import CourseError

FRAME_TITLE = re.compile(r'<text [^>]*font-weight="bold".*\n')


def _tensor_node(spec: TensorSpec, compact: bool, names: Mapping[int, str]) -> str:
    kind = "virtual " if spec.virtual else "by value " if spec.by_value else ""
    title = names.get(spec.uid, f"{spec.name}: ")
    label = f"{title}{kind}{spec.type.removeprefix('CUDNN_DATA_')}\\n{list(spec.dims)}"
    if compact and spec.virtual:
        return f'"{spec.uid}" [shape=point, width=0.06]'
    style = "rounded,dashed" if spec.virtual else "rounded,filled"
    return f'"{spec.uid}" [label="{label}", style="{style}", fillcolor="#e3f0fa"]'


def _label(operation: Operation) -> str:
    """The operation's mode, if it has one, says more than its kind."""
    descriptor = operation.descriptor
    parts = [descriptor] + [
        value
        for values in descriptor.attributes.values()
        for value in values
        if isinstance(value, Descriptor)
    ]
    kind = descriptor.kind.removeprefix("OPERATION_")
    for name, values in (item for part in parts for item in part.attributes.items()):
        if name in ("POINTWISE_MODE", "REDUCTION_OPERATOR"):
            return str(values[0]).removeprefix("CUDNN_").removeprefix("POINTWISE_")
        if name.endswith(("RESAMPLE_MODE", "NORM_FWD_MODE", "NORM_BWD_MODE")):
            return f"{kind}\\n{values[0].removeprefix('CUDNN_')}"
    return kind


def _clusters(
    recorded: Descriptor, operations: list[Operation], stages: Mapping[str, int]
) -> list[str]:
    added = recorded.attributes["OPERATIONGRAPH_OPS"]
    left = sorted(enumerate(operations), key=lambda pair: added.index(pair[1].descriptor))
    if stages and sum(stages.values()) != len(left):
        listed = ", ".join(_label(operation) for _, operation in left)
        raise CourseError(f"the stages must count {len(left)} operations: {listed}")
    lines = []
    for number, (title, count) in enumerate(stages.items()):
        members, left = left[:count], left[count:]
        nodes = [f"op{index}" for index, _ in members]
        nodes += [f'"{x.uid}"' for _, each in members for x in each.outputs.values() if x.virtual]
        style = 'fontname="Helvetica-Bold"; fontsize=11; labeljust=l; style=rounded; color=grey60'
        lines.append(f'subgraph cluster{number} {{ label="{title}"; {style}; {"; ".join(nodes)} }}')
    return lines


def dot_of(
    recorded: Descriptor,
    names: Mapping[int, str] | None = None,
    stages: Mapping[str, int] | None = None,
) -> str:
    """`names` has what to write in place of some UIDs, and `stages` the operations in each."""
    names = names or {}
    operations = graph.operations_of(recorded)
    lines = [
        f"bgcolor=white; rankdir={'LR' if len(operations) == 1 else 'TB'}; ranksep=0.22; pad=0.15",
        'node [shape=box, fontname="Helvetica", fontsize=11, height=0.3]; edge [arrowsize=0.7]',
    ]
    for index, operation in enumerate(operations):
        lines.append(f'op{index} [label="{_label(operation)}", style=filled, fillcolor="#ffe3c7"]')
        for spec in [*operation.inputs.values(), *operation.outputs.values()]:
            lines.append(_tensor_node(spec, len(operations) > 6, names))
            if spec.offsets:
                lines.append(_tensor_node(spec.offsets, False, names))
                lines.append(f'"{spec.offsets.uid}" -> "{spec.uid}" [style=dotted]')
        lines += [f'"{spec.uid}" -> op{index}' for spec in operation.inputs.values()]
        lines += [f'op{index} -> "{spec.uid}"' for spec in operation.outputs.values()]
    lines += _clusters(recorded, operations, stages or {})
    return "digraph {\n" + "\n".join(dict.fromkeys(lines)) + "\n}\n"


def _with_titles_on_top(svg: str) -> str:
    """dot draws the edges over a frame's title. It comes last instead, with a white outline."""
    outlined = '<text stroke="white" stroke-width="7" stroke-linejoin="round" paint-order="stroke"'
    titles = "".join(FRAME_TITLE.findall(svg)).replace("<text", outlined)
    body, closing, rest = FRAME_TITLE.sub("", svg).rpartition("</g>")
    return body + titles + closing + rest


def draw(dot: str) -> str:
    if not shutil.which("dot"):
        raise CourseError("drawing a graph needs Graphviz's dot")
    return _with_titles_on_top(subprocess.check_output(["dot", "-Tsvg"], input=dot, text=True))


def _numbered(recorded: Descriptor) -> list[TensorSpec]:
    """The inputs of its operations whose UID is no letter."""
    specs = (spec for each in graph.operations_of(recorded) for spec in each.inputs.values())
    return [spec for spec in specs if spec.name.isdigit()]


def first_graph(
    program: Program, args: Sequence[str] = (), having: str = ""
) -> tuple[Descriptor | None, dict[int, str]]:
    """The first graph that the program builds whose picture has all the words in `having`.

    With it come the values of its numbered constants, which only its variant pack knows.
    """
    found: Descriptor | None = None
    values: dict[int, str] = {}

    def is_wanted(finished: Descriptor) -> bool:
        with contextlib.suppress(graph.ReplayError):
            dot = dot_of(finished) if finished.kind == "OPERATIONGRAPH" else ""
            return bool(dot) and all(word in dot for word in having.split())
        return False

    def listen(record: Record, call: Call, channel: BufferedRWPair) -> bool:
        nonlocal found
        finishes = call["call"] == "cudnnBackendFinalize"
        if finishes and not found and is_wanted(record.at(call["descriptor"])):
            found = record.at(call["descriptor"])
            return not any(spec.by_value for spec in _numbered(found))
        if call["call"] != "replay":
            return False
        if found and record.at(call["plan"]).graph() is found:
            memory = server.Memory(channel, record.at(call["pack"]), bytes.fromhex(call["bytes"]))
            for spec in (spec for spec in _numbered(found) if spec.by_value):
                values[spec.uid] = f"{memory.read(spec).item():.4g}, ".replace("inf", "∞")
            return True
        requests.send(channel, requests.DONE, 0, 0)  # a picture needs no results
        return False

    card = ["--gpu", profiles.DEFAULT] if runner.uses_gpu(args) else []  # no kernel is needed
    program.build()
    with program.dumping():
        process.run([program.binary, *args, *card], lambda _: None, listen)
    return found, values


def _pairs(text: str) -> dict[str, str]:
    """As in "g:dO;Q:dQ"."""
    return dict(pair.rsplit(":", 1) for pair in text.split(";") if pair)


def picture(
    page: Page,
    caption: str,
    having: str = "",
    name: str = "graph",
    names: str = "",
    stages: str = "",
) -> str:
    """A number that was only counted out tells a reader nothing, so none is shown."""
    found, values = first_graph(Program.of(page.lesson()), having=having)
    if found is None:
        raise CourseError(f"{page.lesson().name} builds no graph with {having!r}")
    titles = {spec.uid: "" for spec in _numbered(found) if spec.virtual} | values
    titles |= {ord(letter): f"{title}: " for letter, title in _pairs(names).items()}
    dot = dot_of(found, titles, {title: int(count) for title, count in _pairs(stages).items()})
    return page.picture(name, caption, dot, lambda: draw(dot))
