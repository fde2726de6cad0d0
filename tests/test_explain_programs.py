"""The programs that --emit and --raw write."""

import subprocess

import pytest

from course import lessons, paths
from course.goals import standalone
from course.graphs import descriptors, recorded
from course.running import process
from course.running.runner import Program
from course.tools import compiler, toolchain
from explaining import described, printed
from support import HAS_GPU, NO_GPU, make


def compiled(source):
    """As plain C++, since it has no kernel."""
    objects, binary = source.with_suffix(".o"), source.with_suffix("")
    flags = ["-std=c++17", "-Wall", "-Werror", "-Wno-deprecated-declarations"]
    flags += [each.replace("-I", "-isystem") for each in compiler.include_flags()]
    subprocess.run(["g++", "-xc++", *flags, "-c", source, "-o", objects], check=True)
    compiler.link([objects], binary, "")
    return binary


def assert_describes_and_runs(source, graph):
    lines, graphs = [], []

    def listen(record, call, _channel):
        if call["call"] == "cudnnBackendFinalize":
            descriptor = record.at(call["descriptor"])
            if descriptor.kind == "OPERATIONGRAPH":
                graphs.append(descriptors.graph_from(descriptor))

    assert process.run([compiled(source)], lines.append, listen) == 0, lines
    assert graphs == [graph]
    assert ("its magnitudes add up to" if HAS_GPU else "There is no GPU") in lines[-1]


@pytest.mark.parametrize(
    "line",
    [
        "conv --x 2,16,8,8 --w 16,16,3,3 --pad 1 --then bias,leaky_relu",
        "attention --q 1,2,64,64 --causal --dropout --backward",
        "avgpool --x 2,16,8,8 --window 2",
    ],
)
def test_an_emitted_program_makes_the_same_calls(tmp_path, line):
    printed(*line.split(), "--emit", tmp_path / "graph.cu", "--gpu=t4", "--search-budget=0")
    assert_describes_and_runs(tmp_path / "graph.cu", described(line).graph)


@pytest.mark.parametrize("number", ["13", "17", "27", "32"])
def test_a_lessons_raw_program_makes_the_same_calls(tmp_path, number):
    lesson = lessons.find(number)
    paths.write_text(tmp_path / "raw.cu", standalone.raw_text_of(lesson))
    assert_describes_and_runs(tmp_path / "raw.cu", recorded.first_of_lesson(Program.of(lesson)))


def test_an_emitted_convolution_is_short_builds_with_nvcc_and_can_be_traced(tmp_path):
    printed("conv", "--x=2,16,8,8", "--w=16,16,3,3", "--emit", tmp_path / "conv.cu", *NO_GPU)
    text = (tmp_path / "conv.cu").read_text()
    assert len(text.splitlines()) < 280
    assert all(f"// {step}. " in text for step in range(1, 8))
    assert '#include "' not in text
    nvcc = [toolchain.nvcc().program, "-std=c++17", "-c", *compiler.include_flags()]
    subprocess.run([*nvcc, "conv.cu"], cwd=tmp_path, check=True)
    compiler.link([tmp_path / "conv.o"], tmp_path / "conv", "")
    assert "CUDNN_ATTR_CONVOLUTION_DILATIONS" in make("trace", f"PROGRAM={tmp_path}/conv").stdout


def test_a_picture_has_every_operation(tmp_path):
    printed("attention", "--q=1,1,8,8", "--dropout", "--picture", tmp_path / "graph.dot", *NO_GPU)
    assert (tmp_path / "graph.dot").read_text().count("#ffe3c7") == 13
