"""The plan policy on real configurations, the comparison of bits, and the claims of lesson 20."""

import functools
import json

import pytest

from support import NO_GPU, last_line, probe, run_binary

NONDETERMINISTIC = 4  # its value in cudnnBackendNumericalNote_t


@functools.cache
def under(flags):
    return json.loads(probe("plan_policy", *flags.split()))


def without(configs, *notes):
    return [config for config in configs if not set(notes) & set(config["notes"].split())]


@pytest.mark.parametrize(
    ("flags", "notes"),
    [
        ("--deterministic", ["NONDETERMINISTIC"]),
        ("--no-tf32", ["TENSOR_CORE", "DOWN_CONVERT_INPUTS"]),
        ("--deterministic --no-tf32", ["NONDETERMINISTIC", "TENSOR_CORE", "DOWN_CONVERT_INPUTS"]),
    ],
)
def test_a_requirement_removes_its_notes_and_nothing_else(flags, notes):
    everything, left = under("--dtype fp32")["configs"], under(f"--dtype fp32 {flags}")
    assert left["configs"] == without(everything, *notes) != everything
    assert left["chosen"] == left["configs"][0]


def test_forbidding_tf32_leaves_fp16_its_tensor_cores():
    assert under("--dtype fp16 --no-tf32")["configs"] == under("--dtype fp16")["configs"]
    assert "TENSOR_CORE" in under("--dtype fp16")["chosen"]["notes"]


def test_a_preference_reorders_and_removes_nothing():
    everything = under("--dtype fp32")["configs"]
    rest = without(everything, "NONDETERMINISTIC")
    noted = [config for config in everything if config not in rest]
    assert under(f"--dtype fp32 --numerical {NONDETERMINISTIC}")["configs"] == noted + rest
    assert noted + rest != everything


def test_a_requirement_outranks_a_preference():
    chosen = under(f"--dtype fp32 --deterministic --numerical {NONDETERMINISTIC}")["chosen"]
    assert "NONDETERMINISTIC" not in chosen["notes"]


def test_modes_are_asked_in_order_and_no_configuration_repeats():
    fallback = under("--dtype fp32 --modes 2")["configs"]
    both = under("--dtype fp32 --modes 2,3,2")["configs"]
    assert both[: len(fallback)] == fallback != both
    assert len({config["name"] for config in both}) == len(both)


def test_the_cap_and_the_candidate_limit_bound_the_search():
    assert under("--dtype fp32")["chosen"]["workspace"] > 0
    assert under("--dtype fp32 --cap 0")["chosen"]["workspace"] == 0
    assert winner("--times 100,90,80,70 --candidates 3") == 2


def winner(flags):
    """The chosen plan's rank."""
    outcome = under(f"--dtype fp32 {flags}")
    return outcome["configs"].index(outcome["chosen"])


@pytest.mark.parametrize(
    ("flags", "rank"),
    [
        pytest.param("--times 100,80,90 --lucky 2", 1, id="one lucky timing"),
        pytest.param("--times 100,500,500 --lucky 1", 0, id="never slower than the first"),
        pytest.param("--times 1000,995,999", 0, id="a gain within the noise"),
        pytest.param("--times 100,80,90 --wrong 1", 2, id="fast and wrong"),
        pytest.param("--times 100,80,90 --unwanted 1", 2, id="filtered out"),
        pytest.param("--unwanted 0", 1, id="filtered out, with nothing measured"),
    ],
)
def test_the_winner_is_timed_again_and_checked(flags, rank):
    assert winner(f"{flags} --candidates 3") == rank


def test_a_policy_that_nothing_meets_is_named():
    with pytest.raises(AssertionError, match=r"no configuration meets the policy \(determ"):
        under("--modes none")


def test_every_field_is_in_the_key():
    changes = ["", "--deterministic", "--no-tf32", "--modes 2,3", "--numerical 0", "--behavior 0"]
    changes += ["--candidates 3", "--cap 0"]
    assert len({under(f"--dtype fp32 {change}")["key"] for change in changes}) == len(changes)


@pytest.mark.parametrize(
    ("values", "differing", "largest"),
    [
        ("1 1 1", 0, 0),
        ("1 0x1.000002p0 1 0.5", 2, 0.5),
        ("0 -0", 1, 0),
        ("nan nan", 0, 0),
        ("1 nan", 1, 0),
    ],
)
def test_runs_are_compared_by_their_bits(values, differing, largest):
    assert json.loads(probe("plan_policy", "--repeats", values)) == [differing, largest]


def test_an_older_card_skips_only_attention():
    done = run_binary("20", "--gpu", "t4")
    assert "Repeating a weight gradient" in done.stdout
    assert "skipped attention's backward pass: it needs Ampere" in done.stdout
    assert last_line(done).startswith("VERDICT: PLANNED")


def test_one_run_is_no_comparison():
    assert last_line(run_binary("20", "--runs", "1", *NO_GPU)).startswith("VERDICT: INVALID --runs")


@pytest.mark.parametrize("q", ["1,8,4096,8", "65536,8,2,64"])
def test_attention_that_would_not_fit_in_memory_is_refused(q):
    assert "past the limit of 8 GB" in last_line(run_binary("20", "--q", q, *NO_GPU))
