"""With no GPU, holds the library to what `make conform` recorded on one."""

import contextlib
import re
import shlex

import pytest

from course import paths
from course.conform import families, record
from course.conform.record import Record
from course.judging import runner
from course.pages import fault_table
from course.tools import toolchain
from course.verdict import CourseError
from explaining import answer
from support import binary_of, last_line, make, needs_gpu

RECORDS = record.every()
every_record = pytest.mark.parametrize("kept", RECORDS, ids=lambda each: each.path.parent.name)
on_the_recorded_cudnn = pytest.mark.skipif(
    toolchain.cudnn().version[:2] != (9, 19), reason="another release has other engines"
)


@pytest.fixture
def server():
    with runner.started(binary_of("25"), "h100") as started:
        yield started


def covers(fault, cell, version):
    if not any(first <= version < (end or version + 1) for first, end in fault.releases):
        return False
    if cell.engine is None:  # planning crashed
        return fault.harm == "crash"
    spared = "precompiled" if cell.compiles else "compiled"
    is_named = not fault.indices or cell.engine in fault.indices
    return fault.engines != spared and is_named and not fault.missing_note


def test_thousands_of_graphs_are_recorded_and_two_releases():
    assert len(RECORDS[0].rows) >= 3000
    assert len({each.header["cudnn runtime"] for each in RECORDS}) > 1
    recorded = {row.name.rpartition("-")[0] for row in RECORDS[0].rows}
    is_stale = RECORDS[0].header["sources"] != record.sources()  # the page says so
    assert recorded <= {*families.FAMILIES} if is_stale else recorded == {*families.FAMILIES}


@every_record
def test_no_plan_that_the_library_allowed_was_wrong(kept):
    for row in (each for each in kept.rows if each.with_table.word != "refused"):
        allowed = [each for each in row.cells if each.engine is not None and not each.fault]
        assert not any(each.is_bad for each in [row.with_table, *allowed]), row


def test_nearly_all_that_is_right_without_the_table_still_plans():
    still, right = record.still_planned(RECORDS[0].rows)
    assert still >= 0.95 * right


@on_the_recorded_cudnn
@every_record
def test_todays_table_covers_every_plan_that_went_wrong(kept, server):
    major, minor, patch = map(int, kept.header["cudnn runtime"].split("."))
    version, table = major * 10000 + minor * 100 + patch, {f.name: f for f in server.faults()}
    spoiled = [row for row in kept.rows if any(each.is_bad for each in row.cells)]
    assert len(spoiled) > len(kept.rows) / 50
    for row in spoiled:
        graph, _ = families.drawn(row.name)
        assert families.digest_of(graph) == row.digest, "the draws have changed: record anew"
        faults = [table[name] for name in server.load(graph).faults]
        for cell in filter(lambda each: each.is_bad, row.cells):
            assert any(covers(fault, cell, version) for fault in faults), row


@on_the_recorded_cudnn
def test_what_was_right_with_the_table_is_still_offered(server):
    """A profile lacks a few of a card's engines."""
    right = [row for row in RECORDS[0].rows if row.with_table.word == "right"][::3]
    offered = 0
    for row in right:
        graph, policy = families.drawn(row.name)
        server.load(graph)
        with contextlib.suppress(runner.Refused):
            offered += bool(server.ranked(policy))
    assert offered >= 0.98 * len(right)


@on_the_recorded_cudnn
def test_each_faults_command_has_its_pattern(server):
    for fault in server.faults():
        _, goal, arguments, *_ = shlex.split(fault.shown_by)
        words = shlex.split(arguments.removeprefix("ARGS="))
        if goal == "conform":
            assert fault.name in server.load(families.drawn(words[0])[0]).faults
        elif goal == "explain":
            assert answer(*words, "--search-budget=0")["verdict"] != "INVALID"


def test_the_page_has_every_fault():
    headings = re.findall(r"^### (.*)", paths.read_text(paths.ROOT / "docs/faults.md"), re.M)
    assert headings == [each.name for each in fault_table.known()]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: text.rindex("\n", 0, -1)], "truncated"),
        (lambda text: text.replace(":right", ":RIGHT", 1), "damaged"),
        (lambda text: text.replace("format: 1", "format: 2"), "not of format 1"),
    ],
)
def test_a_damaged_record_is_refused(tmp_path, damage, cause):
    (tmp_path / record.FILE).write_text(damage(RECORDS[0].path.read_text()))
    with pytest.raises(CourseError, match=cause):
        Record.read(tmp_path / record.FILE)


@needs_gpu
@pytest.mark.parametrize("args", ["nothing-1", "--count 0", "conv-1 --record", "--seeds 3"])
def test_bad_flags_are_refused(args):
    assert last_line(make("conform", f"ARGS={args}")).startswith("VERDICT: INVALID")


@needs_gpu
def test_a_sweep_finds_faults_without_the_table_and_none_with_it():
    done = make("conform", "ARGS=--first 20000 --count 200")
    assert last_line(done).startswith("VERDICT: PASS")
    assert re.search(r"^\| wrong numbers +\| 0 +\| [1-9]", done.stdout, re.MULTILINE)


@needs_gpu
@on_the_recorded_cudnn
def test_each_faults_command_shows_it():
    """One after another, since some fault a kernel. The one that hangs is left out."""
    shown = {
        fault.shown_by.rpartition("=")[2]: fault.name
        for fault in fault_table.known()
        if fault.shown_by.startswith("make conform")
        and not (fault.releases[-1][1] or "never ends" in fault.effect)
    }
    reports = make("conform", f"ARGS={' '.join(shown)}").stdout.split("\n\n")
    assert reports[-1].startswith("VERDICT: PASS")
    goes_wrong = re.compile(r"^(without it|also): (engine .*\), )?(wrong|overrun|failed)", re.M)
    pairs = zip(shown.values(), reports, strict=False)
    unshown = [fault for fault, report in pairs if not goes_wrong.search(report)]
    assert unshown == []
