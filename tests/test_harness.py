"""The harness against NumPy and PyTorch, and against results that it must reject."""

import json
import math
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support import assert_pytorch_agrees, listed, probe, probe_dump, seeded


def hex_floats(numbers):
    return " ".join(float(number).hex() for number in numbers)


@st.composite
def convolutions(draw):
    rank, groups = draw(st.integers(1, 3)), draw(st.integers(1, 3))

    def each(least, most):
        return draw(st.lists(st.integers(least, most), min_size=rank, max_size=rank))

    window, dilation, channels = each(1, 3), each(1, 2), draw(st.integers(1, 9))
    sizes = [(r - 1) * d + 1 + e for r, d, e in zip(window, dilation, each(0, 5), strict=True)]
    return {
        "x": [draw(st.integers(1, 2)), groups * channels, *sizes],
        "w": [groups * draw(st.integers(1, 3)), channels, *window],
        "pad": each(0, 3),
        "post-pad": each(0, 3),
        "stride": each(1, 3),
        "dilation": dilation,
    }


def convolution_dump(shape):
    return probe_dump(
        "convolution", *(f"--{name}={listed(value)}" for name, value in shape.items())
    )


def plain(x, w):
    ones = [1, 1]
    return {"x": x, "w": w, "pad": ones, "post-pad": ones, "stride": ones, "dilation": ones}


@seeded(60)
@given(convolutions())
def test_convolution_reference_matches_pytorch(shape):
    assert_pytorch_agrees(convolution_dump(shape))


def test_inputs_follow_the_published_generator():
    opened = convolution_dump(plain([1, 2, 5, 5], [3, 2, 3, 3]))
    for name, state in (("x", 20260901), ("w", 83)):
        for value in opened.tensor(opened.cases[0].inputs[name]).flatten().tolist():
            state = (state * 1664525 + 1013904223) % 2**32
            assert value == (state >> 8) / 8388608 - 1


def test_tolerance_is_the_documented_formula_and_admits_fp32_arithmetic():
    opened = convolution_dump(plain([2, 64, 9, 9], [8, 64, 3, 3]))
    case = opened.cases[0]
    x, w = (opened.tensor(case.inputs[name]) for name in "xw")
    reference = torch.conv2d(x, w, padding=1)
    magnitude = torch.conv2d(x.abs(), w.abs(), padding=1)
    a = 2**-23 * (2 * math.sqrt(576) * magnitude + 288 * reference.abs())
    tolerance = opened.tensor(case.outputs[0].tolerance)
    torch.testing.assert_close(tolerance, a + 2**-24 * (reference.abs() + a), rtol=1e-12, atol=0)
    assert ((torch.conv2d(x.float(), w.float(), padding=1) - reference).abs() <= tolerance).all()


def test_a_large_shape_is_sampled_with_its_corners():
    opened = convolution_dump(plain([3, 1, 700, 700], [6, 1, 3, 3]))
    output = opened.cases[0].outputs[0]
    positions = opened.tensor(output.positions).long().numpy()
    assert 1000 < len(positions) < math.prod(output.dims)
    corners = np.stack(np.meshgrid(*[[0, size - 1] for size in output.dims])).reshape(4, -1)
    assert np.isin(np.ravel_multi_index(corners, output.dims), positions).all()
    assert_pytorch_agrees(opened)


@pytest.mark.parametrize("inputs", ["uniform", "signs"])
@pytest.mark.parametrize(
    ("flaw", "least", "most"),
    [
        ("none", 0, 0),
        ("all-nan", 256, 256),
        ("unwritten", 1, 1),
        ("flipped", 200, 256),
        ("dropped", 1, 1),
        ("infinite-reference", 1, 1),
    ],
)
def test_comparison_rejects_each_flaw(inputs, flaw, least, most):
    assert least <= int(probe("harness", "judge", flaw, inputs)) <= most


@pytest.mark.parametrize(
    ("cudnn_id", "dtype"),
    [(0, torch.float32), (2, torch.float16), (9, torch.bfloat16), (12, torch.float8_e4m3fn)],
)
@seeded(15)
@given(st.lists(st.floats(-448, 448, width=32), min_size=20, max_size=50))
def test_rounding_matches_pytorch_and_its_stated_bound(cudnn_id, dtype, numbers):
    answer = probe("harness", "round", cudnn_id, text=hex_floats(numbers))
    roundoff, underflow, *rounded = map(float.fromhex, answer.split())
    assert rounded == torch.tensor(numbers).to(dtype).double().tolist()
    assert (np.abs(np.subtract(rounded, numbers)) <= roundoff * np.abs(numbers) + underflow).all()


def test_int64_holds_large_numbers_exactly_and_saturates():
    cudnn_int64, numbers = 10, [2.0**53 - 1, -3.0, 2.5, 1e30, -1e30]
    answer = probe("harness", "round", cudnn_int64, text=hex_floats(numbers))
    _, _, *rounded = map(float.fromhex, answer.split())
    assert rounded == [2**53 - 1, -3, 2, 2**63, -(2**63)]


def test_kahan_sum_keeps_what_a_plain_sum_loses():
    numbers = [1.0] + [2.0**-60] * 4096
    assert np.cumsum(numbers)[-1] == 1.0
    assert float.fromhex(probe("harness", "sum", text=hex_floats(numbers))) == math.fsum(numbers)


@seeded(25)
@given(st.data())
def test_strided_writes_land_where_numpy_puts_them(data):
    dims = data.draw(st.lists(st.integers(1, 4), min_size=1, max_size=4))
    strides, step = [0] * len(dims), 1
    for axis in data.draw(st.permutations(range(len(dims)))):
        strides[axis] = step + data.draw(st.integers(0, 2))
        step = strides[axis] * dims[axis]
    printed = probe("harness", "scatter", listed(dims), listed(strides)).splitlines()[-1]
    memory = np.array(printed.split(), dtype=float)
    view = np.lib.stride_tricks.as_strided(memory, dims, np.multiply(strides, 8))
    assert (view.flatten() == np.arange(view.size)).all()
    assert np.isnan(memory).sum() == memory.size - view.size


@pytest.mark.parametrize(("offset", "caught"), [(-1, True), (0, False), (63, False), (64, True)])
def test_guards_catch_a_write_one_byte_outside(offset, caught):
    assert ("outside the buffer of victim" in probe("harness", "poke", offset)) == caught


def test_errors_carry_call_file_line_and_reason():
    pattern = r"harness\.cpp:\d+: cudnnBackendFinalize\(nullptr\) returned CUDNN_STATUS_\w+: \S"
    assert re.search(pattern, probe("harness", "fail"))


def parsed(lines):
    return [
        json.loads(line) for line in probe("harness", "parse", text="\n".join(lines) + "\n").split()
    ]


@seeded(20)
@given(st.lists(st.integers(0, 2**63 - 1), min_size=1, max_size=6))
def test_sizes_parse_however_they_are_pasted(sizes):
    spellings = [
        gap.join(map(str, sizes)) for gap in (",", ", ", "x", "X", " x ", "×", " ", ";", "\t")
    ]
    spellings += [str(sizes), str(tuple(sizes)), f"torch.Size({sizes})", f" {sizes} \r"]
    assert parsed(spellings) == [sizes] * len(spellings)


def test_malformed_sizes_are_refused():
    bad = ["", "[]", "1,,2", "1.5", "3-4", "[1,2", "1e3", "two", ",1", str(2**63), "1,2)"]
    assert parsed(bad) == [None] * len(bad)


@seeded(20)
@given(st.lists(st.text("0123456789 ,x×[]()-.;torchsize", max_size=20), min_size=50, max_size=50))
def test_the_parser_never_invents_or_drops_a_number(lines):
    for line, numbers in zip(lines, parsed(lines), strict=True):
        assert numbers in (None, [int(number) for number in re.findall(r"-?\d+", line)])
