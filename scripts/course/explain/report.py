"""The answers about several graphs on several cards, for a person or for a script."""

import collections
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from course.explain import releases
from course.explain.asking import Answer
from course.explain.finding import Finding, History, Unplanned
from course.graphs import likeness
from course.graphs.form import TYPES, Graph, listed
from course.verdict import Verdict

OUTCOMES = {  # the worst first
    "UNSUPPORTED": "refused",
    "FAIL": "failed",
    "INVALID": "not read",
    "SKIP": "past this tool",
    "PLANNED": "planned",
    "PASS": "right",
}
WORST_FIRST = list(OUTCOMES)
UNUSABLE = ("refused", "known wrong")  # states of an engine
MOST_SHOWN = 5  # of a list of reasons; --json has them all


def plain(text: str) -> str:
    """A pasted text must not steer the terminal, or start a line of its own."""
    return "".join(each if each.isprintable() else " " for each in text)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def summary_of(graph: Graph) -> str:
    words, count = likeness.of(graph).words, len(graph.operations)
    if words[0] == "attention":
        direction = "backward" if "--backward" in words else "forward"
        sizes = {flag: words[words.index(f"--{flag}") + 1] for flag in ("q", "kv", "dtype")}
        return (
            f"fused attention, {direction}, {sizes['dtype']}: Q {sizes['q']}, K {sizes['kv']}; "
            f"{counted(count, 'operation')}"
        )
    names = [each.mode or each.kind for each in graph.operations]
    first = graph.operations[0].tensors.get("X", (graph.inputs or graph.tensors)[0])
    dtype = (
        TYPES[first.type].word if first.type in TYPES else first.type.removeprefix("CUDNN_DATA_")
    )
    more = f" and {count - 6} more" * (count > 6)
    return f"{', '.join(names[:6])}{more}, on {dtype} {listed(first.dims)}"


@dataclass(frozen=True)
class Row:
    number: int
    finding: Finding
    answers: dict[str, Answer]  # by card
    by_release: bool = False  # or else by cuDNN's release, the oldest first

    @property
    def worst(self) -> Answer:
        return min(self.answers.values(), key=lambda each: WORST_FIRST.index(each["verdict"]))

    @property
    def on_releases(self) -> str:
        """Of a graph that one of them refuses."""
        if not self.by_release or self.worst["verdict"] != "UNSUPPORTED":
            return ""
        return releases.conclusion({k: x["verdict"] == "PLANNED" for k, x in self.answers.items()})

    @property
    def title(self) -> str:
        if command := self.worst["command"]:
            return re.sub(r"^make explain ARGS=.| --gpu .*|.$", "", command)
        if self.finding.graph:
            return summary_of(self.finding.graph)
        if self.finding.name and not self.finding.words:
            return str(self.finding.obstacle).partition(". ")[0]
        return " ".join(self.finding.words) or f"a problem in {self.finding.source}"

    def as_json(self) -> dict[str, Any]:
        history, graph = self.finding.history or History(), self.finding.graph
        return self.worst | {
            "title": self.title,
            "source": self.finding.source,
            "operations": len(graph.operations) if graph else None,
            "notes": self.finding.notes,
            "engines_that_ran": list(history.runs),
            "logged_refusals": history.refusals,
            "logged_errors": history.errors,
            "name": self.finding.name or None,
            "count": self.finding.count if self.finding.name else None,
            "share": self.finding.share,
            "cards": self.answers if len(self.answers) > 1 and not self.by_release else None,
            "releases": self.answers if self.by_release else None,
        }


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        yield f"| {' | '.join(map(str.ljust, row, widths))} |"


def _some(label: str, reasons: Sequence[str]) -> Iterator[str]:
    yield from (f"{label}: {each}" for each in reasons[:MOST_SHOWN])
    if len(reasons) > MOST_SHOWN:
        yield f"and {len(reasons) - MOST_SHOWN} more, which --json lists"


def _history_lines(history: History) -> Iterator[str]:
    runs = [
        f"engine {each} ran" + f" {count} times" * (count > 1)
        for each, count in history.runs.items()
    ]
    yield f"in the log: {'; '.join(runs) or 'no engine ran'}"
    yield from _some("error in the log", history.errors)
    yield from _some("refusal in the log", history.refusals)
    if history.refusals and history.runs:
        yield "those warnings are harmless: they are from engines that were passed over"


def _answer_lines(answer: Answer) -> Iterator[str]:
    if answer["cause"]:
        if answer["stage"] != "input":
            yield f"stage that failed: {answer['stage']}"
        yield from _some("reason", answer["reasons"])
        yield f"cause: {answer['cause_in_words']}"
    elif answer["engines"]:
        usable = [each for each in answer["engines"] if each["state"] not in UNUSABLE]
        engines = ", ".join(str(each["index"]) for each in usable)
        yield f"{answer['verdict']}, with engines {engines}: {answer['detail']}"
        for each in answer["engines"]:
            if each["state"] == "known wrong":
                yield f"passed over: engine {each['index']}, for the {each['detail']}"
    else:
        yield f"{answer['verdict']}: {answer['detail']}"
    if answer["cut"]:
        yield from ("the cut that plans:", *(f"  {each}" for each in answer["cut"]))
    for form in answer["nearby"]:
        yield from (f"would plan: {form['change']}", f"  {form['command']}")
    if not answer["search_complete"]:
        yield "some nearby forms were not tried"
    elif answer["verdict"] == "UNSUPPORTED" and not answer["nearby"]:
        yield "no nearby form was found"
    yield from (f"warning: {each}" for each in answer["warnings"])


def _outcome(answer: Answer) -> str:
    return "cut" if answer["cut"] else OUTCOMES[answer["verdict"]]


def _simply_plans(answer: Answer) -> bool:
    return _outcome(answer) in ("planned", "right")


def _row_lines(row: Row, brief: bool) -> Iterator[str]:
    """With `brief`, a graph that simply plans has only its row in the table."""
    told = {
        card: answer
        for card, answer in row.answers.items()
        if not brief or not _simply_plans(answer)
    }
    if not (told or row.finding.notes or row.finding.history):
        return
    yield from ("", f"graph {row.number}: {row.title}")
    if row.finding.name:
        yield f"  for: {row.finding.name}"
    if row.worst["output"]:
        yield f"  output: {listed(row.worst['output'])}"
    yield from (f"  note: {each}" for each in row.finding.notes)
    if row.finding.history and row.finding.graph:
        yield from (f"  {line}" for line in _history_lines(row.finding.history))
    for card, answer in told.items():
        if answer["gpu"]:
            yield f"  on {card}:" if len(row.answers) > 1 else f"  GPU: {answer['gpu']}"
        yield from (f"    {line}" for line in _answer_lines(answer))
    if row.on_releases:
        yield f"  {row.on_releases}"


def _shared_warnings(rows: Sequence[Row]) -> Iterator[str]:
    """Of the graphs that have only their rows."""
    numbers = collections.defaultdict[str, dict[str, None]](dict)
    for row in rows:
        for answer in (each for each in row.answers.values() if _simply_plans(each)):
            for warning in answer["warnings"]:
                numbers[warning][str(row.number)] = None
    for warning, graphs in numbers.items():
        yield from ("", f"warning for graph {', '.join(graphs)}: {warning}")


def _cells(row: Row) -> dict[str, str]:
    """By the columns' titles. A column that is empty in every row is left out."""
    finding = row.finding
    outcomes = {card or "outcome": _outcome(each) for card, each in row.answers.items()}
    return {
        "graph": str(row.number),
        **outcomes,
        "for": finding.name,
        "times": str(finding.count) if finding.name else "",
        "FLOP": "" if finding.share is None else f"{finding.share:.1%}",
        "problem": row.title,
    }


def text_lines(rows: Sequence[Row], brief: bool) -> Iterator[str]:
    cells = list(map(_cells, rows))
    titles = [title for title in cells[0] if any(each[title] for each in cells)]
    if brief or len(rows) > 1:
        body = [[plain(each[title]).replace("|", " ") for title in titles] for each in cells]
        yield from table([titles, *body])
    for row in rows:
        yield from _row_lines(row, brief)
    if brief:
        yield from _shared_warnings(rows)


def unplanned_lines(unplanned: Sequence[Unplanned]) -> Iterator[str]:
    for reason in dict.fromkeys(each.reason for each in unplanned):
        yield from ("", f"not planned: {reason}")
        for each in (each for each in unplanned if each.reason == reason):
            first = f", first in {each.first_module}" * bool(each.first_module)
            yield f"  {each.operation}, {counted(each.count, 'time')}{first}"


def verdict_of(rows: Sequence[Row]) -> Verdict:
    rows = [each for each in rows if not each.finding.is_suggestion] or rows
    words = collections.Counter(row.worst["verdict"] for row in rows)
    word = min(words, key=WORST_FIRST.index)
    if len(rows) == 1:
        return Verdict(
            word, "; ".join(filter(None, [rows[0].worst["detail"], rows[0].on_releases]))
        )
    counts = ", ".join(f"{words[each]} {OUTCOMES[each]}" for each in WORST_FIRST if words[each])
    unchecked = "; those that were only planned were not checked" * bool(words["PLANNED"])
    return Verdict(word, f"of {len(rows)} graphs, {counts}{unchecked}")
