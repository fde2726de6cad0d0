"""Runs each case's lesson and then its peers, and keeps their times."""

import dataclasses
import shlex

from course import paths
from course.bench import peers, timing
from course.bench.case import Case, every_case
from course.bench.results import Results, Row, sources_of
from course.lessons import Lesson
from course.running import dump, runner
from course.transcripts import machine, recording, transcript


def _floor(case: Case, results: Results) -> float:
    ceilings: dict[str, float] = results.notes["ceilings"]
    rate = ceilings.get(f"{case.unit}_tflop_per_s", ceilings["tflop_per_s"])
    seconds = max(case.flops / rate, case.bytes / ceilings["tb_per_s"]) / 1e12
    return round(seconds * 1e6, 2)


def measure_ceilings(results: Results) -> None:
    """Rows that are not timed again get their floors from the new ceilings too."""
    results.notes |= {"machine": machine.header("make bench"), "ceilings": timing.ceilings()}
    cases = every_case()
    results.rows = [
        dataclasses.replace(row, floor_us=_floor(cases[row.case], results))
        for row in results.rows
        if row.case in cases
    ]


def is_current(cases: list[Case], results: Results) -> bool:
    return all(
        each.name in results.notes["cases"] and not results.stale(each.name) for each in cases
    )


def record(lesson: Lesson, cases: list[Case], results: Results) -> bool:
    """The cases share their flags, and so one run of the lesson."""
    program = runner.Program.of(lesson)
    outcome = runner.run(program, shlex.split(cases[0].args))
    paths.write_text(paths.BUILD / "bench" / f"{cases[0].name}.txt", outcome.text + "\n")
    if outcome.word != "PASS":
        recording.say(f"{cases[0].name}: {outcome.verdict}")
        return outcome.word == "SKIP"
    opened, operations = dump.load(program.dump), transcript.operations_in(outcome.lines)
    sources = sources_of(lesson, operations)
    timed = peers.times_of(cases, program.dump)
    with paths.locked(paths.BUILD / "bench" / "results"):
        for case, times in zip(cases, timed, strict=True):
            ours, floor = round(opened.timings_us[case.timing], 2), _floor(case, results)
            rows = [Row(case.name, ours, peer, round(us, 2), floor) for peer, us in times.items()]
            note = {"lesson": lesson.name, "operations": operations, "sources": sources}
            results.replace(case.name, rows, note)
        results.write()
    return True
