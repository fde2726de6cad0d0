"""Lesson 25 and `make explain`: answers, suggestions, the parser, and the table of cards."""

import json
import re
import shlex
import shutil
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from course import paths
from course.tools import toolchain
from course.verdict import EXIT_CODES, Verdict
from support import (
    HAS_GPU,
    SUCCESS,
    binary_of,
    last_line,
    make,
    needs_gpu,
    probe,
    probe_binary,
    run,
    seeded,
)

PATIENT = ("--search-budget", "300000")  # a busy machine must not cut the search short
LAYER = "conv --x 2,16,8,8 --w 16,16,3,3"
FIELD_CASES = [
    line.split("\t")
    for line in (paths.ROOT / "tests" / "field-cases.tsv").read_text().splitlines()
    if not line.startswith("#")
]


def explain(*words, binary=None):
    command = [binary or binary_of("25"), *words]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    verdict = Verdict.parse(done.stdout.rstrip("\n").rpartition("\n")[2])
    assert verdict, done.stdout + done.stderr
    assert done.returncode == EXIT_CODES[verdict.word]
    return verdict, done.stdout


def answer(line, *further, gpu="h100", binary=None):
    words = [*shlex.split(line), *further, "--gpu", gpu, "--json", *PATIENT]
    verdict, text = explain(*words, binary=binary)
    found = json.loads(text.split("\n")[0])
    assert found["verdict"] == verdict.word
    return found


@pytest.mark.parametrize("case", FIELD_CASES, ids=lambda case: f"25-explain {case[0]}")
def test_field_case(case):
    line, word, *phrases = case
    verdict, text = explain(*line.split(), *PATIENT)
    assert verdict.word == word
    for phrase in phrases:
        assert phrase in text
    reasons = re.findall(r"^reason: .*", text, re.MULTILINE)
    assert len(reasons) == len(set(reasons))
    assert bool(reasons) == (word == "UNSUPPORTED")


@pytest.mark.parametrize(
    "line",
    [
        "conv --x 2,8,9 --w 8,2,3 --pad 2 --post-pad 1 --dilation 2 --layout nchw",
        "conv --x 2,8,5,5 --w 8,8,3,3 --x-strides 400,1,80,16 --then scale,add,bias,tanh",
        "dgrad --x 2,8,7,6 --w 16,4,3,2 --stride 2 --dtype fp32",
        "wgrad --x 1,12,2,3,3 --w 12,3,2,2,3 --pad 0,1,2 --post-pad 1,0,2 --stride 1,2,3",
        "matmul --a 2,3,16,32 --b 32,8 --then bias,gelu",
        "attention --q 2,4,9,16 --kv 2,2,12,16 --causal --layout bshd",
        "layernorm --x 2,3,64",
        "rmsnorm --x 5,64 --dtype fp32",
        "batchnorm --x 4,8,5 --then relu",
    ],
)
def test_each_operation_is_what_pytorch_computes(line):
    outcome = run("25", *line.split())
    assert outcome.word == SUCCESS, outcome.text
    assert "PyTorch agrees" in outcome.verdict.detail


def test_a_suggestion_can_be_pasted_whatever_its_profile_is_called(tmp_path):
    profile = tmp_path / 'it\'s my $card "1".json'
    shutil.copy(paths.PROFILES / "t4.json", profile)
    (form,) = answer(f"{LAYER} --dtype bf16", gpu=str(profile))["nearby"]
    shell = ["sh", "-c", f"printf '%s\\n' {form['command']}"]
    program, *arguments = subprocess.check_output(shell, text=True).splitlines()
    assert program == "make"
    assert last_line(make(*arguments)).startswith("VERDICT: PLANNED")


def test_changes_that_help_only_together_are_found():
    found = answer(f"{LAYER} --dtype bf16 --layout nchw --then tanh", gpu="t4")
    assert [form["change"] for form in found["nearby"]] == ["NHWC + fp16"]


def test_a_batch_too_large_for_32_bits_is_split():
    (form,) = answer("layernorm --x 64,4194304,1024")["nearby"]
    assert "--x 1,1048576,1024" in form["command"]


def test_the_policy_narrows_the_engines():
    line = "conv --x 2,64,28,28 --w 64,64,3,3 --dtype fp32 --layout nchw"
    engines = answer(line)["engines"]
    assert any(engine["tf32"] and engine["workspace"] for engine in engines)
    assert {each["tf32"] for each in answer(line, "--no-tf32")["engines"]} == {False}
    assert {each["workspace"] for each in answer(line, "--max-workspace=0")["engines"]} == {0}
    line = line.replace("conv", "wgrad")
    assert "NONDETERMINISTIC" in str(answer(line)["engines"])
    assert "NONDETERMINISTIC" not in str(answer(line, "--deterministic")["engines"])


@pytest.mark.skipif(HAS_GPU, reason="a real driver cannot be left out")
def test_a_missing_library_is_not_taken_for_an_unsupported_pattern(tmp_path, monkeypatch):
    bare = shutil.copy(binary_of("25"), tmp_path)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))  # a toolkit's stub would stand in
    found = answer("attention --q 1,2,64,64", gpu=str(paths.PROFILES / "h100.json"), binary=bare)
    assert found["cause"] == "missing library"
    assert "libcuda.so.1" in found["detail"]


def test_a_tensor_past_2_to_the_31_is_planned_and_not_allocated():
    outcome = run("25", "conv", "--x=4096,64,224,224", "--w=64,64,3,3", "--pad=1")
    assert outcome.word == "PLANNED", outcome.text
    assert "past 2^27 elements" in outcome.verdict.detail


@pytest.mark.parametrize(
    ("how", "expected"),
    [("crash", "crashed.*Segmentation"), ("hang", "timed out"), ("throw", "crashed.*exit code 1")],
)
def test_the_parent_outlives_its_child_and_knows_the_stage(how, expected):
    assert re.match(f"heuristics; {expected}", probe("child_process", how))


def on_mock_gpu(engines, budget="default", references="ready"):
    return json.loads(probe("explain", "json", budget, references, *engines.split()))


def states_of(found):
    return [engine["state"] for engine in found["engines"]]


def test_wrong_failed_and_timed_out_are_kept_apart():
    found = on_mock_gpu("wrong no-launch fault crash overrun hang right", budget=3000)
    failed = ["failed to run"] * 3
    assert states_of(found) == ["WRONG", *failed, "WRONG", "timed out", "right"]
    assert found["verdict"] == "PASS"
    assert found["detail"].endswith(
        "; WRONG: engine 0, 4; failed to run: engine 1, 2, 3; timed out: engine 5"
    )
    details = [engine["detail"] for engine in found["engines"]]
    assert details[1] == "CUDNN_STATUS_EXECUTION_FAILED"
    assert "illegal memory access" in details[2]
    assert "Segmentation" in details[3]
    assert found["reasons"] == []


def test_the_text_keeps_them_apart_too():
    text = probe("explain", "text", 0, "ready", "no-launch", "hang")
    assert "engine 0 failed to run: CUDNN_STATUS_EXECUTION_FAILED" in text
    assert "engine 1 timed out: no result after" in text
    assert "WRONG" not in text


@pytest.mark.parametrize(
    ("engines", "word", "states"),
    [
        ("no-launch", "FAIL", ["failed to run"]),
        ("wrong hang", "FAIL", ["WRONG", "timed out"]),
        ("hang", "PLANNED", ["timed out"]),
        ("hang-when-timed", "PASS", ["right"]),
    ],
)
def test_running_out_of_time_proves_nothing(engines, word, states):
    found = on_mock_gpu(engines, budget=0)
    assert (found["verdict"], states_of(found)) == (word, states)
    assert found["detail"].endswith("nothing was checked") == (word == "PLANNED")


@pytest.mark.parametrize(
    ("budget", "references", "engines", "word"),
    [
        (1000, "hang", "right", "PLANNED"),
        (1000, "ready", "hang " * 10, "PLANNED"),
        ("default", "ready", "right " + "hang " * 10, "PASS"),
    ],
)
def test_the_budget_holds_whatever_hangs(budget, references, engines, word):
    """Each has a budget of 1 s, and the probe's grace is 1 s."""
    probe_binary("explain")
    start = time.monotonic()
    found = on_mock_gpu(engines, budget, references)
    assert 2 <= time.monotonic() - start < 6
    assert found["verdict"] == word
    assert states_of(found)[-1] == "ranked"


@pytest.mark.parametrize(
    ("budget", "progress"),
    [(0, ""), (5000, r"explain: \d s so far, at the inputs and references\n")],
)
def test_progress_is_shown_after_a_silence_and_not_on_standard_output(budget, progress):
    command = [probe_binary("explain"), "json", str(budget), "hang", "right"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert re.fullmatch(progress, done.stderr)
    assert "raise --budget" in json.loads(done.stdout)["detail"]


@pytest.mark.parametrize(
    ("sizes", "cause"), [("65535,1", None), ("65536,1", "known fault"), ("1,65536", "known fault")]
)
def test_attention_past_the_limit_of_a_grid_is_refused(sizes, cause):
    assert answer(f"attention --q {sizes},1,8 --kv {sizes},2,8")["cause"] == cause


@pytest.mark.skipif(toolchain.cudnn().version < (9, 10), reason="no matmul plans for a profile")
def test_the_cublaslt_engine_uses_tf32_without_a_note():
    text = probe("explain", "cublaslt", 90, "--dtype=fp32")
    assert "bound: TENSOR_CORE" in text
    assert "engine 0 calls cuBLASLt, which uses it without a note" in text
    text = probe("explain", "cublaslt", 90, "--dtype=fp32", "--no-tf32")
    assert "only TF32 can run this graph" in text
    for capability, dtype in [(75, "fp32"), (90, "fp16")]:  # no TF32 on that card, or in that type
        text = probe("explain", "cublaslt", capability, f"--dtype={dtype}", "--no-tf32")
        assert "bound: -" in text
        assert "cuBLASLt" not in text


@pytest.mark.skipif(
    not (9, 19) <= toolchain.cudnn().version < (9, 24), reason="this release lifts the rule"
)
def test_a_rule_that_another_cudnn_lifts_is_the_cause():
    found = answer("attention --q 1,2,1,64 --kv 1,2,64,64", gpu="b200")
    assert (found["verdict"], found["cause"]) == ("UNSUPPORTED", "cudnn version")
    (reason,) = found["reasons"]
    assert "use cuDNN 9.24.1" in reason
    assert reason in found["detail"]


@pytest.mark.parametrize("words", ["cannot run on device version 900", "is not enabled for sm90"])
def test_a_reason_that_nearly_any_graph_gets_is_shown_only_if_it_is_alone(words):
    blanket = f"CUDNN_STATUS_NOT_SUPPORTED; Reason: this engine {words}\n"
    specific = "CUDNN_STATUS_NOT_SUPPORTED_LAYOUT; Reason: !is_NHWC\n"
    assert probe("explain_text", "reasons", text=blanket + specific) == specific
    assert probe("explain_text", "reasons", text=blanket) == blanket


@pytest.mark.parametrize("flag", ["--dtype", "--then", "--x-strides", "--gpu"])
@pytest.mark.parametrize("value", ["a" + "é" * 200, "ab" + "😀" * 99, b"caf\xe9\xff"], ids=len)
def test_a_long_or_broken_value_leaves_the_output_valid(flag, value):
    verdict, text = explain(*LAYER.split(), flag, value, "--json")
    assert json.loads(text.split("\n")[0])["verdict"] == verdict.word == "INVALID"
    assert ("\ufffd" in text) == isinstance(value, bytes)


def test_json_text_has_the_short_escapes():
    assert probe("explain_text", "json", text='say "a\\b"\n') == '"say \\"a\\\\b\\""\n'


def test_text_is_valid_utf8_whatever_went_in():
    valid = ['a"\\\x01', "é€😀", "\x7f\x80\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff"]
    overlong = [b"\xc0\x80", b"\xe0\x9f\xbf", b"\xf0\x8f\xbf\xbf"]
    no_character = [b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xf8\x88\x80\x80", b"\x80", b"\xe2\x82"]
    lines = [each.encode() for each in valid] + overlong + no_character
    expected = valid + ["\ufffd" * len(each) for each in overlong + no_character]

    def through(how):
        command = [probe_binary("explain_text"), str(how)]
        return subprocess.check_output(command, input=b"\n".join(lines)).decode().split("\n")[:-1]

    assert [json.loads(line) for line in through("json")] == expected
    for limit in range(10):
        cut = [each.encode()[:limit].decode(errors="ignore") for each in expected]
        assert [line.removesuffix("...") for line in through(limit)] == cut


@needs_gpu
def test_engines_are_checked_and_timed():
    verdict, text = explain(*LAYER.split(), "--json")
    assert verdict.word == "PASS"
    engines = json.loads(text.split("\n")[0])["engines"]
    assert any(engine["state"] == "right" and engine["microseconds"] for engine in engines)


@pytest.mark.parametrize(
    "flags",
    [
        "--x=2x16x8x8 --dtype=FP16 --layout=NHWC",
        "--x [2, 16, 8, 8] --dtype half --layout channels_last",
        "--x '(2, 16, 8, 8)' --dtype float16 --groups 1",
        "--X torch.Size([2, 16, 8, 8]) --dtype torch.float16 --layout torch.channels_last",
    ],
)
def test_pasted_spellings_mean_the_same(flags):
    command = answer(f"Conv2d --w 16,16,3,3 {flags}")["command"]
    assert command == f'make explain ARGS="{LAYER} --dtype fp16 --layout nhwc --gpu h100"'


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("--x 2,8,8,8", "names the operation"),
        ("conv --x 2,8,8,8", "conv needs --w"),
        (f"{LAYER} --causal", "--causal is no flag of conv"),
        (f"{LAYER} --groups 2", "--groups"),
        (f"{LAYER} --then bias,hardswish", "a step of --then"),
        (f"{LAYER} --x-strides 1,2", "a number for each size"),
        (f"{LAYER} --y-strides 1,1,1,1", "overlap"),
        ("matmul --a 4,8 --b 9,4", "8 columns, but --b has 9 rows"),
        ("matmul --a 2,4,8 --b 3,8,4", "batch"),
        ("attention --q 1,6,8,8 --kv 1,4,8,8", "no multiple"),
        ("batchnorm --x 1,8,1,1", "more than one value"),
        ("layernorm --x 2097152,2097152", "2^40"),
    ],
)
def test_bad_input_names_its_rule(line, rule):
    found = answer(line)
    assert (found["verdict"], found["cause"]) == ("INVALID", "bad input")
    assert rule in found["detail"]


SIZES = st.lists(st.sampled_from([1, 1, 2, 8, 8, 0, -1, 2**31, 2**40, 2**63]), max_size=6)
VALUES = SIZES.map(str) | st.text(
    st.characters(codec="utf-8", exclude_characters="\0h"), max_size=9
)
NAMES = "x w a b q kv pad post-pad stride dilation groups dtype layout then x-strides y-strides"
STARTS = [LAYER, "wgrad --x 2,8,9 --w 8,8,3", "matmul --a 8,8 --b 8,8", "attention --q 1,1,8,8"]


@seeded(300)
@given(
    st.sampled_from([*STARTS, "rmsnorm --x 8,8", "batchnorm --x 8,8", ""]),
    st.dictionaries(st.sampled_from(NAMES.split()), VALUES, min_size=1, max_size=2),
)
def test_fuzzed_flags_get_a_verdict_and_valid_json(start, flags):
    """The profile does not exist, so whatever the parser lets through stops before cuDNN."""
    words = [word for name, value in flags.items() for word in (f"--{name}", value)]
    assert answer(start, *words, gpu="none")["verdict"] == "INVALID"


def test_troubleshooting_commands_are_valid():
    page = (paths.ROOT / "docs" / "troubleshooting.md").read_text()
    lines = re.findall(r'^make explain ARGS="(.*)"$', page, re.MULTILINE)
    verdicts = [explain(*line.split(), "--gpu=h100", "--search-budget=0")[0].word for line in lines]
    assert verdicts.count("INVALID") == 1  # the entry on bad shapes
    assert "FAIL" not in verdicts
