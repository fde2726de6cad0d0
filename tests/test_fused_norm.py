"""Batch norm in parts: what lessons 38 and 39 claim, and the tools' knowledge of the operations."""

import re

import pytest
import torch

from course import lessons
from course.conform import families
from course.judging import inputs
from course.judging.judge import Judge
from course.operations.resnet_training import ResNet
from course.running import runner
from explaining import LOGGED, findings
from support import NO_GPU, passed, program_from, run, run_binary

NEW_KINDS = {"GEN_STATS", "BN_FINALIZE_STATISTICS", "BN_BWD_WEIGHTS"}


def test_a_strided_layer_of_odd_sizes_is_right():
    outcome = passed("38", "--x=3,24,9,7", "--w=8,24,3,3", "--pad=1", "--stride=2")
    assert "reference y: [3,8,5,4]" in outcome.text


def test_a_large_mean_spoils_the_variance():
    outcome = passed("38-fused-batchnorm")
    errors = dict(re.findall(r"^\| (1|1000) +\| (\S+)", outcome.text, re.MULTILINE))
    assert float(errors["1"]) < 0.01
    assert not float(errors["1000"]) < 0.1  # it may be NaN


@pytest.mark.parametrize("number", ["38", "39"])
@pytest.mark.parametrize("card", ["t4", "b200"])
def test_a_card_without_the_engines_is_told_what_it_lacks(number, card):
    done = run_binary(number, "--gpu", card)
    assert done.returncode == 77
    assert "GEN_STATS needs" in done.stdout


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("38 --x 2,12,8,8 --w 16,12,3,3", "multiples of 8"),
        ("38 --x 1,8,1,1 --w 8,8,1,1 --pad 0", "two values"),
        ("38 --x 64,64,56,56 --w 64,64,3,3", "past the limit"),
        ("39 --tune", "goes with --bench"),
        ("39 --bench --batch 8", "takes no --steps or --batch"),
    ],
)
def test_bad_flags_are_refused(args, words):
    done = run_binary(*args.split(), *NO_GPU)
    assert done.returncode == 2
    assert words in done.stdout


def test_a_few_steps_of_learning_skip_the_overflows_and_show_pictures():
    outcome = run("39", "--steps=2", "--batch=6", *NO_GPU)
    assert outcome.word == "PLANNED", outcome.text
    assert re.search(r"step 2 of 2: .* loss scale 262144, 2 skipped", outcome.text)
    assert re.search(r"^\d of 6 unseen pictures are right", outcome.text, re.MULTILINE)
    assert outcome.text.count("seen: ") == 3


def test_a_gradient_that_misses_the_shortcuts_sums_is_caught():
    lesson, step = lessons.find("39"), "gradientSums(d, projection.norm, t.partialSums),"
    source = lesson.source.read_text()
    assert step in source
    wrong = source.replace(step, "gradientSums(dExpanded, projection.norm, t.partialSums),")
    outcome = runner.run(program_from("wrong-sums", lesson, wrong), NO_GPU)
    assert "check 2.0 projection scale: FAILED" in outcome.text


def test_the_peer_is_resnet_50():
    with torch.device("meta"):
        net = ResNet(64, [3, 4, 6, 3], 1000)
    assert sum(each.numel() for each in net.parameters()) == 25_557_032


def test_cudnns_log_of_the_three_operations_is_read():
    found = findings(run_binary("38", *NO_GPU, **LOGGED).stderr)
    assert [each.obstacle for each in found] == [None] * len(found)
    assert {op.kind for each in found for op in each.graph.operations} >= NEW_KINDS


def test_the_judge_has_sound_inputs_for_every_drawn_part():
    kinds = set()
    for number in range(20):
        graph, _ = families.drawn(f"fused-norm-{number}")
        values = inputs.seeded(graph, number)
        judge = Judge(graph, lambda spec, values=values: values[spec.uid], {})
        assert all(each.isfinite().all() for each in judge.exact.values())
        kinds |= {each.kind for each in graph.operations}
    assert kinds >= NEW_KINDS
