"""What the tests of `make explain` share."""

import contextlib
import io
import json
import os
import shlex
import subprocess

from course.explain import command, pasted
from course.explain.options import Options
from course.graphs import recorded
from course.verdict import EXIT_CODES, Verdict
from support import NO_GPU, binary_of

# With no compile_once.cpp preloaded, which would keep a repeated plan out of the log.
LOGGED = {"CUDNN_LOGLEVEL_DBG": "3", "CUDNN_LOGDEST_DBG": "stderr", "LD_PRELOAD": ""}


def printed(*args, program=None):
    """The lines of `make explain`, from this process, which has imported PyTorch already."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        code = command.run(binary_of("25"), Options.parse(list(map(str, args))), program)
    lines = output.getvalue().splitlines()
    assert code == EXIT_CODES[Verdict.parse(lines[-1]).word]
    return lines


def answer(*args, program=None):
    line, _verdict = printed(*args, "--json", program=program)
    return json.loads(line)


def findings(text):
    reading = pasted.Reading({})
    reading.take(text.splitlines(keepends=True))
    return list(reading.findings.values())


def described(line):
    return recorded.of_typed_problem(binary_of("25"), shlex.split(line))


def log_of(line):
    """cuDNN's real level-3 log of a typed problem."""
    words = [binary_of("25"), *line.split(), *NO_GPU, "--search-budget=0"]
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | LOGGED).stderr
