"""Runs a program as it is, and listens to each of its processes that calls cuDNN."""

import contextlib
import ctypes
import json
import os
import select
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import psutil

from course.running import process
from course.running.calls import Record
from course.running.process import Listener
from course.tools import build
from course.verdict import Invalid

MOST_PROCESSES = 1024  # that call cuDNN at the same time
PATIENCE_SECONDS = 5
PR_SET_CHILD_SUBREAPER = 36
# They would steer a program that itself calls make.
MAKE_SETTINGS = ("MAKEFLAGS", "MAKELEVEL", "MFLAGS", "MAKEOVERRIDES")


def _converse(connection: socket.socket, listener: Listener) -> None:
    record = Record()
    died = contextlib.suppress(EOFError, ConnectionError)
    with died, connection, connection.makefile("rwb") as channel:
        while (line := channel.readline()).endswith(b"\n"):
            call = json.loads(line)
            record.add(call)
            listener(record, call, channel)


def _end_every_process(spared: Sequence[psutil.Process]) -> None:
    """Again and again, since one may start another while it is being ended."""
    while left := [each for each in psutil.Process().children(True) if each not in spared]:
        for each in left:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.terminate()
        for each in psutil.wait_procs(left, PATIENCE_SECONDS)[1]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()


def _environment(folder: Path, address: Path, settings: Mapping[str, str]) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name not in MAKE_SETTINGS}
    process.preload(build.recorder(), environment)
    # AddressSanitizer would refuse to start behind a preloaded library.
    environment["ASAN_OPTIONS"] = f"verify_asan_link_order=0:{environment.get('ASAN_OPTIONS', '')}"
    return environment | {"PWD": str(folder), "COURSE_CHECK_SOCKET": str(address), **settings}


def _started(
    command: Sequence[str | Path], folder: Path, environment: Mapping[str, str], output: int | None
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, cwd=folder, env=environment, stdout=output)
    except OSError as error:
        raise Invalid(f"PROGRAM: {Path(command[0]).name} cannot be run: {error.strerror}") from None


def _serve(
    door: socket.socket, program: subprocess.Popen[bytes], pool: ThreadPoolExecutor, on: Listener
) -> None:
    """Until the program has ended, and with it every process that has called cuDNN."""
    conversations: list[Future[None]] = []
    while True:
        has_ended = program.poll() is not None
        for each in [each for each in conversations if each.done()]:
            conversations.remove(each)
            each.result()
        if select.select([door], [], [], 0.05)[0]:
            conversations.append(pool.submit(_converse, door.accept()[0], on))
        elif has_ended and not conversations:
            return


def run(
    command: Sequence[str | Path],
    folder: Path,
    listener: Listener,
    settings: Mapping[str, str],
    output: int | None = None,
) -> int:
    """Returns the exit code, or minus the signal. `output` takes the place of standard output."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that orphans are still found
    ours = psutil.Process().children()
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as private,  # a socket's path must be short
        socket.socket(socket.AF_UNIX) as door,
        ThreadPoolExecutor(MOST_PROCESSES) as pool,
    ):
        address = Path(private) / "check"
        door.bind(str(address))
        door.listen(MOST_PROCESSES)
        environment = _environment(folder, address, settings)
        try:
            program = _started(command, folder, environment, output)
            _serve(door, program, pool, listener)
        except BaseException:
            _end_every_process(spared=ours)
            raise
        return program.wait()
