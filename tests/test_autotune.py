"""The tuner's decisions, with times that the test dictates."""

import json

import pytest

from support import probe


def tune(flags):
    return json.loads(probe("autotune", *flags.split()))


@pytest.mark.parametrize(
    ("flags", "rank", "calls"),
    [
        ("--times 5,4,2,3", 2, 4),
        ("--times 5,4,2,3 --candidates 2", 1, 2),
        ("--times 5,4,2,3 --budget 0", 0, 1),
        ("--times -1", 0, 4),
        ("--times -2,5 --candidates 1", 1, 2),
        ("--times 5,-1,-2,3", 3, 4),
    ],
)
def test_the_fastest_measured_plan_wins_within_the_limits(flags, rank, calls):
    tuned = tune(flags)
    assert (tuned["rank"], tuned["calls"]) == (rank, calls)


def test_a_cap_narrows_the_choice():
    tuned = tune("--cap 0 --candidates 99")
    assert tuned["rank"] == tuned["workspaces"].index(0) > 0
    assert tuned["calls"] == tuned["workspaces"].count(0)


def test_a_cap_that_nothing_meets_leaves_the_smallest_workspace():
    tuned = tune("--cap 0 --least-workspace 1")
    assert tuned["workspaces"][tuned["rank"]] == min(tuned["workspaces"]) > 0


def test_a_dead_context_is_not_taken_for_a_slow_plan():
    with pytest.raises(AssertionError, match="cudaErrorIllegalAddress"):
        tune("--times 5,-3")


def test_neighbours_differ_in_exactly_one_knob():
    assert set(tune("")["changed_knobs"]) == {1}
