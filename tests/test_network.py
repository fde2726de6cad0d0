"""Step, Network and the layers with no harness: replayed for a profile, and run on a GPU."""

import json

import pytest
import torch
from torch.nn import functional

from course import paths
from course.replay import server
from course.running import process
from support import needs_gpu, probe, probe_binary

PROFILE = (paths.PROFILES / "h100.json").read_text()


def replay(record, call, channel):
    if call["call"] == "replay":
        server.serve(record, call, channel)


def told(lines):
    return dict(line.split(": ", 1) for line in lines)


@pytest.fixture(params=["profile", pytest.param("gpu", marks=needs_gpu)])
def place(request):
    return request.param


def case(name, place):
    if place == "gpu":
        return told(probe("network", name).splitlines())
    lines = []
    assert process.run([probe_binary("network"), name, PROFILE], lines.append, replay) == 0, lines
    return told(lines)


def test_a_step_runs_only_when_it_is_launched_and_refuses_misuse(place):
    found = case("step", place)
    assert [found[name] for name in ("before the launch", "after it", "rebound")] == [
        "0",
        "6",
        "10",
    ]
    assert found["unbound"] == "scale is launched before it is bound"
    assert found["one UID twice"] == "scale: x and y both have the UID 'x'"
    assert "needs another plan" in found["another layout"]
    assert found["another type"] == "the scalar 'a' holds another type"


def test_a_launch_that_nothing_can_compute_is_an_error():
    assert (
        "nothing is there to replay"
        in told(probe("network", "step", PROFILE).splitlines())["launch"]
    )


def test_a_network_plans_equal_graphs_once_and_runs_each_step_once_a_launch(place):
    assert case("network", place) == {
        "built": "1",
        "shared": "3",
        "untouched": "1",
        "after three launches": "8",
        "beside": "40",
        "after two with another scalar": "72",
        "has a graph": str(int(place == "gpu")),
    }


def test_a_key_holds_all_of_its_graph(place):
    assert case("keys", place) == {"built for equal tensors": "2", "heeds its filter": "1"}


def test_the_tuner_checks_its_winner_and_leaves_the_output_alone(place):
    assert case("tuning", place) == {
        "first plan won": "0",
        "output untouched": "1",
        "right agrees": "1",
        "wrong agrees": "0",
        "wrong agrees on zeros": "0",
    }


def test_with_no_room_to_tune_the_first_plan_stays(place):
    assert case("no-room", place) == {"first plan won": "1"}


def tensor_of(text):
    dims, *values = text.split()
    return torch.tensor([*map(float, values)]).reshape(json.loads(dims))


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("conv-whole", 1),
        ("conv-per-image", 2),
        ("conv-per-position", 2),
        ("conv-1d", 1),
        ("conv-1d-per-position", 2),
        ("linear-matrix", 1),
        ("linear-batch", 1),
        ("linear-per-position", 1),
    ],
)
def test_a_layer_finds_a_form_that_plans_and_equals_pytorch(place, name, steps):
    found = case(name, place)
    x, w, bias, residual, y = (
        tensor_of(found[each]) for each in ("x", "w", "bias", "residual", "y")
    )
    convolve = functional.conv1d if "1d" in name else functional.conv2d
    product = x @ w if name.startswith("linear") else convolve(x, w, padding=1)
    assert torch.equal(y, (product + bias + residual).relu())
    assert int(found["steps"]) == steps
