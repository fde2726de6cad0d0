"""`make check`. Its work on a GPU is reached here through tests/pretended_gpu.cpp."""

import json
import os
import signal
import subprocess

import numpy as np
import psutil
import pytest

from course import paths
from course.checking import command
from course.running import process, profiles
from course.tools import build, compiler
from support import last_line, make, make_environment, probe_binary


@pytest.fixture
def pretending(monkeypatch):
    library = compiler.objects_folder() / "pretended-gpu" / "libpretended_gpu.so"
    build.preloaded_library(paths.ROOT / "tests/pretended_gpu.cpp", library)
    environment = dict(os.environ)
    process.preload(library, environment)
    for name in ("LD_PRELOAD", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(name, environment[name])


@pytest.fixture
def checked(pretending, tmp_path):
    def run(*words):
        return command.check(probe_binary("checked"), words, tmp_path, profiles.find("h100"))

    return run


def states(report):
    return [(row.state, row.runs) for row in report.rows]


def test_a_hundred_executions_are_compared_once(checked):
    report = checked("right")
    (row,) = report.rows
    assert (row.state, row.runs, row.catches, row.error) == ("right", 100, 1, 0)
    assert (row.judged_by, row.tf32) == ("bound", False)
    assert row.title == "conv 1,8,4,4 by 8,8,1,1, fp16 nhwc"
    assert report.verdict.word == "PASS"


def test_a_wrong_result_is_named_and_gets_a_bug_report_that_builds(checked):
    report = checked("wrong")
    assert report.verdict.word == "FAIL"
    (graph,) = json.loads(json.dumps(report.as_json()))["graphs"]
    assert graph["first_bad_element"]["index"] == [0, 7, 3, 3]
    assert (graph["first_bad_element"]["count"], graph["state"]) == (1, "wrong")

    folder = report.rows[0].folder
    assert any(folder.name in line for line in report.lines())
    assert "at [0,7,3,3], is 3.009765625 and should be 3.0" in (folder / "README.txt").read_text()
    found, expected = (np.load(folder / f"tensors/y.{each}.npy") for each in ("found", "expected"))
    assert np.argwhere(found != expected).tolist() == [[0, 7, 3, 3]]
    assert (np.load(folder / "tensors/x.npy") == 1).all()
    syntax = ["g++", "-std=c++17", "-xc++", "-fsyntax-only", *compiler.include_flags()]
    subprocess.run([*syntax, folder / "show_again.cu"], check=True)


def test_an_output_over_its_input_is_right_and_runs_no_more_often(checked, capfd):
    assert states(checked("in-place")) == [("right", 3)]
    assert "y is 27" in capfd.readouterr().out


@pytest.mark.parametrize(("error", "state"), [("0", "right"), ("1", "WRONG")])
def test_a_warm_up_on_zeros_proves_nothing(checked, error, state):
    report = checked("warm-up", error)
    assert states(report) == [(state, 25), ("not checked", 5)]
    assert "only on zeros" in report.rows[1].remark


def test_threads_share_their_rows(checked):
    assert states(checked("threads")) == [("right", 100)] * 2


def test_forked_and_started_processes_are_checked(checked):
    assert sorted(states(checked("children"))) == [("right", 1), ("right", 101)]


def test_what_cannot_be_read_is_listed_and_not_counted_as_right(checked):
    report = checked("unreadable")
    assert states(report) == [("not checked", 0), ("right", 1), ("not checked", 0)]
    text = "\n".join(report.lines())
    for reason in ("only seen in a stream capture", "NOT_SUPPORTED", "1 call of cudnnScaleTensor"):
        assert reason in text
    assert "1 right, 2 not checked; 1 legacy call not checked" in report.verdict.detail


def test_a_graph_that_is_too_large_still_runs_and_is_no_pass(checked, capfd):
    report = checked("too-large")
    assert "past the limit" in report.rows[0].remark
    assert report.verdict.word == "SKIP"
    assert "it ran" in capfd.readouterr().out


def test_a_crash_keeps_what_was_checked_and_names_the_last_graph(checked):
    report = checked("crash")
    assert [row.state for row in report.rows] == ["right", "FAILED"]
    assert "crashed (Aborted)" in report.verdict.detail
    assert "the last graph that it ran was 2: conv 1,8,2,4" in report.verdict.detail
    assert (report.rows[1].folder / "show_again.cu").exists()


def test_a_kernel_that_faults_fails_even_if_the_program_does_not_notice(checked):
    report = checked("fault")
    assert (report.exit_code, report.verdict.word) == (0, "FAIL")
    assert "CUDA error 700" in report.rows[1].remark


def test_a_loaded_plan_and_a_function_from_dlsym_are_caught(checked):
    assert states(checked("loaded")) == [("right", 1)]


def test_ctrl_c_leaves_no_process_and_reports_what_was_checked(pretending):
    words = ["make", "check", f"PROGRAM={probe_binary('checked')}", "GPU=h100", "ARGS=-- stubborn"]
    options = {"cwd": paths.ROOT, "env": make_environment(), "start_new_session": True}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # if we ignore it
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, **options) as running:
        waiting = [int(running.stdout.readline().removeprefix("waiting ")) for _ in range(2)]
        os.killpg(running.pid, signal.SIGINT)
        rest = running.stdout.read()
    assert not any(map(psutil.pid_exists, waiting))
    assert "VERDICT: FAIL checked was interrupted; of 1 graph, 1 right" in rest


def test_with_no_gpu_a_program_on_the_library_runs_on_the_replay_where_it_was_typed(tmp_path):
    (folder := tmp_path / "my $(work)").mkdir()
    (folder / "an engine").symlink_to(probe_binary("checked"))
    settings = ["PROGRAM=an engine", "GPU=a100", "ARGS=--json -- library twin 'a $b' --json"]
    done = make("-sC", paths.ROOT, "check", *settings, folder=folder, PWD=str(folder))
    assert f"y is 6 in {folder}\n<twin>\n<a $b>\n<--json>\n" in done.stderr
    answer, verdict = done.stdout.splitlines()
    assert verdict.startswith("VERDICT: PLANNED an engine succeeded on the replay")
    assert [each["state"] for each in json.loads(answer)["graphs"]] == ["replayed"]


def test_the_programs_exit_status_counts(checked):
    assert "FAIL checked ended with exit code 5" in str(checked("library", "twin", "fail").verdict)


def test_a_kernel_with_no_host_twin_says_so(checked, capfd):
    assert checked("library", "alone").verdict.word == "FAIL"
    assert "doubling is a kernel of your own" in capfd.readouterr().out


def test_a_program_that_ran_no_graph_is_a_skip(tmp_path):
    (tmp_path / "idle.py").write_text("print('hello')")
    report = command.check(tmp_path / "idle.py", [], tmp_path, None)
    assert str(report.verdict).startswith("VERDICT: SKIP idle.py: it ran no graph")


def test_a_program_with_address_sanitizer_runs(tmp_path):
    build_it = ["g++", "-fsanitize=address", "-xc++", "-", "-o", tmp_path / "program"]
    subprocess.run(build_it, input="int main() { return 7; }", text=True, check=True)
    assert command.check(tmp_path / "program", [], tmp_path, None).exit_code == 7


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ([], "needs PROGRAM="),
        (["PROGRAM=nowhere"], "not a Python file or an executable"),
        (["PROGRAM=/bin/true", "ARGS=--steps 3"], "follow --"),
        (["PROGRAM=/bin/true", "GPU=t4,a100"], "one card"),
        (["PROGRAM=/bin/true", "GPU=h9000"], "is no file"),
    ],
)
def test_bad_input_is_refused_with_its_cause(settings, words):
    line = last_line(make("check", *settings))
    assert line.startswith("VERDICT: INVALID")
    assert words in line
