"""The attention reference against PyTorch, the guard, and what lessons 16 and 17 claim."""

import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from course import lessons, paths
from course.running import runner
from support import (
    NO_GPU,
    assert_pytorch_agrees,
    listed,
    probe,
    probe_dump,
    run,
    run_binary,
    run_edited,
    seeded,
)

SINGLE, MASKS = "16-attention", "17-attention-masks"


@st.composite
def attentions(draw):
    batch, kv_heads, group = (draw(st.integers(1, 3)) for _ in range(3))
    queries, keys, dim = (draw(st.integers(1, 19)) for _ in range(3))
    causal = draw(st.integers(0, 2))
    flags = {
        "q": listed([batch, kv_heads * group, queries, dim]),
        "keys": keys,
        "kv-heads": kv_heads,
        "causal": causal,
        "window": draw(st.integers(0, 6)) if causal else 0,
        "bias": draw(st.integers(0, 2)),
        "low": draw(st.integers(0, 1)),
    }
    if draw(st.booleans()):
        for name, most in (("query-lengths", queries), ("key-lengths", keys)):
            flags[name] = listed(draw(st.integers(1, most)) for _ in range(batch))
    return [f"--{name}={value}" for name, value in flags.items()]


@seeded(80)
@given(attentions())
def test_attention_reference_matches_pytorch(flags):
    assert_pytorch_agrees(probe_dump("attention", *flags))


def test_sampled_attention_reference_matches_pytorch():
    opened = probe_dump("attention", "--q=1,3,1400,128", "--keys=2048", "--causal=1", "--window=9")
    assert all(output.positions for output in opened.cases[0].outputs)
    assert_pytorch_agrees(opened)


def flash(q, k, v, scale, scores_type):
    """A kernel's arithmetic: fp32, a running softmax over tiles of keys, and P rounded to fp16."""
    top = torch.full((*q.shape[:-1], 1), -torch.inf)
    total, o = torch.zeros_like(top), torch.zeros_like(q)
    for keys, values in zip(k.split(64, -2), v.split(64, -2), strict=True):
        scores = (scale * (q @ keys.mT)).to(scores_type).float()
        new_top = top.maximum(scores.amax(-1, keepdim=True))
        shrink, weights = (top - new_top).exp(), (scores - new_top).exp()
        total = total * shrink + weights.sum(-1, keepdim=True)
        o, top = o * shrink + weights.half().float() @ values, new_top
    return {"o": o / total, "stats": top + total.log()}


@pytest.mark.parametrize(
    ("low", "scores_type", "keys", "admitted"),
    [
        (0, torch.float32, 261, True),
        (1, torch.float32, 261, True),
        (1, torch.float16, 261, False),
        (0, torch.float32, 260, False),
    ],
)
def test_attention_bound_admits_flash_but_not_fp16_scores_or_a_lost_key(
    low, scores_type, keys, admitted
):
    opened = probe_dump("attention", "--q=1,2,261,64", f"--low={low}")
    case = opened.cases[0]
    q, k, v = (opened.tensor(case.inputs[name]).float() for name in "qkv")
    results = flash(q, k[:, :, :keys], v[:, :, :keys], case.attributes["scale"], scores_type)
    for output in case.outputs:
        error = (results[output.name] - opened.tensor(output.reference)).abs()
        assert bool((error <= opened.tensor(output.tolerance)).all()) == admitted


@pytest.mark.parametrize(
    ("flags", "answer"),
    [
        ("--bias=1", "accepted"),
        ("--bias=1 --boolean", "true would mean +1"),
        ("--kv-heads=3", "must divide"),
        ("--window=4", "needs a causal mask"),
        ("--causal=2 --keys=8", "at least as many keys"),
        ("--query-lengths=16,16 --key-lengths=16,17", "to the padded size"),
        ("--query-lengths=500,3,7 --key-lengths=500,3,7", "each sequence needs two lengths"),
        ("--backward --q=2,4,256,192 --value-dim=128 --capability=100", "accepted"),
        ("--backward --q=2,4,256,192 --capability=100", "a head dimension past 128"),
        ("--query-lengths=16 --key-lengths=16", "each sequence needs two lengths"),
    ],
)
def test_attention_guard_names_the_broken_rule(flags, answer):
    assert answer in probe("attention", "--q=2,4,16,8", "--guard-only", *flags.split())


@pytest.mark.parametrize(
    ("flags", "refused", "accepted"),
    [
        ("--q=1,2,16,264", [90800, 90900], [91002, 91900]),
        ("--q=1,2,16,136 --capability=86", [90900], [91002]),
        ("--q=1,2,16,136 --capability=100", [90800], [90900]),
        ("--q=1,2,1,136 --keys=16 --capability=100", [90900], [91002]),
        ("--q=1,2,1,64 --keys=16 --causal=2", [90900], [91002]),
        ("--q=1,2,16,64 --causal=2 --window=4", [90900], [91002]),
        ("--q=1,2,16,64 --causal=1 --window=4 --bias=1", [90900], [91002]),
        ("--q=1,2,16,64", [91000, 91001], [90900, 91002]),
        ("--q=1,2,16,256 --paged", [90900], [91002]),
        ("--q=1,2,128,64 --backward --capability=100", [91700], [91800]),
        ("--q=1,2,128,256 --backward --capability=100", [92200], [92300]),
    ],
)
def test_attention_guard_goes_by_version_and_card_and_says_whose_rule_it_is(
    flags, refused, accepted
):
    def answer(version):
        return probe("attention", "--guard-only", f"--version={version}", *flags.split()).strip()

    assert all(answer(version).endswith("frontend)") for version in refused)
    assert all(answer(version) == "accepted" for version in accepted)


def test_attention_on_turing_runs_unfused_and_says_why():
    outcome = run(SINGLE, "--gpu", "t4")
    assert outcome.word == "PLANNED", outcome.text
    assert "the unfused path runs: fused attention needs Ampere" in outcome.text
    assert "check unfused, BHSD: ok" in outcome.text


def test_attention_takes_odd_lengths_in_bf16():
    outcome = run(SINGLE, "--q", "1,3,7,8", "--keys", "5", "--dtype", "bf16", *NO_GPU)
    assert outcome.word == "PLANNED", outcome.text
    assert "check fused, BSHD: ok" in outcome.text


def test_each_hard_input_is_right_or_refused_by_its_rule():
    outcome = run(MASKS, "--edges", *NO_GPU)
    assert outcome.word == "PLANNED", outcome.text
    rows = dict(re.findall(r"^\| (.*?) +\| - +\| (.*?) +\|$", outcome.text, re.MULTILINE))
    rules = {
        "fp32 inputs": "fp16 or bf16",
        "head dimension 60": "multiple of 8",
        "fp16 statistics": "known fault statistics-type",
        "K packed transposed": "known fault attention-strides",
    }
    assert all(rule in rows[name] for name, rule in rules.items())
    accepted = rows.keys() - rules.keys()
    assert len(accepted) == 13
    assert all(f"check {name}: ok" in outcome.text for name in accepted)
    assert "a fully masked row: 4 rows see no key" in outcome.text


def test_a_refusal_for_another_reason_fails_the_hard_inputs():
    old = "  const AttentionTensors layer = tensorsOf(lesson, problem);"
    new = '  if (problem.name == "fp32 inputs") throw NoEngine("no reason");\n' + old
    outcome = run_edited("wrong-refusal", MASKS, old, new, "--edges", *NO_GPU)
    assert outcome.word == "FAIL"
    assert 'fp32 inputs is refused with "takes fp16 or bf16": FAILED' in outcome.text


@pytest.mark.parametrize("lesson", [MASKS, "18"])
def test_an_attention_sweep_checks_every_problem(lesson):
    outcome = run(lesson, "--sweep", "4", *NO_GPU)
    assert outcome.word == "PLANNED", outcome.text
    assert len(re.findall(r"^\| --q .* worst error/tolerance", outcome.text, re.M)) == 4


def test_a_batch_that_cannot_be_launched_is_refused():
    done = run_binary("16", "--q", "65536,1,1,8", "--keys", "2", *NO_GPU)
    assert (done.returncode, "at most 65535" in done.stdout) == (2, True)


def function(name, path):
    """A top-level function's code, without spacing."""
    text = (paths.ROOT / path).read_text().replace("inline ", "")
    return "".join(re.search(rf"^Descriptor {name}\(.*?^}}", text, re.M | re.S)[0].split())


def test_liftable_attention_stages_are_those_of_the_lesson():
    lesson = f"lessons/{MASKS}/attention-masks.cu"
    for name in ("paddedMatmul", "softmaxWithStats"):
        assert function(name, lesson) == function(name, "common/cudnn/attention.h")

    mask = function("hideLaterKeys", lesson)
    in_the_library = {
        "hideLaterKeys": "causalMask",
        "coordinate(graph,": "graph.index(",
        "hideUnless": "keepWhere",
    }
    for own, shared in in_the_library.items():
        mask = mask.replace(own, shared)
    assert mask == function("causalMask", "common/cudnn/attention_masks.h")


def test_the_librarys_sdpa_operation_and_paged_load_are_right():
    source = paths.ROOT / "tests/probes/attention_library.cpp"
    binary = paths.BUILD / "probes/attention_library" / SINGLE
    outcome = runner.run(runner.Program(lessons.find(SINGLE), source, binary), NO_GPU)
    assert outcome.word == "PLANNED", outcome.text
    for label in ("sdpa", "sdpa, statistics", "paged"):
        assert f"check {label}: ok" in outcome.text


@pytest.mark.parametrize("lesson", [SINGLE, MASKS])
@pytest.mark.parametrize(
    ("args", "rule"),
    [
        ("--q 2,4,64", "takes 4 sizes"),
        ("--keys 0", "--keys takes whole numbers"),
        ("--q 1,1,65536,8", "past the limit"),
    ],
)
def test_bad_attention_is_refused_by_rule(lesson, args, rule):
    done = run_binary(lesson, *args.split(), *NO_GPU)
    assert done.returncode == 2
    assert rule in done.stdout
