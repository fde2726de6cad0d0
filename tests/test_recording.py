"""Recording: only what is stale, carrying on after a break, and turns on the GPU."""

import fcntl
import resource
import threading

import pytest
import torch

from course import paths
from course.bench import peers
from course.goals import check_examples, evidence
from course.goals.request import Request
from course.running import cross_check, process, turns
from course.transcripts import machine, recording
from course.transcripts.recording import Job
from support import probe_binary


class Jobs:
    """Jobs that note when they run, and are current once they have."""

    def __init__(self, current="", breaks=None):
        self.ran, self.current, self.breaks = [], set(current), breaks or {}

    def record(self, name):
        self.ran.append(name)
        if name in self.breaks:
            raise self.breaks.pop(name)
        self.current.add(name)
        return True

    def job(self, name):
        return Job(name, None, lambda: name in self.current, lambda: self.record(name))

    def run(self, only_stale=False):
        self.ran = []
        return recording.run_jobs("test", [self.job(name) for name in "abc"], only_stale)


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch, request):
    if "lesson" not in request.node.name:
        monkeypatch.setattr(paths, "BUILD", tmp_path)
    monkeypatch.setattr(machine, "evidence_folder", lambda: tmp_path / "card")
    monkeypatch.setattr(cross_check, "spare_cores", lambda: None)


@pytest.mark.parametrize(("only_stale", "ran"), [(True, "ac"), (False, "abc")])
def test_only_what_is_stale_is_recorded_on_request(only_stale, ran):
    jobs = Jobs(current="b")
    assert jobs.run(only_stale) == []
    assert jobs.ran == list(ran)


@pytest.mark.parametrize(
    ("args", "names"),
    [("", ["10-pooling", "10-pooling.sweep"]), ("--Default-Runs", ["10-pooling"])],
)
def test_only_the_default_runs_are_recorded_on_request(args, names):
    jobs = evidence.jobs_of(Request.parse("10", args, ""))
    assert [job.name for job in jobs] == names


def test_the_same_command_carries_on_after_an_interruption_and_then_starts_anew():
    jobs = Jobs(current="abc", breaks={"b": KeyboardInterrupt()})
    with pytest.raises(KeyboardInterrupt):
        jobs.run()
    jobs.run()
    assert jobs.ran == ["b", "c"]
    jobs.run()
    assert jobs.ran == ["a", "b", "c"]


def test_one_failure_spares_the_rest_and_is_all_that_is_tried_again():
    jobs = Jobs(breaks={"a": RuntimeError("no")})
    assert (jobs.run(), jobs.current) == (["a"], {"b", "c"})
    assert (jobs.run(), jobs.ran) == ([], ["a"])


def test_a_lesson_that_takes_a_time_waits_until_it_is_alone():
    events, waiting = [], threading.Event()

    def note(line):
        events.append(line)
        waiting.set()

    def lesson():
        with turns.shared() as turn:
            process.run([binary, "stopwatch"], note, turn=turn)

    binary, thread = probe_binary("harness"), threading.Thread(target=lesson)
    with turns.shared():
        thread.start()
        assert waiting.wait(600)
        thread.join(0.5)
        events.append("the other run ends")
    thread.join()
    assert events == ["sharing", "the other run ends", "alone"]


def test_a_peer_leaves_the_gpu_while_it_compiles_and_runs_alone(monkeypatch, tmp_path):
    monkeypatch.setattr(paths, "BUILD", tmp_path)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    taken = {}

    def gpu_is_taken():
        with (tmp_path / ".gpu.lock").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def compiler(graph, _inputs):
        def kernel(*inputs):
            taken["running"] = gpu_is_taken()
            return graph(*inputs)

        taken["compiling"] = gpu_is_taken()
        return kernel

    with turns.alone() as turn, peers.away_while_compiling(turn):
        torch.compile(lambda x: x + 1, backend=compiler)(torch.ones(1))
    assert taken == {"compiling": False, "running": True}


def test_a_recorded_check_is_not_charged_with_the_recordings_memory():
    with check_examples.fresh_process() as apart:
        theirs = apart.submit(resource.getrusage, resource.RUSAGE_SELF).result().ru_maxrss
    assert theirs < resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2  # ours has PyTorch
