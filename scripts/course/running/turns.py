"""Turns on the GPU: any number of runs may share it, but one that takes a time has it alone."""

import contextlib
import fcntl
from collections.abc import Iterator

from course import paths


@contextlib.contextmanager
def _locked(mode: int) -> Iterator[int]:
    paths.BUILD.mkdir(exist_ok=True)
    with (paths.BUILD / ".gpu.lock").open("w") as file:
        fcntl.flock(file, mode)
        yield file.fileno()


def shared() -> contextlib.AbstractContextManager[int]:
    """Yields the lock's file number. A lesson that inherits it can go on alone: see gpu_turn.h."""
    return _locked(fcntl.LOCK_SH)


def alone() -> contextlib.AbstractContextManager[int]:
    return _locked(fcntl.LOCK_EX)


def leave(turn: int) -> None:
    """Lets others have the GPU in the middle of a turn alone, until `rejoin`."""
    fcntl.flock(turn, fcntl.LOCK_UN)


def rejoin(turn: int) -> None:
    fcntl.flock(turn, fcntl.LOCK_EX)
