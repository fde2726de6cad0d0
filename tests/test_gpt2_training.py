"""Lesson 36: its budget for the losses, its checkpoints, and a reader's text."""

import os
import re
import signal
import subprocess

import pytest
import torch
from torch.nn import functional

from course import paths
from course.operations import gpt2
from support import HAS_GPU, NO_GPU, make_environment, needs_gpu, passed, run, run_binary

LESSON = "36-gpt2-training"
TINY = ("--layers", "1", "--width", "16", "--heads", "2", "--batch", "2", "--check-steps", "1")
RELEASED = paths.ROOT / "tests/released/checkpoint-format-1.gpt2"  # TINY, after 2 steps


def steps_in(checkpoint):
    return gpt2.HEADER.unpack_from(checkpoint.read_bytes(), len(gpt2.MAGIC))[9]


def pytorch_losses(seed, dtype, rate):
    """The lesson's 20 checked steps, on a start like the lesson's."""
    torch.manual_seed(seed)
    shape = gpt2.Shape(2, 64, 2, 24, 120)
    master = {}
    for name, dims in shape.slots():
        into_stream = name.endswith(("out.weights", "down.weights"))
        deviation = 0.02 if len(dims) == 1 else 0.55 / (dims[1] * (4 if into_stream else 1)) ** 0.5
        start = torch.randn(dims) * deviation + name.endswith("scale")
        master[name] = start.bfloat16().double().requires_grad_()
    tokens = torch.randint(shape.vocabulary, (73,))
    optimizer, losses = gpt2.adamw(master, rate), []
    for _ in range(20):
        optimizer.zero_grad()
        w = {name: each.to(dtype) for name, each in master.items()}
        logits = gpt2.padded_logits(w, gpt2.final_states(shape, w, tokens[:-1].view(3, -1)))
        loss = functional.cross_entropy(logits.flatten(0, 1)[:, :120].double(), tokens[1:])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(master.values(), 1)
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


@pytest.mark.parametrize("seed", range(3))
def test_the_losses_budget_admits_pytorchs_bf16_and_no_rate_that_is_off_by_a_twentieth(seed):
    truth = pytorch_losses(seed, torch.float64, 2e-3)
    budget = 2**-8 * (truth + (truth[0] - truth).abs())
    assert ((pytorch_losses(seed, torch.bfloat16, 2e-3) - truth).abs() <= budget).all()
    assert ((pytorch_losses(seed, torch.float64, 2.1e-3) - truth).abs() > budget).any()


def test_a_run_that_is_killed_and_resumed_ends_with_the_same_bits(tmp_path):
    steps = 4000 if HAS_GPU else 5
    flags = (*TINY, "--deterministic", "--steps", str(steps), "--save-every", str(steps // 5))
    alone, killed = tmp_path / "alone.gpt2", tmp_path / "killed.gpt2"
    passed(LESSON, *flags, "--save", alone)
    with subprocess.Popen(
        ["make", "36", f"ARGS={' '.join(flags)} --save {killed}"],
        cwd=paths.ROOT,
        env=make_environment(PYTHONUNBUFFERED="1"),
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as training:
        assert any(line.startswith("saved after") for line in training.stdout)
        os.killpg(training.pid, signal.SIGKILL)
    assert 0 < steps_in(killed) < steps
    passed(LESSON, "--resume", killed, "--save", killed, "--check-steps", "1")
    assert killed.read_bytes() == alone.read_bytes()


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(tmp_path):
    saved = tmp_path / "saved.gpt2"
    saved.write_bytes(RELEASED.read_bytes())
    flags = ("--steps", "9", "--rate", "1e38", "--save-every", "1", "--check-steps", "1")
    outcome = run(LESSON, "--resume", str(saved), "--save", str(saved), *flags)
    if outcome.word == "SKIP":
        pytest.skip(outcome.verdict.detail)
    assert outcome.word == "FAIL"
    assert f"not finite, so training stops; the checkpoint after {steps_in(saved)} " in outcome.text
    _, weights = gpt2.stored(saved, torch.zeros(1))
    assert all(each.isfinite().all() for each in weights.values())


def test_lesson_35_reads_a_checkpoint_of_format_1():
    outcome = passed("35", "--model", RELEASED, "--prompt", "123+456=", "--new", "3")
    assert 'prompt: "123+456="' in outcome.text


def test_a_text_saved_on_windows_trains_the_same_model(tmp_path):
    text = "Zwölf Boxkämpfer\njagen Viktor\n" * 3
    (tmp_path / "plain.txt").write_bytes(text.encode())
    (tmp_path / "windows.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    for name in ("plain", "windows"):
        files = ("--text", tmp_path / f"{name}.txt", "--save", tmp_path / f"{name}.gpt2")
        outcome = passed(
            LESSON, *TINY, *files, "--context", "16", "--steps", "1", "--deterministic"
        )
        assert 'sample: "Zwöl' in outcome.text
    assert (tmp_path / "plain.gpt2").read_bytes() == (tmp_path / "windows.gpt2").read_bytes()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-4], "is truncated"),
        (lambda data: data[:20], "is truncated"),
        (lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:], "is damaged"),
        (lambda data: data[:8] + b"\2" + data[9:], "has format 2"),
        (lambda data: b"PK" + data, "is not a checkpoint"),
    ],
)
@pytest.mark.parametrize(("lesson", "flag"), [("35", "--model"), ("36", "--resume")])
def test_a_damaged_checkpoint_is_invalid(tmp_path, lesson, flag, damage, message):
    (tmp_path / "bad").write_bytes(damage(RELEASED.read_bytes()))
    done = run_binary(lesson, flag, tmp_path / "bad", *NO_GPU)
    assert done.returncode == 2
    assert message in done.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--save LICENSE", "exists and is no checkpoint, so it is left alone"),
        ("--save no/such/folder", "not in a folder that can be written to"),
        ("--text no-such-file", "is not a file"),
        ("--text LICENSE --context 2048 --batch 1", "needs more than the context's 2048 bytes"),
        ("--context 32", "--context goes with --text"),
        ("--width 100", "each head needs a multiple of 8"),
        ("--layers 64 --width 4096 --heads 32", "past the limit of 400 million"),
        ("--rate nan", "--rate takes a positive number"),
        ("--tune --deterministic", "--tune does not go with --deterministic"),
        ("--resume SAVED --layers 2", "sizes cannot change"),
        ("--resume SAVED --steps 1", "has taken 2 already"),
        ("--resume SAVED --text LICENSE", "learned addition"),
    ],
)
def test_bad_input_is_invalid(line, message):
    files = {"SAVED": RELEASED, "LICENSE": paths.ROOT / "LICENSE"}
    done = run_binary(LESSON, *(files.get(word, word) for word in line.split()), *NO_GPU)
    assert done.returncode == 2
    assert message in done.stdout


@needs_gpu
def test_it_learns_addition_and_lesson_35_adds_with_its_checkpoint(tmp_path):
    outcome = passed(LESSON, "--save", tmp_path / "adder.gpt2")
    right, asked = map(int, re.search(r"unseen problems: (\d+) of (\d+)", outcome.text).groups())
    assert right >= 0.99 * asked >= 9000
    flags = ("--model", tmp_path / "adder.gpt2", "--prompt", "123+456=", "--new", "4")
    assert 'continuation: "9750"' in passed("35", *flags).text
