"""A reader's file is not replaced unasked, and no verdict answers another question than theirs."""

import gzip
import os
import signal
import subprocess

import numpy as np
import pytest

from course import paths
from course.operations import gpt2
from explaining import answer, described, printed
from support import HAS_GPU, NO_GPU, last_line, make, make_environment, passed, run_binary

CONV = ("conv", "--x=1,8,4,4", "--w=8,8,1,1", *NO_GPU)
CHECKPOINT = paths.ROOT / "tests/released/checkpoint-format-1.gpt2"
TINY = ("--layers", "1", "--width", "16", "--heads", "2", "--batch", "2", "--check-steps", "1")


@pytest.mark.parametrize(("flag", "name"), [("--emit", "mine.cu"), ("--picture", "mine.dot")])
def test_explain_replaces_only_what_it_wrote_and_nobody_changed(tmp_path, flag, name):
    file = tmp_path / name
    for _ in range(2):
        assert printed(*CONV, flag, file)[-1].startswith("VERDICT: PLANNED")
    for text in ("// an edit\n" + file.read_text(), file.read_text() + "int more;\n", "int mine;"):
        file.write_text(text)
        assert "is yours, or you have changed it" in printed(*CONV, flag, file)[-1]
        assert file.read_text() == text


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run PROGRAM=Makefile", "make run takes no PROGRAM"),
        ("05 PROGRAM=x", "make 05 takes no PROGRAM"),
        ("05 LESSON=06", "make 05 takes no LESSON"),
        ("explain LESSON=3", "make explain takes no LESSON"),
        ("list LESSON=3", "make list takes no LESSON"),
        ("test GPU=t4", "make test takes no GPU"),
        ("clean NVCC=nvcc", "make clean takes no NVCC"),
        ("run lesson=5", "is it LESSON?"),
        ("run ARG=--help", "is it ARGS?"),
    ],
)
def test_a_variable_that_the_goal_would_ignore_is_invalid(words, cause):
    line = last_line(make(*words.split()))
    assert line.startswith("VERDICT: INVALID")
    assert cause in line


def test_a_variable_for_the_environment_is_passed_on():
    assert make("list", "CUDA_VISIBLE_DEVICES=0").returncode == 0


@pytest.mark.parametrize("resumes_another", [False, True])
def test_a_checkpoint_is_replaced_only_by_its_own_run(tmp_path, resumes_another):
    saved = tmp_path / "saved.gpt2"
    saved.write_bytes(CHECKPOINT.read_bytes())
    done = run_binary("36", "--save", saved, *("--resume", CHECKPOINT) * resumes_another)
    assert done.returncode == 2
    assert f"add --resume {saved}" in last_line(done)
    assert saved.read_bytes() == CHECKPOINT.read_bytes()


def test_ctrl_c_leaves_a_whole_checkpoint_and_advice_that_works(tmp_path):
    saved = tmp_path / "saved.gpt2"
    (tmp_path / "saved.gpt2.partial-99999999").touch()  # as a killed run leaves it
    flags = [
        *TINY,
        "--steps",
        "9999999" if HAS_GPU else "200",
        "--save-every",
        "1",
        "--save",
        str(saved),
    ]
    with subprocess.Popen(
        ["make", "36", f"ARGS={' '.join(flags)}"],
        cwd=paths.ROOT,
        env=make_environment(PYTHONUNBUFFERED="1"),
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # if we ignore it
    ) as training:
        assert any(f"add --resume {saved}" in line for line in training.stdout)
        os.killpg(training.pid, signal.SIGINT)
        training.communicate()
    assert list(tmp_path.iterdir()) == [saved]
    done = gpt2.HEADER.unpack_from(saved.read_bytes(), len(gpt2.MAGIC))[9]
    passed("36", *flags, "--resume", saved, "--steps", done + 1)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (("some text " * 50).encode("utf-16"), "is in UTF-16"),
        (("some text " * 50).encode("utf-16-le"), "no plain text"),
        (gzip.compress(b"some text " * 50, mtime=0), "unpack it"),
    ],
)
def test_a_text_that_is_not_plain_is_not_trained_on(tmp_path, data, cause):
    (tmp_path / "text").write_bytes(data)
    done = run_binary("36", "--text", tmp_path / "text")
    assert (done.returncode, cause in last_line(done)) == (2, True)


def test_integers_that_may_be_the_bits_of_bf16_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.full((1, 8, 4, 4), 0x3F80, np.uint16))
    np.save(tmp_path / "w.npy", np.ones((8, 8, 1, 1), np.int64))
    assert "numbers or the bits" in printed(*CONV, "--dtype=bf16", "--tensors", tmp_path)[-1]
    np.save(tmp_path / "x.npy", np.ones((1, 8, 4, 4), np.uint8))
    assert answer(*CONV, "--dtype=bf16", "--tensors", tmp_path)["verdict"] == "PLANNED"


def test_an_output_is_a_result_whatever_its_name():
    graph = described(" ".join(CONV[:3])).graph
    assert [each.name for each in graph.with_names({ord("y"): "scratch.y"}, {}).results] == [
        "scratch.y"
    ]
