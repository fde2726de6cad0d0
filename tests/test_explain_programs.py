"""Programs in and out: a reader's model, and the files that --emit and --raw write."""

import subprocess

import pytest

from course import lessons, paths
from course.explain import model
from course.goals import standalone
from course.graphs import descriptors, recorded
from course.running import process
from course.running.runner import Program
from course.tools import compiler, toolchain
from explaining import answer, described, printed
from support import HAS_GPU, NO_GPU, make

MODELS = """
import sys
import torch
from torch import nn

mobile = nn.Sequential(
    nn.Conv2d(8, 48, 1), nn.BatchNorm2d(48), nn.ReLU6(), nn.Conv2d(48, 48, 3, 2, 1, groups=48)
).cuda().eval()
for _ in range(2):
    with torch.inference_mode(), torch.autocast("cuda"):
        mobile(torch.randn(int(sys.argv[1]), 8, 8, 8, device="cuda"))
up = nn.Sequential(nn.ConvTranspose2d(16, 8, 2, 2), nn.GroupNorm(2, 8)).to("cuda:0")
up(torch.randn(1, 16, 4, 4).to(memory_format=torch.channels_last)).sum().backward()
layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0).bfloat16()
layer(torch.randn(6, 1, 32).bfloat16()).sum().backward()
torch.cuda.synchronize()
"""


def test_a_models_layers_are_collected_once_each_with_their_real_types(tmp_path):
    (tmp_path / "model.py").write_text(MODELS)
    found = [
        described(" ".join(each.words)) for each in model.findings(tmp_path / "model.py", ["3"])
    ]
    attention = "attention --q 1,2,6,16 --kv 1,2,6,16"
    starts = [
        "conv --x 3,8,8,8 --w 48,8,1,1 --dtype fp16 --layout nchw",
        "batchnorm --x 3,48,8,8 --inference --dtype fp16",
        "conv --x 3,48,8,8 --w 48,1,3,3 --pad 1,1 --stride 2,2 --dtype fp16",
        "convtranspose --x 1,16,4,4 --w 16,8,2,2 --stride 2,2 --dtype fp32 --layout nhwc",
        "groupnorm --x 1,8,8,8 --groups 2",
        "wgrad --x 1,8,8,8 --w 16,8,2,2 --stride 2,2",
        f"{attention} --dtype bf16",
        "layernorm --x 6,32 --dtype bf16",
        f"{attention} --backward --dtype bf16",
    ]
    assert [
        each.arguments[: len(start)] for each, start in zip(found, starts, strict=True)
    ] == starts


def test_a_model_gets_one_table_of_graphs_by_cards(tmp_path):
    file = tmp_path / "my model.py"
    file.write_text(
        "import torch\nprint('noise')\n"
        "torch.nn.Conv2d(8, 8, 3).bfloat16()(torch.ones(1, 8, 5, 5).bfloat16())"
    )
    lines = make("explain", f"PROGRAM={file}", "GPU=t4,a100").stdout.splitlines()
    assert "PyTorch's own choice of kernel may differ" in lines[0]
    assert [each.strip() for each in lines[3].split("|")[1:4]] == ["1", "refused", "planned"]
    assert "    would plan: fp16" in lines
    assert lines[-1].startswith("VERDICT: UNSUPPORTED")


def test_a_program_that_fails_is_no_model_without_layers(tmp_path):
    (tmp_path / "broken.py").write_text("raise SystemExit(7)")
    assert "exit code 7" in answer(program=tmp_path / "broken.py")["detail"]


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
