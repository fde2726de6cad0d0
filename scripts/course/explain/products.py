"""What can be made of one graph: a program, a picture, and results on the reader's tensors."""

from collections.abc import Iterator
from pathlib import Path

from course.explain import own_files, program, report
from course.explain.asking import Asker
from course.explain.objections import Objections
from course.explain.options import Options
from course.explain.report import Row
from course.graphs import descriptors
from course.graphs.form import Graph
from course.graphs.recorded import Typed
from course.tools import driver
from course.verdict import Invalid, ToolLimit

SUFFIXES = {"emit": (".cu", ".cpp", ".cc"), "picture": (".svg", ".dot")}


def wanted(options: Options) -> bool:
    """Bad names are refused here, before anything is planned."""
    for flag, suffixes in SUFFIXES.items():
        if (path := options.path(flag)) and (path.suffix.lower() not in suffixes or path.is_dir()):
            raise Invalid(f"--{flag} takes the name of a {' or '.join(suffixes[:2])} file")
        if path:
            own_files.require_replaceable(path)
    if "tensors" in options.flags and len(options.cards) > 1:
        raise Invalid("--tensors goes with one card")
    return bool(options.flags.keys() & {"emit", "picture", "tensors"})


def _picture(graph: Graph, path: Path) -> str:
    from course.pages import graph_picture
    from course.replay.graph import ReplayError

    try:
        dot = graph_picture.dot_of(descriptors.of(graph)[-1])
    except ReplayError as error:
        raise ToolLimit(f"--picture: {error}") from None
    return dot if path.suffix.lower() == ".dot" else graph_picture.draw(dot)


def _number(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.2e}"


def _on_tensors(row: Row, asker: Asker, graph: Graph, typed: Typed | None, path: Path) -> list[str]:
    from course.explain import tensors
    from course.explain.tensor_files import Folder

    run = tensors.Run(graph, typed, Folder(path))
    run.load()
    bounded = run.replay() and typed is not None and typed.bounded
    (answer,) = row.answers.values()
    if not asker.card and driver.gpu_name() and answer["verdict"] in ("PASS", "PLANNED"):
        ran = run.on_engines(asker, row.finding.words if bounded else None)
        answer |= {key: ran[key] for key in ("verdict", "detail", "engines")}
    answer["tensors"] = run.as_json()

    cells = [["result of", "tensor", "file", "largest error", "relative error", "bound"]]
    for each in run.distances:
        errors = [_number(each.largest_error), _number(each.relative_error)]
        cells.append([each.source, each.tensor, each.file, *errors, each.state or "none claimed"])
    return ["", f"Distance from the float64 result, with the files in {path}", *report.table(cells)]


def make(row: Row, asker: Asker, options: Options) -> Iterator[str]:
    """Yields what is to be said of them."""
    if row.finding.obstacle or row.worst["verdict"] == "INVALID":
        return
    typed = None
    if not (graph := row.finding.graph):
        typed = asker.described(row.finding.words)
        graph = typed.graph
    try:
        if path := options.path("emit"):
            objections = Objections.to(graph, asker.binary, asker.policy)
            own_files.write(path, program.text_of(graph, row.title, objections))
            yield f"wrote {path}"
        if path := options.path("picture"):
            own_files.write(path, _picture(graph, path))
            yield f"wrote {path}"
        if path := options.path("tensors"):
            yield from _on_tensors(row, asker, graph, typed, path)
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror}") from None
