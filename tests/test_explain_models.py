"""Whole models for `make explain`: scripts as bug reports have them, and ONNX files."""

import shlex
import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from course.explain import releases, sources
from course.explain.options import Options
from course.verdict import Invalid
from explaining import answer, described
from support import NO_GPU, make, needs_package, seeded

# One script for many cases, since each start of PyTorch takes seconds.
REPORTS = """
import sys, threading
import torch
from torch import nn
from torch.nn import attention, functional as F
from torch.nn.attention.bias import causal_lower_right
from triton.testing import do_bench

assert torch.cuda.is_available() and "H100" in torch.cuda.get_device_name(0)
draws = torch.Generator("cuda").manual_seed(0)

def case(name, layer, *inputs):
    return Named(name, layer)(*inputs)

class Named(nn.Module):
    def __init__(self, name, layer):
        super().__init__()
        self.name = name
        self.add_module(name, layer if isinstance(layer, nn.Module) else Function(layer))
    def forward(self, *inputs):
        return getattr(self, self.name)(*inputs)

class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function

def new(*sizes, **options):
    return torch.randn(sizes, device="cuda", generator=draws, **options)

mobile = nn.Sequential(nn.Conv2d(8, 48, 1), nn.BatchNorm2d(48), nn.ReLU6()).cuda().eval()
with torch.inference_mode(), torch.autocast("cuda"):
    case("folded", mobile, new(int(sys.argv[1]), 8, 8, 8))
up = nn.ConvTranspose2d(16, 8, 2, 2, bias=False).to(0)
case("up", up, new(1, 16, 4, 4).to(memory_format=torch.channels_last)).sum().backward()

q = new(3, 2, 40, 32, dtype=torch.bfloat16, requires_grad=True)
with attention.sdpa_kernel(attention.SDPBackend.CUDNN_ATTENTION):
    case("forced", lambda: F.scaled_dot_product_attention(q, q, q, is_causal=True)).sum().backward()
with torch.no_grad():
    case("shared", lambda: F.scaled_dot_product_attention(q[:, :, :8], q[:1], q[:1]))
    do_bench(lambda: case("timed", nn.Conv3d(4, 6, 3, bias=False).cuda(), new(1, 4, 5, 9, 9)))
    case("scripted", lambda x: torch.jit.script(nn.LayerNorm(7))(x), new(2, 7))
    with torch.autocast("cuda", torch.bfloat16):
        case("autocast", nn.LayerNorm(64), new(8, 64).bfloat16())
    x = new(2, 8, 5, 5).double().to(memory_format=torch.channels_last)
    case("fp64", nn.Conv2d(8, 8, 3, bias=False).double(), x)
    case("huge", nn.Conv2d(512, 512, 7, bias=False).half(), new(1, 512, 80, 80).half())
    case("rnn", nn.GRU(2, 3), new(10, 1, 2))
    for keys in range(5, 12):
        cache = q[:, :, :keys].clone()
        case("decoding", lambda: F.scaled_dot_product_attention(q[:, :, :1], cache, cache))

with torch.no_grad(), torch.autocast(q.device.type):
    assert q.is_cuda and torch.is_autocast_enabled()
    case("pooled", nn.MaxPool3d(2), new(1, 8, 4, 4, 4).half())
    case("lstm", nn.LSTM(2, 3), new(10, 1, 2))
with torch.no_grad():
    x, layer = new(2, 4, 6, 6), nn.Conv2d(4, 4, 3, bias=False)
    case("along a row", lambda: F.conv2d(x, layer.weight) + new(4))
    y = case("read twice", nn.Conv2d(4, 8, 3, bias=False), x)
    y.relu(), y.argmax(1)
    case("own", lambda: torch.cudnn_convolution_relu(x, new(2, 4, 1, 1), None, *[[1, 1]] * 3, 1))
    traced = torch.jit.trace(nn.Conv2d(4, 6, 3, bias=False), x)
    traced(x)
    assert type(causal_lower_right(4, 8)) is not torch.Tensor

thread = threading.Thread(target=case, args=("thread", nn.Conv2d(8, 16, 5), new(1, 8, 9, 9)))
thread.start()
thread.join()
torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32 = True, False
case("switches", nn.Conv1d(16, 32, 3, bias=False), new(2, 16, 50))
print("VERDICT: PASS")
"""
ATTENTION = "attention --dtype bf16 --q 3,2,"
UP = "--w 16,8,2,2 --stride 2 --dtype fp32"
IN_FP32 = "--dtype fp32 --layout nchw"
MEANT = {
    "folded.0": "conv --x 3,8,8,8 --w 48,8,1,1 --layout nchw --then bias,relu6=6",
    "up": f"convtranspose --x 1,16,4,4 {UP}",
    "up (gradient)": f"wgrad --x 1,8,8,8 {UP}",
    "forced": f"{ATTENTION}40,32 --causal",
    "forced (gradient)": f"{ATTENTION}40,32 --causal --backward",
    "shared": f"{ATTENTION}8,32 --q-strides 2560,1280,32,1 --kv 3,2,40,32",
    "timed": f"conv --x 1,4,5,9,9 --w 6,4,3,3,3 {IN_FP32}",
    "RecursiveScriptModule": "layernorm --x 2,7 --inference --dtype fp32",
    "autocast": "layernorm --x 8,64 --inference --dtype fp32",
    "fp64": "conv --x 2,8,5,5 --w 8,8,3,3 --dtype fp64 --layout nchw",
    "huge": "conv --x 1,512,80,80 --w 512,512,7,7 --layout nchw",
    "decoding": f"{ATTENTION}1,32 --q-strides 2560,1280,32,1 --kv 3,2,11,32",
    "pooled": "maxpool --x 1,8,4,4,4 --window 2 --layout nchw",
    "along a row": f"conv --x 2,4,6,6 --w 4,4,3,3 {IN_FP32}",
    "read twice": f"conv --x 2,4,6,6 --w 8,4,3,3 {IN_FP32}",
    "own": f"conv --x 2,4,6,6 --w 2,4,1,1 --pad 1 {IN_FP32} --then relu",
    "TopLevelTracedModule": f"conv --x 2,4,6,6 --w 6,4,3,3 {IN_FP32}",
    "thread": f"conv --x 1,8,9,9 --w 16,8,5,5 {IN_FP32} --then bias",
    "switches": f"conv --x 2,16,50 --w 32,16,3 {IN_FP32} --deterministic --no-tf32",
}

# A block of a transformer with every layer spelled out, as exporters and older code have it.
BLOCK = """
import math
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(32, 32) for _ in range(4))
        self.norm, self.up, self.down = nn.LayerNorm(32), nn.Linear(32, 64), nn.Linear(64, 32)

    def forward(self, x, mask):
        normed = self.norm(x)
        rows = [each(normed) for each in (self.q, self.k, self.v)]
        q, k, v = (each.view(*x.shape[:2], 2, 16).transpose(1, 2) for each in rows)
        weights = (q @ k.transpose(2, 3) / 4 + mask).softmax(-1)
        x = x + self.out((weights @ v).transpose(1, 2).flatten(2))
        h = self.up(x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))
        return self.down(0.5 * h * (1 + torch.erf(h / math.sqrt(2)))) + x

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.blocks = nn.Embedding(10, 32), nn.ModuleList([Block(), Block()])

    def forward(self, tokens, mask):
        x = self.words(tokens)
        for block in self.blocks:
            x = block(x, mask[:, None, None])
        return x.cumsum(1)

model, inputs = Model().eval(), (torch.zeros(3, 8, dtype=torch.long), torch.zeros(3, 8))
with torch.no_grad():
    model(*inputs)
"""
BLOCK_LAYERS = [
    ("blocks.*.norm", 2, "layernorm", ""),
    ("blocks.*.q and 2 more", 6, "matmul", "bias"),
    ("blocks.*", 2, "attention", ""),
    ("blocks.*.out", 2, "matmul", "bias,residual"),
    ("blocks.*", 2, "rmsnorm", ""),
    ("blocks.*.up", 2, "matmul", "bias,gelu"),
    ("blocks.*.down", 2, "matmul", "bias,residual"),
]


def source_of(*args, program=None):
    return sources.of(Options.parse(list(map(str, args))), program)


def script(folder, text, name="model.py"):
    (folder / name).write_text(text)
    return folder / name


def assert_is_the_block(source, unplanned):
    chains = [each.words[-1] * ("--then" in each.words) for each in source.findings]
    found = [
        (x.name, x.count, x.words[0], chain)
        for x, chain in zip(source.findings, chains, strict=True)
    ]
    assert found == BLOCK_LAYERS
    attention = described(shlex.join(source.findings[2].words)).arguments
    assert attention.startswith("attention --q 3,2,8,16 --kv 3,2,8,16 --bias 3,1,8,8")
    products = 2 * 24 * 32 * (4 * 32 + 2 * 64) + 4 * 3 * 8 * 8 * 32
    assert source.findings[-1].share == pytest.approx(2 * 24 * 32 * 64 / products)
    assert [(each.operation, each.first_module) for each in source.unplanned] == unplanned


@needs_package("triton")
def test_scripts_of_bug_reports_give_what_pytorch_would_send(tmp_path, capsys):
    source = source_of("--", "3", program=script(tmp_path, REPORTS))
    assert source.failure == ""
    by_name = {each.name: each for each in source.findings}
    assert all("cudnnRNNForward" in str(by_name.pop(each).obstacle) for each in ("rnn", "lstm"))
    found = {name: described(shlex.join(each.words)).arguments for name, each in by_name.items()}
    assert found == {name: described(line).arguments for name, line in MEANT.items()}
    assert by_name["decoding"].count == 7
    assert by_name["decoding"].notes == ["a length grows from 5 to 11; this is the last"]
    assert "on the CPU: VERDICT: PASS" in capsys.readouterr().err


def test_a_model_is_its_fused_layers_once_each(tmp_path):
    source = source_of(program=script(tmp_path, BLOCK))
    assert_is_the_block(source, [("embedding", "words"), ("cumsum", "Model")])


def test_a_model_gets_one_table_of_graphs_by_cards_and_a_cut(tmp_path):
    layers = "nn.Sequential(nn.Conv2d(8, 8, 3), nn.GELU()).bfloat16()"
    text = f"import torch\nfrom torch import nn\n{layers}(torch.ones(1, 8, 5, 5).bfloat16())"
    file = script(tmp_path, text, "my model.py")
    lines = make("explain", f"PROGRAM={file}", "GPU=t4,sm80").stdout.splitlines()
    assert "PyTorch's own choice of kernel may differ" in lines[0]
    cells = [[cell.strip() for cell in each.split("|")[1:7]] for each in lines if each[:1] == "|"]
    assert cells[0][1:3] == ["t4", "a100"]
    assert cells[2] == ["1", "refused", "cut", "0", "1", "100.0%"]
    assert "    the cut that plans:" in lines
    assert lines[-1].startswith("VERDICT: UNSUPPORTED")


def test_what_was_collected_outlives_a_crash(tmp_path):
    text = "import os, torch\ntorch.nn.Conv2d(8, 8, 3)(torch.ones(1, 8, 5, 5))\nos.abort()"
    found = answer(*NO_GPU, program=script(tmp_path, text))
    assert (found["verdict"], [each["verdict"] for each in found["graphs"]]) == (
        "FAIL",
        ["PLANNED"],
    )
    assert "exit code -6" in found["detail"]


@needs_package("cudnn")
def test_a_script_on_nvidias_frontend_gives_its_graphs(tmp_path):
    text = """
import cudnn, torch
graph = cudnn.pygraph(
    io_data_type=cudnn.data_type.HALF, compute_data_type=cudnn.data_type.FLOAT,
    handle=cudnn.create_handle(),
)
a = graph.tensor([2, 24, 40], [960, 40, 1])
b = graph.tensor_like(torch.ones(2, 40, 16).half().cuda())
graph.matmul(a, b).set_output(True)
graph.build([cudnn.heur_mode.A])
graph.execute({}, torch.empty(graph.get_workspace_size(), device="cuda"))
"""
    (found,) = answer(*NO_GPU, program=script(tmp_path, text))["graphs"]
    assert (found["verdict"], found["output"]) == ("PLANNED", [2, 24, 16])


def exported(path, model, inputs, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, inputs, path, dynamo=False, **options)
    return path


@pytest.fixture(scope="module")
def block_by_opset(tmp_path_factory):
    pytest.importorskip("onnx")
    scope, folder = {"__name__": "block"}, tmp_path_factory.mktemp("onnx")
    exec(BLOCK, scope)
    axes = {name: {0: "batch", 1: "length"} for name in ("tokens", "mask")}
    options = {"input_names": list(axes), "dynamic_axes": axes}
    return {
        opset: exported(
            folder / f"{opset}.onnx",
            scope["model"],
            scope["inputs"],
            opset_version=opset,
            **options,
        )
        for opset in (11, 20)
    }


@pytest.mark.parametrize("opset", [11, 20])
def test_an_exported_model_has_the_same_layers(block_by_opset, opset):
    source = source_of(block_by_opset[opset], "--sizes", "batch=3,", "length=8", "--dtype=half")
    assert_is_the_block(source, [("Gather", "words"), ("CumSum", "")])
    assert all("fp16" in each.words for each in source.findings)


@needs_package("onnx")
def test_weights_in_another_file_are_not_needed(tmp_path):
    import onnx

    layers = nn.Sequential(
        nn.Conv2d(64, 64, 3, 2, 1), nn.SiLU(), nn.MaxPool2d(2), nn.Upsample(scale_factor=2)
    )
    file = exported(tmp_path / "a.onnx", layers, torch.ones(1, 64, 8, 8))
    onnx.save(onnx.load(file), file, save_as_external_data=True, location="weights")
    (tmp_path / "weights").unlink()
    found = answer(file, *NO_GPU)
    assert [each["title"].split()[0] for each in found["graphs"]] == ["conv", "maxpool"]
    assert found["graphs"][0]["title"].endswith("--then bias,silu")
    assert [each["operation"] for each in found["unplanned"]] == ["Resize"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "leaves batch and length open: add --sizes batch=N,length=N"),
        (["--sizes=batch=1"], "leaves length open"),
        (["--sizes=batch=1,lenght=2"], "no symbolic size 'lenght'; it has batch, length"),
        (["--sizes=batch=0"], "takes name=number"),
        (["--dtype=int3"], "fp16, bf16 or fp32"),
        (["--x=1,2,3"], "only with a typed problem"),
    ],
)
def test_bad_flags_for_a_model_are_named(block_by_opset, flags, words):
    with pytest.raises(Invalid, match=words):
        source_of(block_by_opset[20], *flags)


@seeded(150)
@given(st.floats(0, 1), st.binary(max_size=3), st.sampled_from([1, 1, 1, 10**6]))
def test_a_fuzzed_model_gives_layers_or_is_invalid(block_by_opset, place, junk, length):
    whole = block_by_opset[11].read_bytes()
    start = int(place * whole.index(b"\x08\x0a\x08\x20"))  # the weights follow the nodes
    damaged = block_by_opset[11].with_name("damaged.onnx")
    damaged.write_bytes(whole[:start] + junk + whole[start + max(len(junk), length) :])
    try:
        found = source_of(damaged, "--sizes=batch=3,length=8").findings
    except Invalid:
        return
    assert all(each.words or each.obstacle for each in found)


@pytest.mark.parametrize(
    ("accepts", "words"),
    [("nyy", "from 9.19 on"), ("yyn", "only on 9.10, 9.19"), ("nnn", "none of 9.10, 9.19, 9.29")],
)
def test_a_refusal_ends_with_the_releases_that_plan(monkeypatch, tmp_path, accepts, words):
    """Each release is stood for by a card that gives its answer."""
    cards = dict(zip(("9.10", "9.19", "9.29"), accepts, strict=True))

    def binaries(minors, usual):
        for name, plans in cards.items():
            card = "h100" if plans == "y" else "t4"
            script(
                tmp_path, f'#!/bin/sh\nexec {shlex.quote(str(usual))} "$@" --gpu={card}\n', name
            ).chmod(0o700)
        return {f"9.{each}": tmp_path / f"9.{each}" for each in minors}

    monkeypatch.setattr(releases, "binaries", binaries)
    found = answer(
        "conv", "--x=1,8,4,4", "--w=8,8,1,1", "--dtype=bf16", "--cudnn=9.29,9.10.2", "9.19"
    )
    assert (found["verdict"], list(found["releases"])) == ("UNSUPPORTED", list(cards))
    assert found["detail"].endswith(words)


def test_an_unknown_release_is_refused_before_any_download():
    assert "from 9.8 to 9.29, not '8.9'" in answer("conv", "--cudnn=9.19,8.9")["detail"]
