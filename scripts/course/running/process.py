"""Runs a program, with the recorder preloaded if its calls are wanted."""

import contextlib
import json
import os
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from io import BufferedRWPair
from pathlib import Path

from course import paths
from course.running.calls import Call, Record
from course.tools import build, toolchain

PATIENCE_SECONDS = 60

# Gets each call after the record has taken it in. Returning True stops the program.
Listener = Callable[[Record, Call, BufferedRWPair], bool | None]


def _environment() -> dict[str, str]:
    environment = dict(os.environ)
    pytorch = toolchain.pytorch_cudnn()
    environment["COURSE_PYTORCH_CUDNN"] = str(pytorch.lib / "libcudnn.so.9") if pytorch else "none"
    return environment


def preload(library: Path, environment: MutableMapping[str, str]) -> None:
    # LD_PRELOAD splits at spaces, so it gets the bare name and LD_LIBRARY_PATH the folder.
    for name, first in (("LD_PRELOAD", library.name), ("LD_LIBRARY_PATH", str(library.parent))):
        environment[name] = ":".join(filter(None, [first, environment.get(name)]))


def _with_recorder(environment: dict[str, str], connection: socket.socket) -> None:
    preload(build.recorder(), environment)
    environment["COURSE_RECORD_FD"] = str(connection.fileno())


def run(
    command: Sequence[str | Path],
    on_line: Callable[[str], None],
    listener: Listener | None = None,
    turn: int | None = None,
    settings: Mapping[str, str] | None = None,
) -> int:
    """Returns the exit code. Lines of output reach `on_line` from another thread.

    `turn` is a shared turn on the GPU, which the program may then take for itself alone.
    """
    environment = {**_environment(), **(settings or {})}
    ours, theirs = socket.socketpair()
    inherited = []
    if listener:
        _with_recorder(environment, theirs)
        inherited.append(theirs.fileno())
    if turn is not None:
        environment["COURSE_GPU_TURN_FD"] = str(turn)
        inherited.append(turn)
    with theirs:
        program = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env=environment,
            cwd=paths.ROOT,
            pass_fds=inherited,
        )

    def relay() -> None:
        try:
            for line in program.stdout or ():
                on_line(line.rstrip("\n"))
        except BrokenPipeError:
            program.kill()

    output = threading.Thread(target=relay)
    output.start()
    with program, ours, ours.makefile("rwb") as channel:
        try:
            record = Record()
            for line in channel:
                call = json.loads(line)
                record.add(call)
                if listener and listener(record, call, channel):
                    program.kill()
                    break
            return program.wait()
        finally:
            program.terminate()  # which lets it finish a checkpoint that it is writing
            with contextlib.suppress(subprocess.TimeoutExpired):
                program.wait(PATIENCE_SECONDS)
            program.kill()
            output.join()
