"""Lesson 01, and through it the replay, the trace and the handling of bad input."""

import re

import pytest

from course import paths
from support import NO_GPU, last_line, make, run, run_binary, run_edited

SMALL = ("--x", "2,8,9,9", "--w", "8,8,3,3")


def test_t4_profile_gives_the_published_engine_and_workspace():
    done = make("run", "GPU=t4")
    assert "engine 12, workspace 409856 bytes" in done.stdout
    assert "written from the card's specification" in done.stdout
    assert last_line(done).startswith("VERDICT: PLANNED")
    assert done.returncode == 0


@pytest.mark.parametrize(
    ("name", "old", "new", "symptom"),
    [
        ("mode", "= CUDNN_CROSS_CORRELATION", "= CUDNN_CONVOLUTION", "check y: FAILED"),
        (
            "stride",
            "dims[2] * dims[3], dims[3], 1};",
            "1, dims[3] * dims[1], dims[1]};",
            "check y: FAILED",
        ),
        ("binding", "{kUidX, kUidW, kUidY}", "{kUidY, kUidW, kUidX}", "never written"),
        ("overrun", "addresses = {x, w, y}", "addresses = {w, x, y}", "but its buffer has"),
    ],
)
def test_a_wrong_descriptor_fails_without_a_gpu(name, old, new, symptom):
    outcome = run_edited(f"01-{name}", "01", old, new, *SMALL, *NO_GPU)
    assert outcome.word == "FAIL"
    assert symptom in outcome.text


def test_falls_back_when_mode_a_has_nothing_usable():
    old = "if (!keepsFp32(plan.engine))"
    new = "if (!keepsFp32(plan.engine) || mode == CUDNN_HEUR_MODE_A)"
    outcome = run_edited("01-fallback", "01", old, new, *SMALL, *NO_GPU)
    assert "mode FALLBACK ranks" in outcome.text
    assert outcome.word == "PLANNED"


def test_trace_names_the_calls_and_every_descriptor_is_destroyed():
    trace = make("trace", "LESSON=1", "GPU=t4").stdout
    assert "CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, {'x'})" in trace
    assert "CUDNN_TYPE_CONVOLUTION_MODE, 1, {CUDNN_CROSS_CORRELATION})" in trace
    created = re.findall(r"cudnnBackendCreateDescriptor\(\w+\) -> (\w+)", trace)
    assert len(created) > 20
    assert sorted(created) == sorted(re.findall(r"cudnnBackendDestroyDescriptor\((\w+)\)", trace))


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("--x 0,64,56,56", "--x takes whole numbers from 1"),
        ("--x -2,64,56,56", "--x takes whole numbers from 1"),
        ("--x 99999999999999999999,1,1,1", "--x takes whole numbers from 1"),
        ("--x 65536,65536,65536,65536", "past the limit of 2^27 elements"),
        ("--x 64,64,128,128 --w 128,64,31,31", "past the limit of 2^39"),
        ("--pad 60000", "the output"),
        ("--x 2,64,56", "--x takes 4 sizes"),
        ("--x 2,6,8,8 --w 8,4,3,3", "no multiple"),
        ("--w 64,64,99,99", "larger than the padded input"),
        ("--stride 0", "--stride takes whole numbers from 1"),
        ("--pad 1,1,1", "one for each"),
        ("--x", "--x needs a value"),
        ("stray", "is not a flag"),
        ("--gpu gtx280", "a100, b200, h100, h200, l4, rtx3090, rtx4090, rtx5090, t4, "),
        ("--gpu Makefile", "not a whole GPU profile"),
    ],
)
def test_bad_input_is_invalid_before_anything_starts(args, words, monkeypatch):
    monkeypatch.chdir(paths.ROOT)
    done = run_binary("01", *args.split())
    assert done.returncode == 2
    assert done.stdout.startswith("VERDICT: INVALID")
    assert words in done.stdout


def test_flags_as_people_type_them_give_the_same_run(tmp_path):
    profile = tmp_path / "my card.json"
    profile.write_bytes(
        b"\xef\xbb\xbf" + (paths.PROFILES / "t4.json").read_bytes().replace(b"\n", b"\r\n")
    )
    clean = run("01", *SMALL, "--gpu", "t4")
    assert clean.word == "PLANNED"
    assert (
        run("01", "--X=2x8x9x9", "--w", "[8,", "8,", "3,", "3]", "--GPU", " T4").text == clean.text
    )
    assert run("01", *SMALL, "--gpu", str(profile)).text == clean.text


def test_a_large_shape_says_that_it_was_sampled():
    outcome = run("01", "--x", "3,1,700,700", "--w", "6,1,3,3", *NO_GPU)
    assert "a seeded sample of" in outcome.text
    assert outcome.word == "PLANNED"
