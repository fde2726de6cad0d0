"""Every way to a plan applies the table of faults and the policy, unasked."""

import json
import re
import shlex
import subprocess

import pytest

from course import paths
from course.conform import families
from course.conform.sketch import FP16, FP32, Sketch, row_major
from course.graphs import call_file, cudnn_json
from course.pages import fault_table
from course.tools import compiler, toolchain
from explaining import answer, described, log_of, printed
from support import HAS_GPU, NO_GPU, needs_gpu, probe

UNEQUALLY_PADDED = "wgrad --x 2,8,9,9 --w 16,8,3,3 --pad 1 --post-pad 0 --layout nchw"
BF16_POOLING = "maxpool --x 2,16,8,8 --window 2 --dtype bf16"
WAYS = ("firstPlan", "planUnder", "tuner", "kernel cache")

pytestmark = pytest.mark.skipif(toolchain.cudnn().version < (9, 19), reason="other engines")


@pytest.fixture
def ways(tmp_path):
    def take(graph, profile="h100"):
        graph = described(graph).graph if isinstance(graph, str) else graph
        (tmp_path / "calls").write_text(call_file.text_of(graph))
        output = probe("guard", tmp_path / "calls", profile)
        return dict(re.findall(r"^([\w ]+): (.*)", output, re.MULTILINE))

    return take


@pytest.mark.parametrize(
    ("problem", "fault"),
    [(UNEQUALLY_PADDED, "weight-gradient-padding"), (BF16_POOLING, "pooling-bf16")],
)
def test_no_way_to_a_plan_takes_a_faulty_engine(ways, problem, fault):
    found = ways(problem)
    assert re.fullmatch(r"engine \d+", found["forbidden"])
    for way in ("firstPlan", "planUnder", "tuner"):
        assert found[way].startswith("engine ")
    assert all(found["forbidden"] not in found[way].split(";") for way in WAYS)
    assert found["by hand"].startswith(f"known fault {fault}: ")


def test_a_stored_plan_is_judged_by_the_graph_in_its_text(ways):
    assert ways(UNEQUALLY_PADDED)["loaded"].startswith("known fault weight-gradient-padding")
    assert ways("conv --x 2,16,8,8 --w 16,16,3,3 --dtype fp32")["loaded"].startswith("only TF32")


def test_with_no_sound_engine_the_refusal_says_what_to_write(ways):
    found = ways(families.drawn("pointwise-2899")[0])
    for way in ("firstPlan", "planUnder", "tuner"):
        assert re.fullmatch(r"known fault broadcast-rank-3: .* Instead, add a bias .*", found[way])


@pytest.mark.parametrize(("sizes", "is_refused"), [((1, 1, 16), True), ((3, 1, 16), False)])
def test_a_broadcast_is_seen_through_the_operations_before_it(ways, sizes, is_refused):
    sketch, order = Sketch("plain-1"), row_major(3)
    x, bias, y = (
        sketch.stored(FP16, each, order, True) for each in ((3, 5, 16), sizes, (3, 5, 16))
    )
    gated = sketch.pointwise("SWISH_FWD", sketch.edge(FP32, sizes, order), X=bias)
    sketch.pointwise("ADD", y, X=x, B=gated)
    assert ("broadcast-rank-3" in ways(sketch.graph())["faults"]) == is_refused


def test_fp32_stays_fp32_and_other_types_keep_their_tensor_cores(ways):
    found = ways("conv --x 8,64,28,28 --w 64,64,3,3 --dtype fp32")
    assert found["forbidden"].endswith("in TF32")
    assert not any("in TF32" in found[way] for way in WAYS)
    assert ways("conv --x 8,64,28,28 --w 64,64,3,3")["forbidden"] == "none is forbidden"
    assert "allowTf32 = true" in ways("matmul --a 64,64 --b 64,64 --dtype fp32")["firstPlan"]


def test_a_deterministic_policy_refuses_atomics_that_no_note_tells_of(ways):
    backward = "attention --q 1,2,128,64 --backward"
    assert "adds up dQ with atomics" in ways(backward)["deterministic"]
    assert ways(f"{backward} --deterministic")["deterministic"].startswith("engine ")
    assert ways(f"{backward} --deterministic", "b200")["deterministic"] == "engine 5"


@pytest.mark.parametrize("sums", ["fused-norm-35", "fused-norm-38"], ids=["forward", "backward"])
def test_a_fused_norms_sums_are_not_taken_for_deterministic(ways, sums):
    found = ways(families.drawn(sums)[0])
    assert found["firstPlan"].startswith("engine ")
    assert "no engine for this graph is known to be deterministic" in found["deterministic"]


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("fused-norm-23", "statistics-strides"),
        ("fused-norm-503", "norm-sums-strides"),  # in x alone
        ("fused-norm-1749", "norm-sums-strides"),  # in the gradient alone
    ],
)
def test_a_fused_norm_with_odd_strides_is_refused(ways, name, fault):
    assert ways(families.drawn(name)[0])["firstPlan"].startswith(f"known fault {fault}: ")


def test_an_override_outside_attention_is_refused():
    found = answer(paths.ROOT / "examples/faults/matmul-override.json", *NO_GPU)
    assert [each["cause"] for each in found["graphs"]] == ["known fault"]


def test_a_variant_pack_takes_only_the_promised_alignment(ways):
    found = ways("conv --x 2,16,8,8 --w 16,16,3,3")
    assert found["aligned"] == "packed"
    assert "aligned to 16 bytes, but is bound to one aligned to 8" in found["misaligned"]


@needs_gpu
def test_a_measured_winner_must_agree_with_the_first_ranked_plan(ways):
    found = ways("wgrad --x 8,64,15,15 --w 64,64,3,3 --pad 1 --post-pad 0", profile="")
    assert found["favouring 0"] == "engine 0"
    assert re.fullmatch(r"engine (?!1$)\d+", found["favouring 1"])  # which pads both sides alike


def sweep_example(fault):
    name = re.fullmatch(r"make conform ARGS=([a-z-]+\d+).*", fault.shown_by)
    return families.drawn(name[1])[0] if name else None


@pytest.mark.parametrize("profile", ["h100", pytest.param("", marks=needs_gpu)])
def test_a_plans_text_has_the_faults_of_its_graph(ways, profile):
    """With no GPU, only a precompiled plan has a text."""
    compared = 0
    for fault in fault_table.known():
        graph = sweep_example(fault)
        if graph and fault.harm != "crash" and (fault.engines == "precompiled") == bool(profile):
            found = ways(graph, profile)
            if re.fullmatch(r"[a-z0-9 -]*", text := found["faults in its text"]):
                assert text in (found["faults"], "none is forbidden"), fault.name
                compared += fault.name in text
    assert compared >= (5 if profile else 20)


def states_of(found):
    return {each["index"]: each["state"] == "known wrong" for each in found["engines"]}


def test_explain_gives_one_answer_however_the_graph_arrives(tmp_path):
    (tmp_path / "cudnn.log").write_text(log_of(BF16_POOLING))
    typed = states_of(answer(*BF16_POOLING.split(), *NO_GPU))
    (logged,) = answer(tmp_path / "cudnn.log", *NO_GPU)["graphs"]
    assert typed == states_of(logged) == {2: False, 3: True}


def test_explain_refuses_a_known_fault_unless_it_is_asked_for(tmp_path):
    file = tmp_path / "bias.json"
    file.write_text(json.dumps(cudnn_json.written(families.drawn("pointwise-2899")[0])))
    (refused,) = answer(file, *NO_GPU)["graphs"]
    assert (refused["verdict"], refused["cause"]) == ("UNSUPPORTED", "known fault")
    assert answer(file, "--allow-known-faults", *NO_GPU)["verdict"] == "PLANNED"


@needs_gpu
@pytest.mark.parametrize(
    "problem",
    [BF16_POOLING, "pointwise --x 2,16,8,8 --then silu", "attention --q 1,2,128,64 --backward"],
)
def test_explain_judges_what_has_no_derived_bound(problem):
    found = answer(*problem.split())
    assert found["verdict"] == "PASS"
    assert "right" in {each["state"] for each in found["engines"]}


@pytest.mark.parametrize(
    ("problem", "lines", "passed_over"),
    [
        (BF16_POOLING, ["engine.compiles && engine.index == 3"], "3: known fault pooling-bf16"),
        (
            "conv --x 8,64,28,28 --w 64,64,3,3 --dtype fp32 --deterministic --max-workspace 1KB",
            ["kDeterministic = true", "kAllowTf32 = false", "Bytes = 1024;", "usesTf32 && "],
            "it rounds fp32 to TF32",
        ),
        ("conv --x 2,16,8,8 --w 16,16,3,3 --dtype fp32 --tf32", ["kAllowTf32 = true"], ""),
    ],
)
def test_an_emitted_program_keeps_the_policy_and_the_faults(tmp_path, problem, lines, passed_over):
    printed(*shlex.split(problem), "--emit", tmp_path / "graph.cu", *NO_GPU)
    text = (tmp_path / "graph.cu").read_text()
    assert all(line in text for line in lines)
    compiler.compile_object([tmp_path / "graph.cu"], tmp_path / "graph.o", "-O0")
    compiler.link([tmp_path / "graph.o"], tmp_path / "graph", "")
    done = subprocess.run([tmp_path / "graph"], capture_output=True, text=True, check=True)
    assert (passed_over if HAS_GPU else "There is no GPU") in done.stdout
