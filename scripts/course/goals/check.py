"""`make check`."""

import json
import os
import sys

from course.explain.options import Options
from course.explain.report import plain
from course.goals import variables
from course.goals.request import Request
from course.running import profiles
from course.tools import driver
from course.verdict import Invalid


def _options(request: Request) -> Options:
    options = Options.parse(request.args)
    strays = [*options.first, *options.flags.get("json", [])]
    strays += [f"--{name}" for name in options.flags if name not in ("json", "gpu")]
    if strays:
        raise Invalid(
            f"ARGS: make check takes --json and --gpu, not {strays[0][:60]}; the program's own "
            "arguments follow --"
        )
    if len(options.cards) > 1:
        raise Invalid("GPU: make check takes one card at a time")
    return options


def main(request: Request) -> int:
    if not request.program:
        from course.goals import check_examples

        return check_examples.record_all(request)
    options = _options(request)
    (card,) = options.cards
    profile = profiles.find(card or profiles.DEFAULT) if card or not driver.gpu_name() else None

    from course.checking import command

    as_json = "json" in options.flags
    program, folder = request.program.absolute(), variables.folder_for("check").absolute()
    output = sys.stderr.fileno() if as_json else None
    report = command.check(program, options.for_program, folder, profile, output)
    os.chdir(folder)  # paths are shown as they would be typed there
    print(json.dumps(report.as_json()) if as_json else "\n".join(map(plain, report.lines())))
    print(plain(str(report.verdict)))
    return report.verdict.exit_code
