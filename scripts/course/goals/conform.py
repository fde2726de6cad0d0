"""`make conform`: random graphs through the library's defaults, each judged against float64."""

import argparse
import shlex
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

from course import lessons, paths
from course.conform import families, record, sweep
from course.conform.record import Record, Row
from course.conform.turn import Attempt, Turn, take_turn
from course.explain import asking, report
from course.goals.request import Request
from course.graphs.form import Graph, Tensor, listed
from course.judging import runner
from course.tools import build
from course.transcripts import machine
from course.verdict import Invalid, Verdict

FIRST, COUNT, MOST = 100_000, 3000, 1_000_000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Invalid(f"make conform: {message}")


def _options(args: tuple[str, ...]) -> argparse.Namespace:
    parser = _Parser("make conform", description="docs/conformance.md explains it.")
    parser.add_argument("names", nargs="*", help="only these graphs, such as conv-12, in full")
    parser.add_argument("--first", type=int, help=f"the first graph's number; {FIRST}")
    parser.add_argument("--count", type=int, help=f"how many graphs; {COUNT}")
    parser.add_argument("--record", action="store_true", help="keep the outcomes in evidence/")
    options = parser.parse_args(args)
    if options.names and (options.record or (options.first, options.count) != (None, None)):
        parser.error("names do not go with --first, --count or --record")
    for name in options.names:
        families.drawn(name)
    options.first = FIRST if options.first is None else options.first
    options.count = COUNT if options.count is None else options.count
    if options.first < 0 or not 0 < options.count <= MOST:
        parser.error(f"--first is 0 or more, and --count from 1 to {MOST:,}")
    return options


def _told(attempt: Attempt) -> str:
    config, outcome = attempt.config, attempt.outcome
    text = outcome.word + f": {outcome.detail}" * bool(outcome.detail)
    if not config:
        return text
    return f"engine {config.engine}{f' ({config.fault})' * bool(config.fault)}, {text}"


def _tensor(tensor: Tensor) -> str:
    kind = tensor.type.removeprefix("CUDNN_DATA_").lower()
    if tensor.by_value:
        return f"{kind} {tensor.value:g}"
    if tensor.virtual:
        return f"virtual {tensor.uid}"
    aligned = f" aligned to {tensor.alignment}" * (tensor.alignment != 16)
    return f"{kind} ({listed(tensor.dims)}) strides ({listed(tensor.strides)}){aligned}"


def _in_full(graph: Graph, turn: Turn) -> Iterator[str]:
    yield f"{turn.name}, which is also: {asking.command_for([asking.saved(graph)])}"
    for operation in graph.operations:
        tensors = (f"{role} = {_tensor(each)}" for role, each in operation.tensors.items())
        yield f"  {operation.mode or operation.kind}: {', '.join(tensors)}"
    yield f"with the table: {_told(turn.with_table)}"
    yield f"without it: {_told(turn.without_table)}"
    yield from (f"also: {_told(each)}" for each in turn.others)


def _show(binary: Path, names: list[str]) -> list[Turn]:
    turns = []
    with runner.started(binary) as server:
        for name in names:
            turns.append(take_turn(server, name, every_engine=True, withholds=False))
            print(*_in_full(families.drawn(name)[0], turns[-1]), "", sep="\n")
    return turns


def _sweep(binary: Path, options: argparse.Namespace, command: str) -> list[Turn]:
    started, sources = time.monotonic(), record.sources()
    turns = []
    for turn in sweep.turns_of(binary, range(options.first, options.first + options.count)):
        turns.append(turn)
        if turn.escapes:
            tqdm.write(f"{turn.name}: {'; '.join(map(_told, turn.escapes))}")
    seconds, rows = time.monotonic() - started, [Row.of(each) for each in turns]
    print(*report.table(record.summary(rows)), sep="\n")
    kept, right = record.still_planned(rows)
    print(f"{kept} of the {right} graphs that are right without the table still plan")
    print(f"{seconds:.0f} s on {build.cores()} cores")
    if options.record:
        effort = {"seconds": f"{seconds:.0f}", "cores": str(build.cores())}
        path = machine.evidence_folder() / record.FILE
        Record(path, {**machine.header(command), "sources": sources, **effort}, rows).write()
        print(f"wrote {paths.shown(path)}")
    return turns


def main(request: Request) -> int:
    options, lesson = _options(request.args), lessons.find("explain")
    build.program(lesson.source, lesson.binary, build.cores())
    if options.names:
        turns = _show(lesson.binary, options.names)
    else:
        turns = _sweep(lesson.binary, options, f'make conform ARGS="{shlex.join(request.args)}"')
    if escaped := [turn for turn in turns if turn.escapes]:
        verdict = Verdict("FAIL", f"{len(escaped)} of {len(turns)} graphs got past the table")
    else:
        verdict = Verdict("PASS", f"the library gives none of {len(turns)} graphs a wrong plan")
    print(verdict)
    return verdict.exit_code
