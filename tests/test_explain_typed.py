"""Typed problems beyond the plain ones: more operations, types and spellings, and misreadings."""

import shlex

import pytest

from explaining import answer, described
from support import NO_GPU, SUCCESS, run

LAYER = "conv --x 2,16,8,8 --w 16,16,3,3"


def only(line):
    return answer(*shlex.split(line), *NO_GPU, "--search-budget=300000")["graphs"][0]


@pytest.mark.parametrize(
    ("line", "output"),
    [
        (f"{LAYER} --then bias,silu", [2, 16, 6, 6]),
        (f"{LAYER} --then bias,leaky_relu=0.2", [2, 16, 6, 6]),
        (f"{LAYER} --dtype float64", [2, 16, 6, 6]),
        (f"{LAYER} --dtype int8 --out-dtype fp32", [2, 16, 6, 6]),
        (f"{LAYER} --compute-dtype fp16", [2, 16, 6, 6]),
        (
            "convtranspose --x 1,16,5,5 --w 16,4,3,3 --stride 2 --output-pad 1 --groups 2",
            [1, 8, 12, 12],
        ),
        ("attention --q 1,2,64,192 --v 128", [1, 2, 64, 128]),
        ("attention --q 1,2,64,64 --bias --window 16 --dropout --backward", [1, 2, 64, 64]),
        ("maxpool --x 2,16,9,9 --window 3 --stride 2 --pad 1", [2, 16, 5, 5]),
        ("avgpool --x 2,16,8 --window 2 --layout nchw", [2, 16, 4]),
        ("instancenorm --x 2,16,8,8", [2, 16, 8, 8]),
    ],
)
def test_it_plans(line, output):
    found = only(line)
    assert (found["verdict"], found["output"]) == ("PLANNED", output), found["reasons"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (f"{LAYER} --pad same", f"{LAYER} --pad 1"),
        (f"{LAYER} --pad SAME --stride 2", f"{LAYER} --pad 0 --post-pad 1 --stride 2"),
        (f"{LAYER} --pad valid", LAYER),
        (f"{LAYER} --max-workspace 8MB", f"{LAYER} --max-workspace 8388608"),
        (f"{LAYER} --max-workspace 0.5 gib", f"{LAYER} --max-workspace 536870912"),
        (f"{LAYER} --dtype CUDNN_DATA_BFLOAT16", f"{LAYER} --dtype bf16"),
        (f"{LAYER} --then CUDNN_POINTWISE_SWISH_FWD,Leaky-ReLU", f"{LAYER} --then silu,leaky_relu"),
        ("nn.MaxPool2d --x 1,8,4,4 --window 2", "maxpool --x 1,8,4,4 --window 2,2 --stride 2"),
        ("attention --q 2,4,64,64 --then bias", "attention --q 2,4,64,64 --bias 1,1,64,64"),
        (
            "attention --q 1,1,8,16 --k 1,1,4,16 --v 1,1,4,8",
            "attention --q 1,1,8,16 --kv 1,1,4,16 --v 8",
        ),
    ],
)
def test_two_spellings_are_one_problem(typed, meant):
    assert described(typed) == described(meant)


@pytest.mark.parametrize(
    "line",
    [
        "convtranspose --x 1,8,5,5 --w 8,4,3,3 --stride 2 --pad same --x-strides 400,50,5,1",
        "attention --q 1,2,8,16 --v 8 --window 3 --bias 1,2,8,8 --dropout 0.25 --backward",
        "groupnorm --x 2,8,4 --groups 2 --then elu=0.5,where --out-dtype fp32",
        "avgpool --x 1,8,9,9 --window 3 --stride 1 --pad 1 --post-pad 0 --compute-dtype fp16",
    ],
)
def test_the_printed_command_is_the_same_problem(line):
    assert described(described(line).arguments) == described(line)


@pytest.mark.parametrize(
    ("line", "cause", "change"),
    [
        ("layernorm --x 128,4,768 --x-strides 768,98304,1", "PyTorch takes this", "packed strides"),
        ("matmul --a 1,4,8,16 --b 2,4,16,8", "PyTorch takes this", "expanded to the whole batch"),
        (
            "conv --x 1,3,8,8 --w 8,3,3,3 --w-strides 54,2,18,6",
            "pattern",
            "of 8 with the stated strides dropped",
        ),
        ("batchnorm --x 8,16,4,4 --inference", "pattern", "a scale and a bias"),
        ("groupnorm --x 2,16,8,8 --groups 4", "pattern", "layer norm of each group"),
        ("batchnorm --x 65536,64,64,64 --layout nchw", "2^31", "changes the statistics"),
    ],
)
def test_a_refusal_says_whose_it_is_and_all_that_a_form_changes(line, cause, change):
    found = only(line)
    assert found["verdict"] == "UNSUPPORTED"
    assert cause in found["cause_in_words"]
    assert any(change in each["change"] for each in found["nearby"]), found["nearby"]


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("dgrad --x 1,256,28,28 --w 256,128,2,2 --stride 2", "has the output 1,128,56,56"),
        ("conv --x 1,514,2048,2048 --w 1,514,3,3 --pad 1 --layout nchw", "2^31 elements"),
        ("matmul --a 64,64 --b 64,64 --dtype fp32", "only TF32 can run this"),
    ],
)
def test_it_plans_with_a_warning(line, warning):
    found = only(line)
    assert found["verdict"] == "PLANNED"
    assert [warning in each for each in found["warnings"]] == [True]


def test_sizes_in_tensorflows_order_get_the_reordered_command():
    found = only("conv --x 1,224,224,3 --w 7,7,3,64 --stride 2 --pad 3 --layout nhwc")
    assert found["verdict"] == "INVALID"
    assert "N,C,H,W" in found["detail"]
    assert "conv --x 1,3,224,224 --w 64,3,7,7" in found["detail"]


@pytest.mark.parametrize(
    ("line", "anyones"),
    [
        ("conv --x 2,6,8,8 --w 8,4,3,3", True),
        ("groupnorm --x 2,6,8 --groups 4", True),
        (f"{LAYER} --then hardswish", False),
        (f"{LAYER} --dtype int4", False),
        ("layernorm --x 2,2,2,2,2,8", False),
        ("layernorm --x 2097152,2097152", False),
        ("attention --q 1,1,16,16 --dtype fp8", False),
    ],
)
def test_the_tools_own_limit_is_not_called_a_bad_shape(line, anyones):
    found = only(line)
    assert found["verdict"] == "INVALID"
    assert ("no card or library" in found["cause_in_words"]) == anyones


def test_a_transposed_convolution_is_checked_as_a_data_gradient():
    outcome = run("25", "convtranspose", "--x=2,8,5,5", "--w=8,8,3,3", "--stride=2", "--then=bias")
    assert outcome.word == SUCCESS, outcome.text
    assert "PyTorch agrees" in outcome.verdict.detail


def test_several_cards_make_one_table():
    found = answer(*LAYER.split(), "--dtype=bf16", "--gpu", "T4,", "a100")
    assert found["verdict"] == "UNSUPPORTED"
    verdicts = {card: each["verdict"] for card, each in found["graphs"][0]["cards"].items()}
    assert verdicts == {"t4": "UNSUPPORTED", "a100": "PLANNED"}
    assert answer(*LAYER.split(), "--gpu=t4,t5")["verdict"] == "INVALID"


@pytest.mark.parametrize(("more", "ragged"), [("", 4), ("--v 32", 4), ("--backward", 9)])
def test_packed_sequences_can_be_typed(more, ragged):
    line = f"attention --q 2,4,64,64 --kv 2,2,128,64 --causal --layout thd {more}"
    assert sum(bool(each.offsets) for each in described(line).graph.tensors) == ragged
    assert answer(*line.split(), "--gpu=sm90")["verdict"] == "PLANNED"
