"""cuDNN's level-3 log, as the installed cuDNN really writes it."""

import functools
import itertools
import json
import lzma
import re
import shlex
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from course import paths
from course.explain import pasted
from course.graphs import building, call_file, cudnn_json, likeness
from course.graphs.form import Tensor, channels_last
from explaining import answer, described, findings, printed
from explaining import log_of as fresh_log_of
from support import NO_GPU, last_line, make, seeded

log_of = functools.cache(fresh_log_of)
PLAIN = "conv --x 3,24,10,12 --w 16,24,3,3 --pad 1 --post-pad 0 --stride 2"
REFUSED = "conv --x 2,16,9,11 --w 24,16,3,3 --dtype fp32 --layout nchw --then sigmoid"
RECORDED = paths.ROOT / "tests/pastes/pytorch-on-a-gpu.log.xz"


def saved(tmp_path, text):
    (tmp_path / "pasted.txt").write_text(text)
    return tmp_path / "pasted.txt"


@pytest.mark.parametrize(
    "line",
    [
        PLAIN,
        "dgrad --x 2,8,7,6 --w 16,4,3,2 --stride 2 --dtype fp32 --layout nchw",
        "wgrad --x 1,8,4,4,4 --w 8,8,2,2,2 --dilation 2 --x-strides 1024,1,256,32,8",
        "conv --x 2,8,5,5 --w 8,8,3,3 --then scale,bias,residual,leaky_relu=0.25,silu=2",
        "matmul --a 3,16,32 --b 3,32,8 --then bias,gelu --out-dtype fp32",
    ],
)
def test_a_logged_graph_is_the_typed_problem_that_made_it(line):
    (found,) = findings(log_of(line))
    like = likeness.of(found.graph)
    assert like.exact
    assert described(shlex.join(like.words)).graph == described(line).graph == found.graph


@pytest.mark.parametrize(
    "line",
    [
        "attention --q 2,4,32,64 --kv 2,2,48,64 --v 32 --causal --dropout",
        "attention --q 2,4,32,64 --kv 2,2,48,64 --v 32 --causal --backward",
        "maxpool --x 2,16,9,9 --window 3 --stride 2 --pad 1",
        "layernorm --x 8,64",
    ],
)
def test_any_logged_graph_is_read_whole_and_can_be_written_again(line):
    (found,) = findings(log_of(line))
    assert set(found.graph.operations) == set(described(line).graph.operations)  # cuDNN sorts them
    assert findings(json.dumps(cudnn_json.written(found.graph)))[0].graph == found.graph
    if line.startswith("attention"):
        like = described(shlex.join(likeness.of(found.graph).words)).arguments
        assert "--q 2,4,32,64 --kv 2,2,48,64 --v 2,2,48,32" in like
        assert ("--backward" in like) == ("--backward" in line)


def test_the_words_of_older_and_newer_releases_mean_the_same():
    graph = described("attention --q 1,2,32,64 --dropout --backward").graph
    written = cudnn_json.written(graph)
    for node in written["operationGraph"]["nodes"]:
        if "RNG" in node["operation"]:
            node["yDesc"] = node.pop("Y")
        if "RESHAPE" in node["operation"]:
            node["mode"] = "CUDNN_RESHAPE_VIEW_ONLY"
    assert findings(json.dumps(written))[0].graph == graph


def test_each_graph_is_answered_once_and_one_refusal_decides(tmp_path):
    found = answer(saved(tmp_path, (log_of(PLAIN) + log_of(REFUSED)) * 2), *NO_GPU)
    plain, refused = found["graphs"]
    assert found["verdict"] == refused["verdict"] == "UNSUPPORTED"
    assert (plain["verdict"], plain["output"]) == ("PLANNED", [3, 16, 5, 6])
    assert plain["engines"]
    assert any("NOT_SUPPORTED_LAYOUT" in each for each in refused["logged_refusals"])
    assert [each["change"] for each in refused["nearby"]] == ["NHWC", "unfused"]


def test_the_log_of_a_real_run_tells_which_engines_ran(tmp_path):
    file = saved(tmp_path, lzma.decompress(RECORDED.read_bytes()).decode())
    graphs = answer(file, *NO_GPU)["graphs"]
    assert [each["title"].split()[0] for each in graphs] == ["conv", "wgrad", "fused", "fused"]
    assert all(len(each["engines_that_ran"]) == 1 for each in graphs)
    assert {each["verdict"] for each in graphs} == {"PLANNED"}
    assert any("harmless" in line for line in printed(file, *NO_GPU, "--graph=1"))


def test_a_form_that_cannot_be_typed_is_saved_and_plans(tmp_path):
    graph = described("attention --q 1,2,32,60 --causal").graph
    (refused,) = answer(saved(tmp_path, json.dumps(cudnn_json.written(graph))), *NO_GPU)["graphs"]
    (form,) = refused["nearby"]
    (padded,) = answer(*shlex.split(shlex.split(form["command"])[2].removeprefix("ARGS=")))[
        "graphs"
    ]
    assert (padded["verdict"], padded["output"]) == ("PLANNED", [1, 2, 32, 64])


def test_prefixes_crlf_and_standard_input_change_nothing(tmp_path):
    lines = log_of(PLAIN).splitlines()
    noisy = "".join(f"12:00:{i % 60:02} [rank0]: {each}\r\n" for i, each in enumerate(lines))
    assert [each.graph for each in findings("\ufeffstarting\n" + noisy)] == [described(PLAIN).graph]
    with saved(tmp_path, noisy).open() as file:
        assert last_line(make("explain", "ARGS=-", "GPU=h100", stdin=file)).startswith(
            "VERDICT: PLANNED"
        )


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("OPERATION_CONVOLUTION_FORWARD", "OPERATION_WARP_DRIVE", "WARP_DRIVE"),
        ('"dilation":', '"wobble":3,"dilation":', "wobble"),
        ('"isVirtual":', '"isHaunted":true,"isVirtual":', "isHaunted"),
        ('"dataType":"CUDNN_DATA_HALF"', '"dataType":"CUDNN_DATA_FP2"', "CUDNN_DATA_FP2"),
    ],
)
def test_what_is_not_known_is_named_as_the_tools_limit(tmp_path, old, new, named):
    found = answer(saved(tmp_path, log_of(PLAIN).replace(old, new)), *NO_GPU)
    assert (found["verdict"], found["graphs"][0]["cause"]) == ("SKIP", "tool limit")
    assert named in found["detail"]


@pytest.mark.parametrize("cut_before", ['"nodes"', "apiLog", "nbDims"])
def test_a_cut_off_end_is_noted_and_leaves_the_answer(tmp_path, cut_before):
    last = log_of(REFUSED)
    end = last.index(cut_before, last.index(" descriptor: type=CUDNN_BACKEND_OPERATIONGRAPH"))
    found = answer(saved(tmp_path, log_of(PLAIN) + last[:end]), *NO_GPU)
    assert (found["verdict"], len(found["graphs"])) == ("PLANNED", 1)
    assert any("cut off" in each for each in found["notes"])
    assert answer(saved(tmp_path, last[:end]), *NO_GPU)["verdict"] in ("INVALID", "SKIP")


def test_each_refusal_stays_with_its_own_process():
    def records_of(line):
        return [f"{each}\n\n" for each in log_of(line).split("\n\n")]

    def ranked(rank, line):
        return [f"[rank{rank}]: {each}\n" for each in log_of(line).splitlines()]

    for parts in ((records_of(REFUSED), records_of(PLAIN)), (ranked(0, REFUSED), ranked(1, PLAIN))):
        mixed = "".join(itertools.chain(*itertools.zip_longest(*parts, fillvalue="")))
        found = {each.graph: each.history for each in findings(mixed)}
        assert found == {
            x.graph: x.history for line in (REFUSED, PLAIN) for x in findings(log_of(line))
        }


def test_the_log_of_a_healthy_plan_for_a_profile_names_no_trouble(tmp_path):
    found = answer(saved(tmp_path, log_of("attention --q 1,2,64,64")), *NO_GPU)
    assert (found["verdict"], found["troubleshooting"]) == ("PLANNED", [])
    assert found["graphs"][0]["logged_errors"] == []
    assert "make check" in found["notes"][-1]


def test_a_fused_line_is_told_to_become_an_image(tmp_path):
    geometry = building.Geometry((1,), (1,), (1,), (1,))
    shapes = (2, 80, 100), (64, 80, 3), (2, 64, 100), (1, 64, 1)
    x, w, y, bias = (Tensor(0, "CUDNN_DATA_HALF", dims, channels_last(dims)) for dims in shapes)
    graph = building.convolution("conv", x, w, y, geometry).plus(bias).then("GELU_FWD").graph()
    found = answer(saved(tmp_path, json.dumps(cudnn_json.written(graph))), *NO_GPU)
    (refused,) = found["graphs"]
    assert (refused["cause"], found["troubleshooting"]) == ("unsupported pattern", [])
    assert refused["nearby"][0]["change"] == "the 1-D convolution as 2-D, with a height of 1"


def test_a_longer_log_takes_no_more_memory():
    lines = [*log_of(PLAIN).splitlines(keepends=True)[-2000:], "other text " * 20_000]

    def peak(repeats):
        tracemalloc.start()
        pasted.Reading({}).take(itertools.chain.from_iterable([lines] * repeats))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(120) < 1.2 * peak(40)


def test_a_file_past_the_limit_or_missing_is_refused_at_once(tmp_path):
    with (tmp_path / "huge.log").open("wb") as file:
        file.truncate(pasted.MOST_BYTES + 1)
    assert "limit of 2 GB" in answer(tmp_path / "huge.log")["detail"]
    assert "No such file" in answer(tmp_path / "none.log")["detail"]


@seeded(300)
@given(st.data())
def test_a_fuzzed_log_gives_graphs_or_obstacles(data):
    line = next(each for each in log_of(REFUSED).splitlines() if "apiLog" in each)
    start = data.draw(st.integers(0, len(line)))
    junk = data.draw(
        st.sampled_from(["", "null", "-1", "[]", "{}", '"', "1e999", "9" * 30, "[" * 2000])
    )
    for found in findings(line[:start] + junk + line[start + data.draw(st.integers(0, 12)) :]):
        assert found.obstacle or (call_file.text_of(found.graph) and likeness.of(found.graph))


def test_the_readme_shows_what_a_log_really_gives(tmp_path):
    shown = re.search(r"```text\n(graph 1: .*?)```", (paths.ROOT / "README.md").read_text(), re.S)
    lines = shown[1].splitlines()
    log = tmp_path / "cudnn.log"
    log.write_text(log_of(lines[0].removeprefix("graph 1: ")))
    assert set(lines) <= set(printed(log, *NO_GPU))
