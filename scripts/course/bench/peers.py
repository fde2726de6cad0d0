"""Checks a case's peers against the lesson's reference, then times them, in processes apart."""

import contextlib
import functools
import multiprocessing
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from torch._dynamo.callback import callback_handler

from course.bench import timing
from course.bench.case import Case, Peer, every_case
from course.running import dump, turns
from course.tools import build
from course.verdict import CourseError

REST_SECONDS = 0.3  # a card at its power limit slows down for whatever is timed next
# Their compiler times nothing. The one for max-autotune does, and so keeps the GPU.
COMPILED_ON_THE_CPU = ("torch_compile", "torch_flex")


def check_peer(opened: dump.Dump, problem: dump.Case, outputs: Mapping[str, torch.Tensor]) -> None:
    """A peer rounds in its own places, so this only makes sure that it solves the same problem."""
    by_name = {output.name: output for output in problem.outputs}
    if not outputs:
        raise CourseError("a peer returned nothing to check")
    for name, values in outputs.items():
        reference = opened.tensor(by_name[name].reference)
        result = opened.sampled(by_name[name], values.detach().reshape(by_name[name].dims)).cpu()
        error = float((result.double() - reference).norm() / reference.norm())
        limit = max(4 * torch.finfo(dtype).eps for dtype in (values.dtype, torch.float16))
        if not error <= limit:
            raise CourseError(
                f"a peer's {name} is off by {error:.2g} of its norm, past {limit:.2g}"
            )


def _clear_the_gpu() -> None:
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


@contextlib.contextmanager
def timing_alone() -> Iterator[int]:
    with turns.alone() as turn, torch.cuda.stream(torch.cuda.Stream()):
        try:
            yield turn
        finally:
            _clear_the_gpu()


@contextlib.contextmanager
def away_while_compiling(turn: int) -> Iterator[None]:
    """Compiling leaves the GPU idle. The kernels are tuned at their first run, and so alone."""

    def leave(_: object) -> None:
        _clear_the_gpu()
        turns.leave(turn)

    callback_handler.register_start_callback(leave)
    callback_handler.register_end_callback(lambda _: turns.rejoin(turn))
    try:
        yield
    finally:
        callback_handler.clear()


def _rested_microseconds(peer: Peer) -> float:
    time.sleep(REST_SECONDS)
    return timing.median_microseconds(peer)


def _time_case(case: Case, opened: dump.Dump, turn: int) -> dict[str, list[float]]:
    if not case.peers:
        return {}
    label = case.check or case.timing
    problem = {output.label: each for each in opened.cases for output in each.outputs}[label]
    inputs = {name: opened.tensor(file).cuda() for name, file in problem.inputs.items()}
    times = {}
    for name, peer in case.peers(inputs, problem.attributes).items():
        lends = name in COMPILED_ON_THE_CPU
        with away_while_compiling(turn) if lends else contextlib.nullcontext():
            outputs = peer()
        check_peer(opened, problem, outputs)
        times[name] = [_rested_microseconds(peer) for _ in range(case.runs)]
    return times


def _time_cases(names: list[str], folder: Path) -> list[dict[str, list[float]]]:
    cases, opened = every_case(), dump.load(folder)
    torch.backends.cudnn.benchmark = True
    with timing_alone() as turn:
        return [_time_case(cases[name], opened, turn) for name in names]


@functools.cache
def processes() -> ProcessPoolExecutor:
    """In the caller's process, cross-checks would hold up a peer between its two events."""
    workers = max(1, build.gpu_workers() // 3)
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))


def times_of(cases: list[Case], dump_folder: Path) -> list[dict[str, list[float]]]:
    """For each case, its PyTorch peers' microseconds in each run."""
    return processes().submit(_time_cases, [case.name for case in cases], dump_folder).result()
