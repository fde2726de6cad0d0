"""Many graphs' turns, side by side."""

import functools
import multiprocessing
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from tqdm import tqdm

from course.conform import families
from course.conform.turn import Turn, take_turn
from course.judging.runner import HUNG, Runner
from course.tools import build
from course.verdict import CourseError

EVERY_ENGINE = 4  # one graph in so many has every ranked engine tried
MOST_KERNEL_FAULTS = 25  # more say that a row is missing from the table, and may wedge the GPU


@functools.cache
def _runner_of_this_process(binary: Path, parent: str) -> Runner:
    torch.set_num_threads(1)  # there is a process for each core
    warnings.filterwarnings("ignore", "CUDA initialization")  # autograd's, which needs no GPU here
    return Runner(binary, Path(tempfile.mkdtemp(dir=parent)))


def _turn_of(binary: Path, parent: str, number: int) -> Turn:
    runner = _runner_of_this_process(binary, parent)
    # Successive hundreds differ, since a number's last two digits choose its family.
    every_engine = (number + number // 100) % EVERY_ENGINE == 0
    return take_turn(runner, families.name_of(number), every_engine)


def _strained_the_gpu(turn: Turn) -> bool:
    details = [each.outcome.detail for each in turn.attempts]
    return any("cudaError" in each or HUNG in each for each in details)


def turns_of(binary: Path, numbers: Sequence[int]) -> Iterator[Turn]:
    workers = build.cores() * 5 // 4  # each also waits for the GPU
    kernel_faults: list[str] = []
    with tempfile.TemporaryDirectory() as parent:
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"))
        try:
            results = pool.map(functools.partial(_turn_of, binary, parent), numbers)
            for turn in tqdm(results, total=len(numbers), unit="graph", delay=2, mininterval=5):
                yield turn
                kernel_faults += [turn.name] * _strained_the_gpu(turn)
                if len(kernel_faults) > MOST_KERNEL_FAULTS:
                    raise CourseError(f"stopped, as kernels faulted on {', '.join(kernel_faults)}")
        finally:
            pool.shutdown(cancel_futures=True)
