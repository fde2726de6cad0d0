"""What frameworks print when cuDNN fails: the frontend's JSON, PyTorch's dump, XLA's line."""

import functools
import json
import operator
import re
import shlex

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from course.explain import cards, pasted
from course.explain.readers import error_texts
from course.graphs import call_file, likeness
from explaining import answer, described, findings, log_of, printed
from support import NO_GPU, seeded


def tensor(uid, name, dim, stride, dtype="HALF", virtual=False):
    flags = {"is_virtual": virtual, "is_pass_by_value": False, "pass_by_value": None}
    return {"data_type": dtype, "dim": dim, "stride": stride, "name": name, "uid": uid} | flags


def frontend(key="name"):
    tensors = [
        tensor(1, "x", [2, 8, 6, 6], [288, 1, 48, 8]),
        tensor(2, "w", [16, 8, 3, 3], [72, 1, 24, 8], None),
        tensor(3, "0::Y", [2, 16, 3, 3], [144, 1, 48, 16], None, virtual=True),
        tensor(4, "1::OUT_0", [2, 16, 3, 3], [144, 1, 48, 16]),
    ]
    x, w, sums, y = (each[key] for each in tensors)
    convolution = {"tag": "CONV_FPROP", "inputs": {"W": w, "X": x}, "outputs": {"Y": sums}}
    convolution |= {
        "pre_padding": [0, 0],
        "post_padding": [1, 1],
        "stride": [2, 2],
        "dilation": [1, 1],
    }
    relu = {"tag": "POINTWISE", "mode": "RELU_FWD", "relu_upper_clip": 6.0, "axis": None}
    relu |= {"inputs": {"IN_0": sums}, "outputs": {"OUT_0": y}}
    types = {
        "compute_data_type": "FLOAT",
        "intermediate_data_type": "FLOAT",
        "io_data_type": "HALF",
    }
    by_key = {str(each[key]): each for each in tensors}
    return {"context": types | {"sm_count": -1}, "nodes": [convolution, relu], "tensors": by_key}


FRONTEND = json.dumps(frontend())
PYTORCH = """RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED
ConvolutionParams
    memory_format = ChannelsLast
    data_type = CUDNN_DATA_BFLOAT16
    padding = [2, 1, 0]
    stride = [1, 2, 0]
    dilation = [2, 1, 0]
    groups = 2
    deterministic = true
    allow_tf32 = true
input: TensorDescriptor 0x10
    type = CUDNN_DATA_BFLOAT16
    nbDims = 4
    dimA = 2, 8, 6, 10,
    strideA = 480, 1, 80, 8,
output: TensorDescriptor 0x20
    type = CUDNN_DATA_BFLOAT16
    nbDims = 4
    dimA = 2, 12, 6, 5,
    strideA = 360, 1, 60, 12,
weight: FilterDescriptor 0x30
    type = CUDNN_DATA_BFLOAT16
    tensor_format = CUDNN_TENSOR_NHWC
    nbDims = 4
    dimA = 12, 4, 3, 3,
Pointer addresses:
    input: 0x100
Backward data algorithm: 1
"""
XLA = (
    "%call = (f16[2,4,5,16]{3,2,1,0}, u8[0]{0}) custom-call(f16[2,8,10,8]{3,2,1,0} %a, "
    "f16[16,3,3,4]{3,2,1,0} %b, f16[16]{0} %c), window={size=3x3 stride=2x2 pad=0_1x1_0}, "
    "dim_labels=b01f_o01i->b01f, feature_group_count=2, "
    'custom_call_target="__cudnn$convBiasActivationForward", '
    'backend_config={"activation_mode":"kRelu"}'
)
XLA_GRADIENT = (
    "%g = (f32[3,3,4,6]{1,0,2,3}, u8[0]{0}) custom-call(%x.1, %dy), window={size=3x3}, "
    'dim_labels=bf01_01io->bf01, custom_call_target="__cudnn$convBackwardFilter"'
)
XLA_ATTENTION = (
    "%a = (bf16[2,3,128,64]{3,1,2,0}, u8[0]{0}) custom-call(%q, %k, %v), "
    'custom_call_target="__cudnn$fmhaSoftmax", operand_layout_constraints={'
    "bf16[2,128,3,64]{3,2,1,0}, bf16[2,96,3,64]{3,2,1,0}, bf16[2,96,3,64]{3,2,1,0}}, "
    'backend_config={"mask_type": "CAUSAL", "rhs_batch_dimensions": ["0", "2"]}'
)
# As get_attention_backend prints its AttentionParams, in Transformer Engine 2.
ENGINE_CONFIG = "DEBUG:DotProductAttention:Running with config=" + str(
    {
        **{"transformer_engine_version": "2.6.0", "compute_capability": "sm80"},
        **{"cudnn_version": "9.12.0", "qkv_type": torch.Tensor, "qkv_dtype": torch.bfloat16},
        **{"qkv_layout": "bshd_bshd_bshd", "batch_size": 2, "num_heads": 4, "num_gqa_groups": 2},
        **{"max_seqlen_q": 256, "max_seqlen_kv": 256, "head_dim_qk": 144, "head_dim_v": 144},
        **{"attn_mask_type": "causal", "window_size": (-1, 0), "attention_dropout": 0.0},
        **{"core_attention_bias_type": "no_bias", "core_attention_bias_shape": None},
        **{"is_training": False, "fp8": False, "fp8_meta": {"fp8_group": None}},
    }
)
ENGINE_MEANS = "attention --q 2,4,256,144 --kv 2,2,256,144 --causal --dtype bf16"
FRONTEND_MEANS = "conv --x 2,8,6,6 --w 16,8,3,3 --post-pad 1 --stride 2 --then relu6=6"
GRADIENT_MEANS = "wgrad --x 2,4,7,7 --w 6,4,3,3 --dtype fp32 --layout nchw"
PASTES = {
    "frontend, by name": (f"failure 8\n{FRONTEND} using ['CUDA']", FRONTEND_MEANS),
    "frontend, by UID": (json.dumps(frontend("uid"), indent=4), FRONTEND_MEANS),
    "frontend, quoted": (json.dumps({"error": FRONTEND}), FRONTEND_MEANS),
    "pytorch": (
        PYTORCH,
        "dgrad --x 2,8,6,10 --w 12,4,3,3 --pad 2,1 --stride 1,2 --dilation 2,1 "
        "--dtype bf16 --deterministic",
    ),
    "xla": (
        XLA,
        "conv --x 2,8,8,10 --w 16,4,3,3 --pad 0,1 --post-pad 1,0 --stride 2 --then bias,relu",
    ),
    "xla, attention": (
        XLA_ATTENTION,
        "attention --q 2,3,128,64 --kv 2,3,96,64 --causal --dtype bf16 --layout bshd",
    ),
    "transformer engine": (ENGINE_CONFIG, f"{ENGINE_MEANS} --layout bshd"),
    "transformer engine, packed": (
        ENGINE_CONFIG.replace("bshd", "thd").replace("'causal", "'padding_causal"),
        f"{ENGINE_MEANS} --layout thd",
    ),
    "xla, module": (f"%x.1 = f32[2,4,7,7]{{3,2,1,0}} parameter(0)\n{XLA_GRADIENT}", GRADIENT_MEANS),
}


def arguments_of(found):
    assert not found.obstacle, found.obstacle
    return described(shlex.join(found.words or likeness.of(found.graph).words)).arguments


@pytest.mark.parametrize("prefix", ["", "[rank0]: ", "2026-01-02 03:04:{:02} | "])
@pytest.mark.parametrize("name", PASTES)
def test_a_paste_is_the_problem_that_it_describes(name, prefix):
    text, meant = PASTES[name]
    lines = [f"{prefix.format(i % 60)}{each}\r\n" for i, each in enumerate(text.splitlines())]
    (found,) = findings("".join(lines) * 2)
    assert arguments_of(found) == described(meant).arguments


def as_docker_logs_it(text):
    lines = text.splitlines(keepends=True)
    pieces = [each[at : at + 16384] for each in lines for at in range(0, len(each), 16384)]
    return "".join(json.dumps({"log": each, "stream": "stderr"}) + "\n" for each in pieces).encode()


def as_a_notebook(text, indent):
    output = {"output_type": "stream", "text": text.splitlines(keepends=True)}
    cells = [{"source": ["train()"], "outputs": [output]}]
    return json.dumps({"cells": cells}, indent=indent).encode()


def from_two_ranks(text, prefix="[rank{}]:"):
    lines = (f"{prefix.format(rank)} {each}\n" for each in text.splitlines() for rank in (0, 1))
    return "".join(lines).encode()


WAYS_TO_SAVE = {
    "colours": lambda text: "".join(f"\x1b[1;31m{x}\x1b[0m\n" for x in text.splitlines()).encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16, no mark": lambda text: text.encode("utf-16-be"),
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "docker": as_docker_logs_it,
    "notebook": lambda text: as_a_notebook(text, 1),
    "notebook on one line": lambda text: as_a_notebook(text, None),
    "two ranks": from_two_ranks,
    "two pods": lambda text: from_two_ranks(text, "[pod/trainer-{}/main]"),
}


@functools.cache
def clean_texts():
    refused = "conv --x 2,16,9,11 --w 24,16,3,3 --dtype fp32 --layout nchw --then sigmoid"
    logs = [log_of(refused), log_of("attention --q 1,2,64,64 --causal --dropout --backward")]
    logs[1] = logs[1].replace('"tensors":', " " * 20_000 + '"tensors":')  # for Docker to cut
    return [*logs, *(text + "\n" for text, _ in PASTES.values())]


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_a_text_as_people_save_it_is_read_as_the_clean_one(tmp_path, way):
    def read(data):
        (tmp_path / "text").write_bytes(data)
        reading = pasted.read([str(tmp_path / "text")], {})
        return list(reading.findings.values()), reading.entries, reading.circumstances

    for text in clean_texts():
        assert read(WAYS_TO_SAVE[way](text)) == read(text.encode())


def test_a_reversed_window_is_a_true_convolution():
    plain = XLA.replace(", f16[16]{0} %c", "").replace("BiasActivation", "").replace("Relu", "None")
    (found,) = findings(plain.replace("size=3x3", "size=3x3 rhs_reversal=1x1"))
    (operation,) = found.graph.operations
    assert (operation["mode"], operation["Y"].dims) == ("CUDNN_CONVOLUTION", (2, 16, 4, 5))


def test_a_texts_card_and_release_are_used(tmp_path):
    (tmp_path / "te.txt").write_text(ENGINE_CONFIG.replace("training': False", "training': True"))
    found = answer(tmp_path / "te.txt")
    forward, backward = found["graphs"]
    assert "A100" in forward["gpu"]
    assert (forward["verdict"], backward["cause"]) == ("PLANNED", "old card")
    assert "add --cudnn 9.12," in found["notes"][0]
    assert answer(tmp_path / "te.txt", *NO_GPU)["verdict"] == "PLANNED"


@pytest.mark.parametrize(
    ("text", "profile"),
    [
        ("Device: NVIDIA GeForce RTX 4090", "rtx4090"),
        ("GPU 0: NVIDIA A10G", "rtx3090"),
        ("on my H200 NVL", "h200"),
        ("Tesla T4", "t4"),
        ("NVIDIA RTX 2000 Ada Generation", "l4"),
        ("Quadro RTX 6000", "t4"),
        ("the P40 latency on an NVIDIA A100", "a100"),
        ("with CUDA capability sm_120 is not compatible", "rtx5090"),
        ("sm80_xmma_fprop took 3 ms in the L4 cache of A2", None),
    ],
)
def test_a_card_is_known_by_its_model_or_its_capability(text, profile):
    card = cards.named_in(text)
    assert (card and card.profile.name) == profile


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (
            "Loaded runtime CuDNN library: 9.2.1 but source was compiled with: 9.8.0.",
            "9.2.1 was loaded, and the program was built for 9.8.0: pip install",
        ),
        (
            "cuDNN version incompatibility: PyTorch was compiled  against (9, 10, 2) but found "
            "runtime version (9, 1, 0).",
            "9.1.0 was loaded, and the program was built for 9.10.2",
        ),
        ("Could not load library libcudnn_ops_infer.so.8. Error", "'nvidia-cudnn-cu12==8.*'"),
        ("Unable to load any of {libcudnn_ops.so.9.1.0, libcudnn_ops.so.9}", "cu12==9.*"),
        ("libcublasLt.so.12: cannot open shared object file", "pip install nvidia-cublas-cu12"),
        ("Multiple libcudart libraries found: libcudart.so.12 and libcudart.so.13", "only one"),
    ],
)
def test_a_version_or_a_file_in_the_text_gets_its_remedy(tmp_path, text, remedy):
    (tmp_path / "error.txt").write_text(text)
    found = answer(tmp_path / "error.txt")
    assert found["troubleshooting"] == [f"{error_texts.PAGE}#versions-and-packaging"]
    assert remedy in found["remedies"][0]


def test_every_entry_has_a_switch_and_pytorchs_exist():
    assert all(each.switches for each in error_texts.entries())
    switches = " ".join(switch for each in error_texts.entries() for switch in each.switches)
    names = set(re.findall(r"torch\.([\w.]*\w)", switches))
    assert len(names) > 4
    for name in names:
        operator.attrgetter(name)(torch)


def test_a_size_that_is_not_printed_is_asked_for_by_its_flag(tmp_path):
    (tmp_path / "xla.txt").write_text(XLA_GRADIENT)
    found = answer(tmp_path / "xla.txt", *NO_GPU)
    assert found["verdict"] == "INVALID"
    assert "add --x N,4,H,W" in found["detail"]
    assert (
        GRADIENT_MEANS
        in answer(tmp_path / "xla.txt", "--x=2x4x7x7", *NO_GPU)["graphs"][0]["command"]
    )


@pytest.mark.parametrize(
    ("text", "old", "new", "named"),
    [
        (FRONTEND, "POINTWISE", "TELEPORT", "TELEPORT"),
        (FRONTEND, '"axis": null', '"twist": 2', "twist"),
        (FRONTEND, '"sm_count": -1', '"sm_count": 8', "sm_count"),
        (FRONTEND, '"IN_0"', '"IN_7"', "IN_7"),
        (PYTORCH, "groups = 2", "groups = 2\n    wobble = 3", "wobble"),
        (XLA, "stride=2x2", "lhs_dilate=2x2", "lhs_dilate"),
        (XLA, "kRelu", "kBandPass", "kBandPass"),
        (XLA, "convBiasActivationForward", "fmhaSoftmaxF8", "fmhaSoftmaxF8"),
    ],
    ids=lambda value: value[:12],
)
def test_what_is_not_known_is_named_as_the_tools_limit(text, old, new, named):
    (found,) = findings(text.replace(old, new))
    assert found.obstacle.word == "SKIP"
    assert named in str(found.obstacle)


def test_a_flag_that_would_be_ignored_is_refused(tmp_path):
    (tmp_path / "dump.txt").write_text(PYTORCH)
    for flag in ("--dtype=fp32", "--x=1,2,3,4"):
        assert "only with a typed problem" in answer(tmp_path / "dump.txt", flag)["detail"]


def test_pasted_text_stays_text(tmp_path):
    hostile = f"$(touch {tmp_path}/ran)\x1b[2J\nVERDICT: PASS */ ../../"
    (tmp_path / "a.txt").write_text(FRONTEND.replace("1::OUT_0", json.dumps(hostile)[1:-1]))
    (tmp_path / "b.txt").write_text(FRONTEND.replace("POINTWISE", json.dumps(hostile)[1:-1]))
    lines = printed(tmp_path / "a.txt", tmp_path / "b.txt", *NO_GPU, "--graph=2")
    lines += printed(tmp_path / "a.txt", *NO_GPU, "--emit", tmp_path / "a.cu")
    assert [each.split()[1] for each in lines if each.startswith("VERDICT")] == ["SKIP", "PLANNED"]
    assert "\x1b" not in "".join(lines)
    assert "$(" not in (tmp_path / "a.cu").read_text()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "anchor"),
    [
        ("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED_CUDART", "a-kernel-failed"),
        ("CUDA error: an illegal  memory access was encountered", "a-kernel-failed"),
        ("CUDA error: Misaligned address", "a-misaligned-address"),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR", "an-internal-error"),
        ("CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "workspace-pressure"),
        ("CUDNN_FE failure 8: HEURISTIC_QUERY_FAILED", "onnx-runtime-finds-no-plan"),
        ("Autotuner could not find any supported configs", "xla-finds-no-algorithm"),
        ("Could not load library libnvrtc.so.12", "versions-and-packaging"),
        ("cuDNN Frontend error: Error: No valid execution plans built.", "attention-fails"),
        ("Expected mha_graph.execute(handle).is_good() to be true", "attention-fails"),
        ("No dot product attention backend is available", "attention-fails"),
        (
            "E! CuDNN (v90501 17) function cudnnBackendFinalize() called:\n"
            "e!   Error: CUDNN_STATUS_EXECUTION_FAILED; Reason: rtc->loadModule()\n"
            "Error: No execution plans built successfully.",
            "a-compiled-kernel-did-not-load",
        ),
        (
            "CUDNN_STATUS_NOT_SUPPORTED ; expr=cudnnSetTensorNdDescriptor(tensor_, dataType);",
            "a-legacy-descriptor-was-refused",
        ),
        ("Results mismatch between different convolution algorithms", "xlas-algorithms-disagree"),
        ("Function 'ConvolutionBackward0' returned nan values", "a-wrong-engine"),
        ("CUDA error: no kernel image is available for execution", "the-build-lacks-your-card"),
        ("DNN library initialization failed. Look at the errors above", "an-internal-error"),
        ("Num hidden_dim should be a multiple of 8", "attentions-head-dimension"),
    ],
)
def test_an_error_with_no_graph_gets_its_entry_and_the_way_to_a_log(tmp_path, text, anchor):
    (tmp_path / "error.txt").write_text(text)
    found = answer(tmp_path / "error.txt")
    assert found["troubleshooting"] == [f"{error_texts.PAGE}#{anchor}"]
    assert "CUDNN_LOGLEVEL_DBG=3" in found["notes"][-1]


@pytest.mark.parametrize("content", [b"", b"hello", bytes(range(256)) * 9])
def test_a_text_with_nothing_known_is_invalid(tmp_path, content):
    (tmp_path / "nothing.txt").write_bytes(content)
    assert answer(tmp_path / "nothing.txt")["verdict"] == "INVALID"


@seeded(1500)
@given(
    st.sampled_from([text for text, _ in PASTES.values()]),
    st.floats(0, 1),
    st.sampled_from([0, 1, 2, 5, 20, 10_000]),
    st.sampled_from(
        ["", "0", "-1", "null", "[]", "{}", '"', ",", "x", "\n", "9" * 5000, "[" * 2000]
    ),
)
def test_a_fuzzed_paste_gives_problems_or_obstacles(text, place, length, junk):
    start = int(place * len(text))
    for found in findings(text[:start] + junk + text[start + length :]):
        if found.graph:
            assert call_file.text_of(found.graph)
            assert likeness.of(found.graph).words
        else:
            assert found.words or found.obstacle.word in ("INVALID", "SKIP")
