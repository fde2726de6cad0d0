"""The judge of any graph admits rounding, and nothing else. The replay stands in for the GPU."""

import dataclasses

import pytest
import torch

from course.conform import families
from course.judging import runner
from course.judging.judge import Judge
from course.judging.trial import Trial
from explaining import described
from replayed_gpu import PLAIN_ENGINE, ReplayedGpu

PROBLEMS = [
    "conv --x 2,16,9,9 --w 8,16,3,3",
    "conv --x 2,16,9,9 --w 8,16,3,3 --dtype bf16 --then bias,silu",
    "matmul --a 3,40,64 --b 3,64,24 --dtype fp32",
    "maxpool --x 2,16,8,8 --window 2",
    "layernorm --x 12,64",
    "attention --q 1,2,40,16 --causal",
    "attention --q 1,2,40,16 --backward",
]


def verdict(graph, engine=PLAIN_ENGINE, **fault):
    return Trial(graph, seed=1).of_newest_plan(ReplayedGpu(graph, **fault), engine).word


def with_last(change):
    def spoil(values):
        flat = values.flatten()
        flat[-1] = change(flat)
        return flat.view(values.shape)

    return spoil


@pytest.mark.parametrize("family", families.FAMILIES)
def test_a_result_that_is_only_rounded_is_right(family):
    words = [verdict(families.drawn(f"{family}-{number}")[0]) for number in range(6)]
    assert set(words) <= {"right", "unjudged"}
    assert words.count("right") >= 5


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize(
    "spoil",
    [
        with_last(lambda _: torch.nan),
        with_last(lambda flat: flat[-1] + flat.abs().max()),
        lambda values: values.flatten().roll(1).view(values.shape),
    ],
    ids=["one NaN", "one gross error", "shifted"],
)
def test_what_no_rounding_explains_is_wrong(problem, spoil):
    assert verdict(described(problem).graph, spoil=spoil) == "wrong"


@pytest.mark.parametrize("where", ["before the output", "after the output", "in an input"])
def test_one_byte_outside_the_outputs_is_an_overrun(where):
    graph = described(PROBLEMS[0]).graph
    (y,), x = graph.outputs, graph.inputs[0]

    def scribble(memory, places):
        at = {"before": places[y.uid] - 1, "after": places[y.uid] + 2 * y.span, "in": places[x.uid]}
        memory[at[where.split()[0]]] ^= 1

    assert verdict(graph, scribble=scribble) == "overrun"


def test_bits_that_vary_with_no_note_are_a_fault():
    factors = iter([1, 1 + 2.0**-23])
    graph = described(PROBLEMS[2]).graph
    assert verdict(graph, spoil=lambda values: values * next(factors)) == "varies"


def test_a_graph_that_rounding_alone_decides_is_not_judged():
    graph = families.drawn("fused-matmul-20977")[0]  # tan(exp(a·b))
    assert verdict(graph, spoil=torch.neg) == "unjudged"


def test_beside_a_pole_only_nan_is_wrong():
    graph = families.drawn("fused-conv-40317")[0]  # tan of a convolution

    in_tf32 = dataclasses.replace(PLAIN_ENGINE, tf32=True)

    def at_the_largest(factor):
        return lambda values: values.where(values.abs() < values.abs().max(), values * factor)

    assert verdict(graph, in_tf32, spoil=at_the_largest(-3)) == "right"
    assert verdict(graph, in_tf32, spoil=at_the_largest(torch.nan)) == "wrong"


SILENT_SERVER = """#!/bin/sh
while read verb rest; do [ $verb = %s ] || echo '{"faults": []}'; done
"""


@pytest.mark.parametrize(("verb", "error"), [("run", runner.Failed), ("graph", runner.GpuLost)])
def test_a_hang_costs_one_graph_unless_a_new_process_hangs(tmp_path, monkeypatch, verb, error):
    (tmp_path / "server").write_text(SILENT_SERVER % verb)
    (tmp_path / "server").chmod(0o700)
    monkeypatch.setattr(runner, "KERNEL_SECONDS", 1)
    monkeypatch.setattr(runner, "PATIENCE_SECONDS", 1)
    with runner.started(tmp_path / "server") as server:
        requests = {"run": lambda: server.run(b"", {}), "graph": lambda: server.ranked([])}
        with pytest.raises(error, match="hung"):
            requests[verb]()
        assert server.faults() == []


def attention_on(change, problem="attention --q 1,2,40,16 --bias 1,1,40,40"):
    """A judge of a program's own data, and the results that only rounding has moved."""
    graph = described(problem).graph
    draws = torch.Generator().manual_seed(0)
    inputs = {
        each.uid: change(each.name, torch.randn(each.dims, generator=draws)).half().double()
        for each in graph.inputs
    }
    judge = Judge(graph, lambda spec: inputs[spec.uid], {}, uneven=True)
    return judge, {uid: values.half().double() for uid, values in judge.exact.items()}


def with_a_huge_row(name, values):
    values[..., 3, :] *= 1000 if name == "v" else 1
    return values


def with_a_mask(name, values):
    return torch.full_like(values, -10000).triu(1) if name == "bias" else values


@pytest.mark.parametrize("change", [with_a_huge_row, with_a_mask])
def test_on_uneven_data_rounding_is_right_and_a_shift_is_wrong(change):
    judge, results = attention_on(change)
    assert judge.compare(results, PLAIN_ENGINE).misses == []
    shifted = {uid: values.roll(1, -1) for uid, values in results.items()}
    assert judge.compare(shifted, PLAIN_ENGINE).misses


def test_a_mask_does_not_hide_an_error_of_a_tenth():
    judge, results = attention_on(with_a_mask)
    assert judge.compare({uid: y + 0.1 for uid, y in results.items()}, PLAIN_ENGINE).misses


def test_a_nan_in_the_inputs_excuses_only_what_it_reaches():
    def with_a_nan(name, values):
        values[0, 0, 5, 0] = torch.nan if name == "q" else 0
        return values

    judge, results = attention_on(with_a_nan)
    assert judge.compare(results, PLAIN_ENGINE).misses == []
    max(results.values(), key=torch.numel)[0, 0, 6, 0] = torch.nan
    (miss,) = judge.compare(results, PLAIN_ENGINE).misses
    assert (miss.count, miss.first) == (1, (0, 0, 6, 0))
