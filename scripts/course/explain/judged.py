"""On a GPU, runs the engines of a graph that lesson 25 only planned, and judges their results."""

import time
from typing import Any

from course.explain.asking import Answer, Asker
from course.graphs.form import Graph
from course.judging import inputs, limits, runner
from course.judging.runner import Failed, Refused, Runner
from course.judging.trial import Outcome, Trial
from course.verdict import CourseError

SECONDS = 60  # for all graphs together; after that, no further engine begins
EVERY_ENGINE = ["--tf32", "--allow-known-faults"]  # the answer has left out what must not run
STATES = {"right": "right", "refused": "refused", "unjudged": "planned", "failed": "failed to run"}


def _outcome(server: Runner, trial: Trial, index: int, policy: list[str]) -> Outcome:
    refusal = "it is not ranked"
    try:
        for config in (each for each in server.ranked(policy) if each.engine == index):
            try:
                server.build(config, policy)
            except Refused as error:
                refusal = str(error)
            else:
                return trial.of_newest_plan(server, config)
    except Failed as failure:
        return Outcome("failed", str(failure))
    return Outcome("refused", refusal)


def _try_engines(asker: Asker, graph: Graph, engines: list[dict[str, Any]], end: float) -> None:
    trial = Trial(graph, seed=0)
    policy = EVERY_ENGINE + [each for each in asker.policy if each.startswith("--heuristics")]
    with runner.started(asker.binary) as server:
        server.load(graph)
        for engine in engines:
            if engine["state"] in ("planned", "ranked") and time.monotonic() < end:
                outcome = _outcome(server, trial, engine["index"], policy)
                engine["state"] = STATES.get(outcome.word, "WRONG")
                engine["detail"] = outcome.detail or None


def _conclusion(engines: list[dict[str, Any]]) -> Answer:
    right = sum(each["state"] == "right" for each in engines)
    faults = "".join(
        f"; engine {each['index']}: {each['state']}, {each['detail']}"
        for each in engines
        if each["state"] in ("WRONG", "failed to run")
    )
    if right:
        shown = f"{right} of {len(engines)} engines were right but for rounding"
        return {"verdict": "PASS", "detail": f"kernels ran, and {shown}{faults}"}
    if faults:
        return {"verdict": "FAIL", "detail": f"no engine was shown to be right{faults}"}
    reasons = [each["detail"] for each in engines if each["state"] == "planned" and each["detail"]]
    return _unchecked(reasons[0] if reasons else "no engine ran within the time")


def _unchecked(reason: str) -> Answer:
    return {"detail": f"cuDNN accepted the graph; {reason}, and nothing was checked"}


def update(answer: Answer, asker: Asker, graph: Graph, end: float) -> None:
    try:
        limits.require_judgeable(graph)
        _try_engines(asker, inputs.with_scalars(graph), answer["engines"], end)
    except runner.GpuLost:
        raise
    except (CourseError, Refused) as obstacle:
        answer |= _unchecked(str(obstacle))
    else:
        answer |= _conclusion(answer["engines"])
