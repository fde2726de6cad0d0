"""Legacy calls in cuDNN's real log, and the graphs that replace them."""

import lzma
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from course import paths
from course.graphs import call_file, descriptors
from course.replay import graph as replay
from course.tools import toolchain
from explaining import LOGGED, answer, findings, printed
from support import NO_GPU, binary_of, needs_gpu, seeded

LESSON_15 = paths.ROOT / "tests/pastes/lesson-15-on-a-gpu.log.xz"
END_OF_CASE = "function cudnnGetProperty() called"


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """For each, its log, its tensors' memory, and its results."""
    saved = tmp_path_factory.mktemp("legacy") / "cases.pt"
    library = toolchain.cudnn().lib / "libcudnn.so.9"
    words = [sys.executable, paths.ROOT / "tests/probes/legacy_calls.py", library, saved]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | LOGGED)
    assert done.returncode == 0, done.stderr[-3000:]
    *logs, _ = done.stderr.split(END_OF_CASE)
    return [(log, *case) for log, case in zip(logs, torch.load(saved), strict=True)]


def log_with(cases, *functions, layout=0):
    fitting = [log for log, *_ in cases if all(f"{each}()" in log for each in functions)]
    return fitting[-layout]


def replay_on(memory, graph):
    tensors = {each.uid: each for each in graph.tensors}

    def read(spec):
        if spec.by_value:
            return torch.full(spec.dims, tensors[spec.uid].value, dtype=torch.float64)
        return memory[tensors[spec.uid].name].as_strided(spec.dims, spec.strides).clone()

    def write(spec, values):
        flat = torch.zeros(spec.span, dtype=torch.float64)
        flat.as_strided(spec.dims, spec.strides).copy_(values)
        memory[tensors[spec.uid].name] = flat

    replay.evaluate(descriptors.of(graph)[-1], read, write)


def test_each_replacement_computes_what_its_call_does(cases):
    for log, before, results in cases:
        found, memory = findings(log), dict(before)
        assert [each.obstacle for each in found] == [None] * len(found)
        fused = [each for each in found if each.is_suggestion and "Convolution" in each.name]
        for each in fused or [each for each in found if not each.is_suggestion]:
            replay_on(memory, each.graph)
        for name, expected in results.items():
            names = f"{name} of {[each.name for each in found]}"
            torch.testing.assert_close(memory[name], expected, atol=0.01, rtol=0.002, msg=names)


def test_neighbours_are_offered_as_one_graph_that_emit_writes(cases, tmp_path):
    (tmp_path / "log.txt").write_text(log_with(cases, "cudnnAddTensor", layout=1) * 3)
    graphs = answer(tmp_path / "log.txt", *NO_GPU)["graphs"]
    assert [(each["name"], each["count"], each["verdict"]) for each in graphs] == [
        ("cudnnConvolutionForward", 3, "PLANNED"),
        ("cudnnAddTensor", 3, "PLANNED"),
        ("cudnnActivationForward", 3, "PLANNED"),
        ("ConvolutionForward + AddTensor + ActivationForward", 3, "PLANNED"),
    ]
    assert graphs[-1]["title"].endswith("--then bias,relu")
    printed(tmp_path / "log.txt", *NO_GPU, "--graph=4", "--emit", tmp_path / "fused.cu")
    assert "CUDNN_POINTWISE_RELU_FWD" in (tmp_path / "fused.cu").read_text()


@pytest.mark.parametrize(
    ("function", "words"),
    [("cudnnRNNForward", "has nothing that replaces"), ("cudnnOpTensor", "lesson 15's table")],
)
def test_a_call_with_no_graph_is_named(cases, function, words):
    log = log_with(cases, "cudnnTransformTensor").replace("cudnnTransformTensor", function)
    (found,) = findings(log)
    assert (found.name, found.obstacle.word) == (function, "SKIP")
    assert words in str(found.obstacle)


def assert_replaces_lesson_15(tmp_path, log):
    (tmp_path / "log.txt").write_text(log)
    graphs = answer(tmp_path / "log.txt", *NO_GPU)["graphs"]
    replaced = [each for each in graphs if each["name"]]
    assert {each["name"].partition(",")[0] for each in replaced} == {
        f"cudnn{each}Forward" for each in ("Convolution", "Activation", "Pooling", "Softmax")
    }
    assert {each["verdict"] for each in replaced} == {"PLANNED"}
    assert len(graphs) == 2 * len(replaced)  # none of those that the legacy calls build inside
    ran = {each["title"] for each in graphs if each["engines_that_ran"]}
    assert replaced[0]["title"] in ran  # the lesson's own graph for its convolution


def test_lesson_15s_recorded_log_gives_its_graphs(tmp_path):
    assert_replaces_lesson_15(tmp_path, lzma.decompress(LESSON_15.read_bytes()).decode())


@needs_gpu
def test_lesson_15s_log_of_today_gives_its_graphs(tmp_path):
    done = subprocess.run(
        [binary_of("15")], capture_output=True, text=True, env=os.environ | LOGGED
    )
    assert_replaces_lesson_15(tmp_path, done.stderr)


@seeded(600)
@given(st.data())
def test_a_fuzzed_call_gives_graphs_or_obstacles(cases, data):
    log = data.draw(st.sampled_from([log for log, *_ in cases]))
    start = data.draw(st.integers(max(len(log) - 6000, 0), len(log)))
    junk = data.draw(st.sampled_from(["", "0", "-1", ",", "]", "\n", " ", "nan", "9" * 30]))
    for found in findings(log[:start] + junk + log[start + data.draw(st.integers(0, 300)) :]):
        assert found.obstacle or call_file.text_of(found.graph)
