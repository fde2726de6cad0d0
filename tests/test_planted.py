"""Faults in the course's own kernels and offsets, which a lesson's run must catch."""

import pytest

from support import (
    NO_GPU,
    copy_course,
    last_line,
    make,
    needs_gpu,
    run_edited,
    with_links_to_our_objects,
)

TINY = "--layers 1 --width 16 --heads 2 --batch 2 --check-steps 1"
ARGS = {"35": "--random", "36": TINY}


def run_with(tmp_path, lesson, header, old, new):
    file = with_links_to_our_objects(copy_course(tmp_path)) / header
    assert file.read_text().count(old) == 1
    file.write_text(file.read_text().replace(old, new))
    return make(lesson, f"ARGS={ARGS[lesson]}", folder=tmp_path)


@pytest.mark.parametrize(
    ("lesson", "header", "old", "new"),
    [
        ("35", "lessons/35-gpt2/token_kernels-inl.h", "score = row[token]", "score = -row[token]"),
        (
            "36",
            "lessons/36-gpt2-training/gradient_kernels-inl.h",
            "sum(sum * fastExp2(top - rowTop))",
            "sum(sum)",
        ),
        pytest.param(
            "36", "common/run/own_kernels.h", "distance = 16", "distance = 8", marks=needs_gpu
        ),
    ],
)
def test_a_fault_in_a_kernel_fails_a_check(tmp_path, lesson, header, old, new):
    done = run_with(tmp_path, lesson, header, old, new)
    assert last_line(done).startswith("VERDICT: FAIL check")


def test_a_view_with_another_tensors_offsets_fails_the_replay():
    old, new = ".keyOffsets = keys.offsets", ".keyOffsets = queries.offsets"
    outcome = run_edited("other-offsets", "27", old, new, *NO_GPU)
    assert outcome.word == "FAIL"
    assert "has other offsets than" in outcome.text


@pytest.mark.parametrize(("window", "word"), [(130, "PLANNED"), (7, "FAIL")])
def test_the_packed_backward_pass_applies_a_window(window, word):
    """The reference has none, and the longest sequence has 130 tokens."""
    old = "  packedBackward(graph, type,"
    new = f"  graph.shape.window = {window};\n{old}"
    assert run_edited(f"window-{window}", "27", old, new, *NO_GPU).word == word
