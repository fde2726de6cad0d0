"""From a program and its arguments to the report."""

import contextlib
import resource
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from course import lessons, paths
from course.checking import session
from course.checking.examiner import Examiner
from course.checking.ledger import Ledger
from course.checking.report import Report
from course.checking.row import Row
from course.checking.watcher import Watcher
from course.explain.report import counted
from course.judging import runner
from course.running import profiles
from course.running.profiles import Profile
from course.tools import build, driver


class Progress:
    """In whole lines, since the program writes to the same terminal."""

    QUIET_SECONDS = 5

    def __init__(self) -> None:
        self._graphs, self._latest = 0, time.monotonic()

    def advance(self) -> None:
        self._graphs += 1
        if time.monotonic() - self._latest > self.QUIET_SECONDS:
            self._latest = time.monotonic()
            print(f"make check: graphs so far: {self._graphs}", file=sys.stderr)


def _new_folder(row: Row) -> Path:
    """Never an earlier one, to which a reader may have added."""
    reports = paths.BUILD / "check"
    reports.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"graph-{row.number}-", dir=reports))


def _cost(watcher: Watcher, seconds: float) -> str:
    if not watcher.examined:
        return ""
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return (
        f"cost: {counted(watcher.examined, 'execution')} compared, in {seconds:.1f} s with the "
        f"program, on {counted(build.cores(), 'core')} and with {gigabytes:.1f} GB"
    )


def check(
    program: Path,
    args: Sequence[str],
    folder: Path,
    profile: Profile | None,
    output: int | None = None,
) -> Report:
    """With a `profile`, the library plans for that and not for the GPU. See session.run."""
    explain = lessons.find("explain")
    build.program(explain.source, explain.binary, build.cores())
    build.recorder()
    command = [
        *[sys.executable] * (program.suffix.lower() == ".py"),
        str(program.absolute()),
        *args,
    ]
    settings = {"COURSE_CHECK_PROFILE": profile.json} if profile else {}
    capability = profile.architecture // 10 if profile else driver.capability() or 0

    started, exit_code = time.monotonic(), None
    with runner.started(explain.binary, profiles.DEFAULT) as library:
        watcher = Watcher(Ledger(library, capability), Examiner(_new_folder), Progress().advance)
        with contextlib.suppress(KeyboardInterrupt):  # what was checked so far is still reported
            exit_code = session.run(command, folder.absolute(), watcher.listen, settings, output)
    return Report(
        program.name,
        watcher.ledger.rows,
        watcher.legacy_calls,
        exit_code,
        watcher.last_words,
        has_gpu=profile is None,
        cost=_cost(watcher, time.monotonic() - started),
    )
