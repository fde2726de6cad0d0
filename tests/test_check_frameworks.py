"""`make check` on programs that others' code makes: PyTorch's, and NVIDIA's frontend's."""

import ast
import subprocess
import sys

import pytest
import torch

from course import paths
from course.checking import command
from course.goals.check_examples import EXAMPLES
from course.graphs import descriptors
from course.judging.judge import Judge
from course.running import process
from course.tools import compiler, toolchain
from support import needs_gpu, needs_package, pretended_runtime

PROBES = paths.ROOT / "tests/probes"
FRONTENDS_GRAPHS = 13


def checked(program, *args):
    return command.check(program, args, paths.ROOT, None)


def some_values(spec):
    return (
        torch.full(spec.dims, 40.0).double()
        if "INT" in spec.type
        else torch.rand(spec.dims).double()
    )


@needs_package("cudnn")
def test_the_judge_knows_what_the_frontend_builds():
    graphs = []

    def keep_graphs(record, call, _):
        is_finalized = call["call"] == "cudnnBackendFinalize"
        if is_finalized and record.at(call["descriptor"]).kind == "OPERATIONGRAPH":
            graphs.append(descriptors.graph_from(record.at(call["descriptor"])))

    words = [PROBES / "frontend_graphs.py", paths.PROFILES / "h100.json", pretended_runtime()]
    assert process.run([sys.executable, *words], print, keep_graphs) == 0
    assert len(graphs) == FRONTENDS_GRAPHS
    for graph in graphs:
        assert Judge(graph, some_values, {}).has_finite_results


@needs_gpu
@needs_package("cudnn")
def test_the_frontends_graphs_are_right():
    report = checked(PROBES / "frontend_graphs.py")
    assert [row.state for row in report.rows] == ["right"] * FRONTENDS_GRAPHS, [*report.lines()]


@needs_gpu
def test_streams_and_captures_give_the_same_bits_as_without_the_check(capfd):
    program = PROBES / "streams_and_captures.py"
    alone = subprocess.run([sys.executable, program], capture_output=True, text=True, check=True)
    report = checked(program)
    assert ast.literal_eval(capfd.readouterr().out) == ast.literal_eval(alone.stdout)
    seen = [(row.state, row.runs, row.captures) for row in report.rows]
    assert seen == [("right", 1, 1), ("right", 1, 0), ("right", 1, 0), ("not checked", 0, 1)]


@needs_gpu
@needs_package("torchvision")
def test_training_in_fp16_raises_no_false_alarm():
    report = checked(EXAMPLES["check.resnet50"].program(), "--half", "--batch", "2")
    assert {row.state for row in report.rows} == {"right"}, [*report.lines()]


@needs_gpu
@pytest.mark.parametrize("name", ["check.masked-attention", "check.misread-broadcast"])
def test_a_bug_report_shows_its_fault_again(name):
    report = checked(EXAMPLES[name].program())
    (wrong,) = (row for row in report.rows if row.state == "WRONG")
    assert wrong.faults
    cudnn, cuda = toolchain.cudnn().lib, toolchain.nvcc().root / "lib"
    flags = [*compiler.include_flags(), f"-L{cudnn}", f"-L{cuda}", "-l:libcudnn.so.9"]
    flags.append(f"-Xlinker=-rpath={cudnn}")
    nvcc = [toolchain.nvcc().program, "-std=c++17", "show_again.cu", *flags, "-o", "show_again"]
    subprocess.run(nvcc, cwd=wrong.folder, check=True)
    again = subprocess.run(["./show_again"], cwd=wrong.folder, capture_output=True, text=True)
    assert again.returncode == 1, again.stdout
    assert "and should be" in again.stdout
