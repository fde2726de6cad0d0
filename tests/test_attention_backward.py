"""The reference for attention's gradients, its bounds, and what lesson 18 claims."""

import math
import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from course import lessons, paths
from support import NO_GPU, assert_pytorch_agrees, listed, probe_dump, run, run_binary, seeded


def gradients_dump(q, kv, causal):
    return probe_dump(
        "attention_backward", f"--q={listed(q)}", f"--kv={listed(kv)}", f"--causal={int(causal)}"
    )


def outcome(text, problem):
    return re.search(rf"^\| {problem} +\| (.*?) *\|$", text, re.MULTILINE)[1]


@seeded(20)
@given(st.tuples(*[st.integers(1, 3)] * 3), st.tuples(*[st.integers(1, 19)] * 3), st.booleans())
def test_reference_matches_autograd(counts, sizes, causal):
    (batch, kv_heads, group), (queries, keys, dim) = counts, sizes
    q, kv = [batch, kv_heads * group, queries, dim], [batch, kv_heads, keys, dim]
    assert_pytorch_agrees(gradients_dump(q, kv, causal))


def emulated(q, k, v, d_o, scale, diagonal):
    """A fused kernel's arithmetic for one key head: fp32, with O, P, dS and the shares in fp16."""

    def narrow(x):
        return x.half().float()

    scores = scale * q @ k.mT
    stats = scores.masked_fill(torch.ones_like(scores).triu(1) > 0, -math.inf).logsumexp(-1, True)
    p = (scores - stats).exp()
    r = (d_o * narrow(p.tril() @ v)).sum(-1, keepdim=True)
    p = p.tril(diagonal)
    d_s = narrow(scale * p * (d_o @ v.mT - r))
    return {
        "dq": d_s @ k,
        "dk": narrow(d_s.mT @ q).sum(1, keepdim=True),
        "dv": narrow(narrow(p).mT @ d_o).sum(1, keepdim=True),
    }


@pytest.mark.parametrize(("diagonal", "right"), [(0, True), (-1, False)])
def test_bounds_admit_16_bit_intermediates_but_no_shifted_mask(diagonal, right):
    opened = gradients_dump([2, 3, 200, 64], [2, 1, 200, 64], causal=True)
    (case,) = opened.cases
    inputs = {name: opened.tensor(file).float() for name, file in case.inputs.items()}
    results = emulated(**inputs, scale=case.attributes["scale"], diagonal=diagonal)
    for output in case.outputs:
        error = (results[output.name] - opened.tensor(output.reference)).abs()
        assert bool((error <= opened.tensor(output.tolerance)).all()) == right, output.name


def test_the_liftable_stages_are_those_of_the_lesson():
    def code(path, end):
        text = path.read_text()
        return re.sub(r"\binline |\s", "", text[text.index("// y = x under") : text.index(end)])

    header = paths.ROOT / "common" / "cudnn" / "attention_backward_stages.h"
    assert code(header, "}  // namespace") == code(lessons.find("18").source, "// ---- The walk")


def test_the_cap_refuses_a_quadratic_workspace():
    text = run("18", *NO_GPU).text
    assert outcome(text, "direct").startswith("right")
    assert "past the cap" in outcome(text, "direct, length 2048")


def test_every_hard_input_is_right_or_refused_with_a_reason():
    done = run("18", "--hard", *NO_GPU)
    assert done.word == "PLANNED", done.text
    assert outcome(done.text, "the same, with a direct dQ").startswith("right")
    assert len(re.findall(r"\| (right; |refused: \w)", done.text)) == 9


@pytest.mark.parametrize(
    ("flags", "code", "reason"),
    [("--kv-heads=3", 2, "must divide"), ("--q=1,2,128,20", 3, "multiple of 8")],
)
def test_bad_shapes_are_refused(flags, code, reason):
    done = run_binary("18", flags, *NO_GPU)
    assert done.returncode == code
    assert reason in done.stdout
