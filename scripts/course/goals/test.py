"""`make test`."""

import subprocess
import sys

from course import paths
from course.goals.request import Request
from course.tools import build, install


def main(request: Request) -> int:
    # Their tests skip without them.
    install.try_for(["frontend", "site", "hub", "transformers", "onnx", "jax", "audio"])
    build.build_lessons(request.lessons)
    selected = " or ".join(lesson.name for lesson in request.named)
    command = [sys.executable, "-m", "pytest", "-n", str(build.gpu_workers()), "-k", selected]
    command += ["--dist", "worksteal"]  # the slow tests are neighbours, and would keep one worker
    command += ["-p", "no:benchmark"]  # if installed, it warns once for every worker
    return subprocess.call([*command, *request.args], cwd=paths.ROOT)
