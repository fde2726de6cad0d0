"""Runs each case's lesson and then its peers, and keeps their times."""

import dataclasses
import shlex
from statistics import median

from course import paths
from course.bench import peers, timing
from course.bench.case import Case, every_case
from course.bench.results import OURS, UNTUNED, Note, Results, Row, sources_of
from course.lessons import Lesson
from course.running import dump, runner
from course.transcripts import machine, recording, transcript

Timings = dict[str, float]  # of one run of a lesson: microseconds by label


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


def _own_peers(case: Case, runs: list[Timings]) -> dict[str, list[float]]:
    labels = case.own_peers | ({UNTUNED: f"{case.timing}, untuned"} if case.tuned else {})
    return {peer: [run[label] for run in runs] for peer, label in labels.items()}


def _keep(
    case: Case, ours: list[float], theirs: dict[str, list[float]], note: Note, results: Results
) -> None:
    """A row has each side's median. With several runs, the note has them all."""
    ours = [round(each, 2) for each in ours]
    theirs = {peer: [round(each, 2) for each in times] for peer, times in theirs.items()}
    floor = _floor(case, results)
    rows = [Row(case.name, median(ours), peer, median(us), floor) for peer, us in theirs.items()]
    runs = {"runs_us": {OURS: ours, **theirs}} if case.runs > 1 else {}
    results.replace(case.name, rows, note | runs)


def record(lesson: Lesson, cases: list[Case], results: Results) -> bool:
    """The cases share their flags, and so the lesson's runs."""
    program = runner.Program.of(lesson)
    runs: list[Timings] = []
    for _ in range(max(case.runs for case in cases)):
        outcome = runner.run(program, shlex.split(cases[0].args))
        paths.write_text(paths.BUILD / "bench" / f"{cases[0].name}.txt", outcome.text + "\n")
        if outcome.word != "PASS":
            recording.say(f"{cases[0].name}: {outcome.verdict}")
            return outcome.word == "SKIP"
        runs.append(dump.load(program.dump).timings_us)
    operations = transcript.operations_in(outcome.lines)
    sources = sources_of(lesson, operations)
    note = {"lesson": lesson.name, "operations": operations, "sources": sources}
    timed = peers.times_of(cases, program.dump)
    with paths.locked(paths.BUILD / "bench" / "results"):
        for case, of_pytorch in zip(cases, timed, strict=True):
            own = runs[: case.runs]
            ours = [run[case.timing] for run in own]
            _keep(case, ours, _own_peers(case, own) | of_pytorch, note, results)
        results.write()
    return True
