"""The benchmark's bookkeeping. Its times are never tested."""

from types import SimpleNamespace

import pytest

from course import lessons, paths
from course.bench import peers, run
from course.bench.case import Case, cases_of
from course.bench.results import Results, Row, recorded, sources_of
from course.pages import benchmark
from course.running import dump, runner
from course.verdict import CourseError, Verdict

NOTE = {"lesson": "05-fusion", "sources": "older"}


def test_a_new_run_replaces_only_its_own_rows(tmp_path):
    results = Results(tmp_path)
    results.replace("a", [Row("a", 1, "peer", 2, 0.5)], NOTE)
    results.replace("b", [Row("b", 3, "peer", 4, 0.5)], NOTE)
    results.write()
    again = Results.read(tmp_path)
    again.replace("a", [Row("a", 5, "peer", 6, 0.5)], NOTE)
    again.write()
    assert (tmp_path / "bench.csv").read_text().splitlines() == [
        "case,ours_us,peer,peer_us,floor_us",
        "a,5,peer,6,0.5",
        "b,3.0,peer,4.0,0.5",
    ]


def test_several_runs_give_a_median_and_a_spread(tmp_path, monkeypatch):
    case = Case("gpt2_train", "", "", "step", flops=1, bytes=1, tuned=True, runs=3)
    dumps = (SimpleNamespace(timings_us={"step": us, "step, untuned": 60}) for us in (50, 40, 44))
    passed = runner.Outcome(["VERDICT: PASS"], Verdict("PASS", ""))
    monkeypatch.setattr(runner, "run", lambda *_: passed)
    monkeypatch.setattr(dump, "load", lambda _: next(dumps))
    monkeypatch.setattr(peers, "times_of", lambda *_: [{"torch_compile": [100, 80, 88]}])
    monkeypatch.setattr(paths, "BUILD", tmp_path)
    results = Results(tmp_path)
    results.notes["ceilings"] = {"tflop_per_s": 1, "tb_per_s": 1}
    assert run.record(lessons.find("36"), [case], results)
    kept = Results.read(tmp_path)
    untuned, compiled = kept.rows
    assert (untuned.peer_us, compiled.ours_us, compiled.peer_us) == (60, 44, 88)
    assert kept.spread(compiled) == (1.6, 2.5)


def test_a_released_table_still_opens_and_is_stale():
    results = Results.read(paths.ROOT / "tests/released/bench-format-1")
    assert len(results.rows) == 5
    (first,) = (each for each in benchmark.table_of(results).splitlines() if "_b64`" in each)
    assert "**(stale)**" in first
    assert "| 1799.5 |" in first


def test_a_damaged_table_is_refused(tmp_path):
    Results(tmp_path, [Row("a", 1, "peer", 2, 0.5)]).write()
    (tmp_path / "bench.csv").write_text((tmp_path / "bench.csv").read_text()[:-6])
    with pytest.raises(CourseError, match="damaged"):
        Results.read(tmp_path)


def test_losses_beyond_the_noise_and_staleness_show(tmp_path):
    results, case = Results(tmp_path), "conv_bias_relu_3x3"
    rows = [Row(case, 10, "torch_eager", 20, 1), Row(case, 10, "torch_cudnn_fused", 9, 1)]
    rows.append(Row(case, 10, "torch_compile", 9.9, 1))
    results.replace(case, rows, NOTE)
    won, lost, level = benchmark.table_of(results).splitlines()[2:]
    assert "(stale)" in won
    assert [line.split(" | ")[2] for line in (won, lost, level)] == [
        "2.00",
        "**0.90, slower**",
        "0.99",
    ]


def test_the_chart_names_the_card_only_to_tell_two_apart(tmp_path):
    rows = [Row("a", 1, "peer", 2, 0.5), Row("a", 1, "untuned", 3, 0.5)]
    h100, h200 = (Results(tmp_path / f"{card}-cudnn9.19.0", rows) for card in ("h100", "h200"))
    assert benchmark.bars([h200]) == {"a vs peer": 2}
    assert benchmark.bars([h100, h200]) == {"a vs peer (h100)": 2, "a vs peer (h200)": 2}


@pytest.mark.parametrize(("untuned", "lost"), [(10.5, False), (9.8, False), (9.5, True)])
def test_tuning_loses_only_beyond_the_noise(untuned, lost):
    assert Row("a", 10, "untuned", untuned, 1).tuning_lost == lost
    assert not Row("a", 10, "torch_eager", untuned, 1).tuning_lost


def test_a_floor_uses_the_rate_of_the_unit_that_does_the_work(tmp_path):
    ceilings = {"tflop_per_s": 800, "fp8_tflop_per_s": 1600, "fp32_tflop_per_s": 50, "tb_per_s": 3}
    results = Results(tmp_path, notes={"ceilings": ceilings})
    cases = (Case("a", "", "", "", 8e9, 3e6, unit=unit) for unit in ("bf16", "fp8", "fp32"))
    assert [run._floor(case, results) for case in cases] == [10, 5, 160]


def test_each_case_is_shown_once_from_where_it_is_current(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "EVIDENCE", tmp_path)
    current = NOTE | {"sources": sources_of(lessons.find("05"), [])}
    for card, date, notes in (("old", "2001", (current, NOTE)), ("new", "2002", (NOTE, NOTE))):
        results = Results(tmp_path / card)
        results.notes["machine"] = {"date": date}
        for case, note in zip("ab", notes, strict=True):
            results.replace(case, [Row(case, 1, "peer", 2, 0.5)], note)
        results.write()
    shown = [(row.case, each.folder.name) for each in recorded() for row in each.rows]
    assert sorted(shown) == [("a", "old"), ("b", "new")]


def test_a_peer_that_solves_another_problem_is_not_timed():
    opened = dump.load(paths.ROOT / "tests/released/dump-format-1")
    problem = opened.cases[0]
    right = opened.tensor(problem.outputs[0].reference).half()
    peers.check_peer(opened, problem, {"y": right})
    for wrong in (right.relu(), right * float("nan")):
        with pytest.raises(CourseError, match="off by"):
            peers.check_peer(opened, problem, {"y": wrong})


def test_cases_have_a_peer_and_a_name_of_their_own():
    cases = [case for lesson in lessons.every() for case in cases_of(lesson)]
    assert all(case.peers or case.own_peers for case in cases)
    assert len({case.name for case in cases}) == len(cases) > 0
    assert [case.name for case in cases if case.tuned != ("autotuned" in case.about)] == []
