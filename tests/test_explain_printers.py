"""The readers against their real printers: NVIDIA's frontend, old and new, and JAX."""

import json
import os
import random
import re
import shlex
import subprocess
import sys
from unittest import mock

import pytest

from course import paths
from course.checking.row import shape_of
from course.explain.readers import error_texts
from course.graphs.form import Graph, listed
from course.tools import install, pins, toolchain
from course.verdict import CourseError
from explaining import LOGGED, described, findings
from support import needs_gpu, needs_package, pretended_runtime

OLD_AND_NEW = ("1.14.1", "1.35.1")  # the first that plans for a profile, and the newest


def frontend_in(release):
    folder = install.ENVIRONMENTS / f"frontend-{release}-{sys.implementation.cache_tag}"
    try:
        install.apart([pins.frontend_release(release)], [folder])
    except CourseError as error:
        pytest.skip(str(error))
    return folder


def in_order(graph):
    """cuDNN sorts operations and fields. GEN_STATS gets another precision than its JSON has."""
    operations = [type(op)(op.kind, dict(sorted(op.fields.items()))) for op in graph.operations]
    for each in operations:
        if each.kind == "GEN_STATS":
            del each.fields["mathPrec"]
    return shape_of(Graph(tuple(operations)))


def assert_is_attention(meaning, stages, is_backward):
    if meaning["kind"] == "lengths":
        assert all("level-3 log" in str(each.obstacle) for each in stages)
        return
    (words,) = {shlex.join(each.words) for each in stages}
    stated = {each.name: each for each in described(words).stated.values()}
    assert [[list(stated[x].dims), list(stated[x].strides)] for x in "qkv"] == meaning["qkv"]
    flags = {each for each in ("causal", "bias", "backward") if f"--{each}" in words}
    assert flags == {meaning["kind"], "backward" * is_backward} - {"square", ""}


@pytest.mark.parametrize("release", OLD_AND_NEW)
def test_the_frontends_json_is_the_graph_that_it_gives_to_cudnn(release):
    probe = paths.ROOT / "tests/probes/frontend_graphs.py"
    words = [sys.executable, probe, paths.PROFILES / "h100.json", pretended_runtime()]
    places = {
        "PYTHONPATH": str(frontend_in(release)),
        "LD_LIBRARY_PATH": str(toolchain.cudnn().lib),
    }
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | LOGGED | places)
    assert done.returncode == 0, done.stderr[-2000:]
    logged = (each.graph for each in findings(done.stderr))  # attention comes last
    for meaning, texts in map(json.loads, done.stdout.splitlines()):
        (as_written,), (validated,), (built,) = map(findings, texts)
        if meaning:
            assert_is_attention(meaning, [as_written, validated, built], "SDPA_BWD" in texts[0])
        else:
            assert in_order(validated.graph) == in_order(built.graph) == in_order(next(logged))
            assert as_written.graph or "after validate()" in str(as_written.obstacle)


@needs_package("cudnn")
def test_the_frontends_numbers_and_its_unnamed_tensors():
    import cudnn

    card = cudnn.create_device_properties((paths.PROFILES / "h100.json").read_text())
    half, single = cudnn.data_type.HALF, cudnn.data_type.FLOAT

    def printed(*names):
        graph = cudnn.pygraph(io_data_type=half, compute_data_type=single, device_property=card)
        x, w = (graph.tensor([8, 8, 1, 1], [8, 1, 8, 8], name=each) for each in names)
        graph.conv_fprop(x, w, padding=[0, 0], stride=[1, 1], dilation=[1, 1]).set_output(True)
        graph.validate()
        return str(graph)

    assert "collapsed" in str(findings(printed("", ""))[0].obstacle)
    given = json.loads(printed("a", "b"))
    scalar = {"is_pass_by_value": True, "pass_by_value": {"index": 3, "value": "40000000"}}
    given["tensors"]["b"] |= scalar
    assert [each.value for each in findings(json.dumps(given))[0].graph.scalars] == [2.0]


def lowered(function, *shapes):
    import jax

    operands = [jax.ShapeDtypeStruct(each, jax.numpy.bfloat16) for each in shapes]
    return jax.jit(function).trace(*operands).lower(lowering_platforms=("cuda",))


def arguments_in(text):
    return [described(shlex.join(each.words)).arguments for each in findings(text)]


def convolution_of_jax(seed):
    """The function, its operands' shapes, and the typed problem."""
    import jax

    draws = random.Random(seed)
    groups, stride, dilation = draws.choice([1, 2]), [draws.randint(1, 2) for _ in "hw"], [1, 2]
    before, after = ([draws.randint(0, 2) for _ in "hw"] for _ in "ba")
    x, w = (2, 8 * groups, draws.randint(7, 12), 9), (16, 8, 3, draws.randint(2, 3))
    labels = draws.choice([("NCHW", "OIHW", "NCHW"), ("NHWC", "OHWI", "NHWC")])
    order, padding = (
        ["NCHW".index(each) for each in labels[0]],
        list(zip(before, after, strict=True)),
    )

    def convolve(*operands):
        return jax.lax.conv_general_dilated(
            *operands, stride, padding, None, dilation, labels, groups
        )

    sizes = {
        "x": x,
        "w": w,
        "pad": before,
        "post-pad": after,
        "stride": stride,
        "dilation": dilation,
    }
    flags = " ".join(f"--{flag} {listed(each)}" for flag, each in sizes.items())
    shapes = [[each[axis] for axis in order] for each in (x, w)]
    return convolve, shapes, f"conv {flags} --dtype bf16 --layout {labels[0]}"


@needs_package("jax")
@pytest.mark.parametrize("seed", range(6))
def test_a_convolution_in_jaxs_hlo_is_the_one_that_was_traced(seed):
    function, shapes, meant = convolution_of_jax(seed)
    text = lowered(function, *shapes).as_text(dialect="hlo")
    assert arguments_in(text) == [described(meant).arguments]


@needs_package("jax")
@pytest.mark.parametrize("seed", range(4))
def test_attention_in_jaxs_hlo_is_the_one_that_was_traced(seed):
    import jax
    from jax._src.cudnn import fused_attention_stablehlo as lowering

    draws = random.Random(seed)
    keys, dim, has_bias, window = (
        draws.choice([128, 256]),
        draws.choice([32, 64]),
        seed % 2,
        seed // 2 * 32,
    )
    options = {"is_causal": True, "local_window_size": (window - 1, 0) if window else None}

    def loss(*operands):
        return jax.nn.dot_product_attention(*operands, implementation="cudnn", **options).sum()

    shapes = [(2, 128, 4, dim), *[(2, keys, 2, dim)] * 2, *[(1, 4, 128, keys)] * has_bias]
    as_if_on_a_gpu = {
        "check_cudnn_version": lambda: 91900,
        "check_compute_capability": lambda _: True,
    }
    with mock.patch.multiple(
        lowering, is_cuda_compute_capability_equal="9.0".__eq__, **as_if_on_a_gpu
    ):
        text = lowered(jax.grad(loss, (0, 1, 2)), *shapes).as_text(dialect="hlo")
    meant = f"attention --q 2,4,128,{dim} --kv 2,2,{keys},{dim} --causal --dtype bf16 --layout bshd"
    meant += f" --bias 1,4,128,{keys}" * has_bias + f" --window {window}" * bool(window)
    assert arguments_in(text) == [described(meant + each).arguments for each in ("", " --backward")]


@needs_gpu
@needs_package("jax")
@pytest.mark.parametrize("seed", range(3))
def test_a_convolution_that_xla_compiled_is_the_one_that_was_traced(seed, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if jax.default_backend() != "gpu":
        pytest.skip("this JAX is for the CPU")
    function, shapes, meant = convolution_of_jax(seed)
    text = lowered(function, *shapes).compile().as_text()
    assert "__cudnn$convForward" in text
    (found,) = findings(text)
    assert (
        described(shlex.join(found.words)).output == described(meant).output
    )  # XLA pads by itself


@needs_package("jax")
def test_xla_knows_each_flag_that_the_troubleshooting_page_gives():
    flags = set(
        re.findall(r"XLA_FLAGS=(--\w+=\w+)", paths.read_text(paths.ROOT / error_texts.PAGE))
    )
    assert len(flags) > 3
    settings = {"XLA_FLAGS": " ".join(flags), "JAX_PLATFORMS": "cpu"}
    start = [sys.executable, "-c", "import jax; jax.numpy.ones(1)"]
    subprocess.run(start, env=os.environ | settings, check=True)
