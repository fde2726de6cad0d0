"""Lessons 27 to 34, off their default paths."""

import re

import pytest

from course.graphs import likeness
from course.pages import operation_table
from course.tools import toolchain
from explaining import LOGGED, answer, findings
from support import NO_GPU, passed, run, run_binary, run_edited

recorded_cudnn = pytest.mark.skipif(
    toolchain.dotted(toolchain.cudnn().version) != "9.19.0", reason="these are 9.19's answers"
)


def table_in(outcome, title):
    lines = outcome.text.partition(f"{title}\n")[2].partition("\n\n")[0].splitlines()[2:]
    rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {name: cells for name, *cells in rows}


@pytest.mark.parametrize(
    "line",
    [
        "27 --lengths 0,3,1,0 --heads 3 --dim 24 --dtype fp16",
        "28 --q 1,3,37,16 --percent 75 --seed 0",
        "30 --q 1,1,5,16 --keys 37 --timed-only",
        "31 --mnk 1,8,8 --experts 4 --top-k 1",
        "31 --mnk 9,8,16 --experts 30 --top-k 2",
        "33 --x 3,5,48 --heads 3 --kv-heads 1 --hidden 24 --whole-only",
        "34 --mobile 1,8,3,5 --unet 3,6,2,4 --groups 2",
    ],
)
def test_odd_sizes_pass(line):
    passed(*line.split())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("27 --lengths 0,1", "--lengths needs one of 2 tokens"),
        ("27 --lengths 5,-1", "--lengths takes whole numbers from 0"),
        ("27 --heads 4 --kv-heads 3", "--kv-heads must divide"),
        ("27 --lengths 8192,8192 --heads 16", "host memory"),
        ("28 --percent 100", "--percent takes whole numbers from 1 to 99"),
        ("28 --q 4,16,1024,128", "--forward-only goes further"),
        ("28 --q 1,1,65536,64", "the mask"),
        ("29 --cap 0", "--cap takes whole numbers from 1"),
        ("30 --q 64,64,8192,128", "past the limit"),
        ("30 --q 1,1,1,16 --keys 1048576", "past 16384"),
        ("31 --experts 2 --top-k 3", "--top-k takes whole numbers from 1 to 2"),
        ("31 --mnk 8,12,8", "multiples of 8"),
        ("31 --mnk 8,8192,8192 --experts 4", "the weights"),
        ("32 --mnk 128,128,64", "multiple of 128"),
        ("33 --x 1,8,72 --heads 3", "multiple of 16"),
        ("33 --x 1,1,256", "2 tokens or more"),
        ("33 --x 4,2048,2048 --heads 32 --hidden 8192", "host memory"),
        ("34 --unet 1,30,4,4 --groups 8", "--groups must divide"),
        ("34 --mobile 1,512,512,512", "past the limit"),
        ("34 --mobile 4,8192,1,1", "the filters"),
    ],
)
def test_bad_input_is_invalid(line, message):
    done = run_binary(*line.split(), *NO_GPU)
    assert done.returncode == 2
    assert message in done.stdout


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("30 --gpu a100", 77, "fp8 attention needs Hopper"),
        ("31 --gpu t4", 77, "needs Ampere"),
        ("30 --gpu h100 --q 1,1,16,24", 3, "multiple of 16"),
        ("27 --gpu a100 --lengths 8 --dim 256", 3, "past 128 needs Hopper"),
        ("27 --gpu h100 --dim 20", 3, "multiple of 8"),
    ],
)
def test_what_a_card_cannot_do_is_named(line, code, message):
    done = run_binary(*line.split())
    assert done.returncode == code
    assert message in done.stdout


def test_blackwells_formats_replay_and_blocks_help_only_the_narrow_ones():
    outcome = run("32", "--gpu", "b200")
    assert outcome.word == "PLANNED", outcome.text
    rows = table_in(outcome, "Error of the product, %")
    gains = {name: float(cells[2]) / float(cells[3]) for name, cells in rows.items()}
    assert min(gains["int4"], gains["NVFP4"]) > 3
    assert gains["MXFP8"] == pytest.approx(1, abs=0.01)


def test_the_library_refuses_an_int32_token_index():
    narrow = 'lesson.input("index", CUDNN_DATA_INT32, packed({1, layer.shape.m, 1}), '
    narrow += "layer.tokenIndex.read())"
    outcome = run_edited("int32-index", "31", "layer.tokenIndex", narrow, *NO_GPU)
    if outcome.word == "SKIP":
        pytest.skip(outcome.verdict.detail)
    assert outcome.word == "FAIL"
    assert "known fault experts-index" in outcome.text


def test_a_stale_scale_spoils_one_step():
    outcome = run("30")
    if outcome.word == "SKIP":
        pytest.skip(outcome.verdict.detail)
    before, stale, after = (float(row[-1]) for row in table_in(outcome, "A stale scale").values())
    assert stale > 4 * before
    assert after == pytest.approx(before, rel=0.01)


@recorded_cudnn
def test_the_refusals_are_those_that_the_pages_tell():
    modifiers = run_binary("29", *NO_GPU).stdout
    assert re.findall(r"\| (plans|refused) +\|", modifiers) == ["plans"] + ["refused"] * 4
    answers = re.findall(r"^asked for .*?: (.*)", run_binary("34", *NO_GPU).stdout, re.MULTILINE)
    assert [each.split()[1] for each in answers] == ["engine", "descriptor", "descriptor"]


@pytest.mark.parametrize(
    ("line", "graphs", "attention"),
    [
        ("27 --gpu h100", 4, True),
        ("29 --gpu h100 --timed-only", 5, True),
        ("30 --gpu h100 --timed-only", 1, True),
        ("31 --gpu h100 --experts 2", 4, False),
        ("32 --gpu b200", 4, False),
    ],
)
def test_explain_plans_each_graph_in_a_lessons_log(tmp_path, line, graphs, attention):
    log = run_binary(*line.split(), **LOGGED).stderr
    (tmp_path / "log.txt").write_text(log)
    found = answer(tmp_path / "log.txt", *line.split()[1:3])
    assert [each["verdict"] for each in found["graphs"]] == ["PLANNED"] * graphs
    assert {likeness.of(each.graph).words[0] == "attention" for each in findings(log)} == {
        attention
    }


def test_every_operation_type_has_a_lesson_or_a_reason(monkeypatch):
    assert operation_table.unlisted() == []
    monkeypatch.delitem(operation_table.NOT_TAUGHT, "SIGNAL")
    assert operation_table.unlisted() == ["SIGNAL"]
