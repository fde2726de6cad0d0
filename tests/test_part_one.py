"""What lessons 02 to 06 claim, beyond passing."""

import re

import pytest

from course import lessons, paths
from course.running import dump, runner
from course.running.calls import enum_name
from support import NO_GPU, needs_gpu, probe, program_from, run, run_binary, run_edited

SMALL = ("--x", "2,16,9,9", "--w", "16,16,3,3")


def test_every_layout_of_lesson_02_gives_the_same_result():
    lesson = lessons.find("02")
    program = program_from("02-results", lesson, lesson.source.read_text())  # a dump of its own
    assert runner.run(program, SMALL).verdict.succeeded
    opened = dump.load(program.dump)
    y = {out.label: opened.tensor(out.result) for case in opened.cases for out in case.outputs}
    for label in ("NCHW", "view, first pack", "aligned to 2 bytes"):
        assert y[label].equal(y["NHWC"]), label
    assert y["1×1, w as NCHW"].equal(y["1×1, w as NHWC"])
    assert not y["view, second pack"].equal(y["NHWC"])


def test_a_false_promise_of_alignment_fails_without_a_gpu():
    outcome = run_edited(
        "02-alignment", "02", "shifted}}, sizeof(__half)}", "shifted}}}", *SMALL, *NO_GPU
    )
    assert outcome.word == "FAIL"
    assert "promises an address aligned to 16" in outcome.text


def test_lesson_03_gives_refusals_their_reasons_and_finds_winograd_on_turing():
    text = run("03", *SMALL, "--gpu", "t4").text
    assert re.search(r"^\| CUDNN_STATUS_NOT_SUPPORTED_\w+; Reason: \S", text, re.MULTILINE)
    assert re.search(r"^\| only Winograd +\| [1-9]", text, re.MULTILINE)


@pytest.mark.parametrize(
    ("args", "passing"),
    [
        ("--filter 3", ["right"]),
        ("--filter 5", ["right", "inaccurate"]),
        ("--filter 5 --fft", ["right"]),
    ],
)
def test_only_a_transform_without_a_bound_may_be_inaccurate_and_none_may_be_wrong(args, passing):
    assert probe("transform_bound", *args.split()).split() == passing


@needs_gpu
def test_lesson_03_passes_with_winograd_on_a_5x5_filter():
    outcome = run("03", "--x", "1,3,31,31", "--w", "5,3,5,5")
    assert outcome.word == "PASS"
    assert ("only a gross check" in outcome.text) == ("| WINOGRAD" in outcome.text)


@pytest.mark.parametrize(
    ("faulty", "factor", "word"),
    [("!", "0.0", "PLANNED"), ("!", "1.05", "FAIL"), ("", "0.0", "FAIL")],
    ids=["unranked nonsense", "unranked near miss", "ranked nonsense"],
)
def test_lesson_03_excuses_only_nonsense_from_an_unranked_engine(faulty, factor, word):
    old = "    step.launch();\n"
    fault = f"""if ({faulty}usesEngine(ranked, plan.config.engineIndex)) {{
      Array values = y.read();
      for (double& value : values.values) value *= {factor};
      y.write(values);
    }}"""
    flags = ["--x", "1,8,9,9", "--w", "8,8,3,3", "--gpu", "t4"]
    outcome = run_edited(
        "faulty-engine-" + faulty.replace("!", "un") + factor, "03", old, old + fault, *flags
    )
    assert outcome.word == word, outcome.text
    assert ("unranked: WRONG" in outcome.text) == (word == "PLANNED")


def test_the_filter_sweep_lists_transforms():
    outcome = run("03", "--sweep-filters", "--gpu", "t4")
    assert outcome.word == "PLANNED"
    assert re.search(
        r"^\| fp32 +\| 3×3 +\| \d+ +\| WINOGRAD.*\| fitted", outcome.text, re.MULTILINE
    )


def test_knob_and_note_names_follow_the_header():
    lists = re.findall(
        r"nameAt\(\s*\{(.*?)\}",
        (paths.ROOT / "common/run/engine_names-inl.h").read_text(),
        re.DOTALL,
    )
    enums = ("cudnnBackendNumericalNote_t", "cudnnBackendBehaviorNote_t", "cudnnBackendKnobType_t")
    for names, enum in zip(lists, enums, strict=True):
        for value, name in enumerate(re.findall(r'"(\w+)"', names)):
            declared = enum_name(enum, value)
            assert declared.endswith((f"_{name}", "_COUNT", "_COUNTS")) or declared.isdigit()


@needs_gpu
def test_tf32_fails_the_fp32_bound():
    text = run("04").text
    assert re.search(r"TF32 against the fp32 bound: [1-9]|TF32: skipped", text)


def test_lesson_05_computes_its_own_sums():
    assert re.search(r"924844032 FLOP; fused, 4853760 bytes .* 6422528 more", run("05").text)
    assert f"{2 * 2 * 16 * 81 * 16 * 9} FLOP" in run("05", *SMALL, "--unfused").text


def test_lesson_05_takes_the_unfused_path_by_flag():
    outcome = run("05", *SMALL, "--unfused")
    assert outcome.verdict.succeeded
    assert "check unfused: ok" in outcome.text
    assert "check fused" not in outcome.text


def test_lesson_05_falls_back_when_cudnn_refuses_the_fused_graph():
    old = "pointwise(CUDNN_POINTWISE_RELU_FWD, biased, y)"
    new = "convolutionForward(convolutionMath(layer.shape), biased, w, y)"  # no engine fuses two
    outcome = run_edited("05-refused", "05", old, new, *SMALL, *NO_GPU)
    assert "fused: refused, so only the unfused path runs" in outcome.text
    assert outcome.word == "PLANNED"
    # On the lesson's own problem, a refusal would hide its subject.
    assert run_edited("05-refused", "05", old, new, *NO_GPU).word == "FAIL"


@pytest.mark.parametrize("lesson", ["02", "03", "04", "05"])
def test_a_problem_past_the_memory_limit_is_refused(lesson):
    done = run_binary(lesson, "--x", "1,1,8000,8000", "--w", "2,1,1,1", "--pad", "0")
    assert done.returncode == 2
    assert "host memory" in done.stdout
