"""What `make check` found, for a person or for a script."""

import collections
import math
import signal
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from course import paths
from course.checking.row import VERDICTS, Row
from course.explain.report import counted, table
from course.verdict import Verdict

COLUMNS = ["graph", "result", "runs", "engine", "TF32", "error", "by", "what"]


def _cells(row: Row) -> list[str]:
    error = "-" if row.error is None else f"{row.error:.1e}".replace("inf", "not finite")
    return [
        str(row.number),
        row.state,
        str(row.runs) + f" + {row.captures} captured" * bool(row.captures),
        str(row.engine.index) if row.engine else "-",
        {True: "yes", False: "no", None: "-"}[row.tf32],
        error,
        row.judged_by or "-",
        row.title,
    ]


def lines_about(row: Row) -> Iterator[str]:
    if row.remark:
        yield f"{row.state}: {row.remark}"
    for fault in row.faults:
        unseen = ", which this run did not show" * (row.verdict != "FAIL")
        yield f"known fault{unseen}: {fault.name}. Given {fault.pattern}, cuDNN {fault.effect}"
        yield f"  instead: {fault.instead}"


def _row_json(row: Row) -> dict[str, Any]:
    miss = row.miss and {
        "tensor": row.miss.tensor.label,
        "index": row.miss.first,
        "found": repr(row.miss.found),  # JSON has no NaN
        "expected": repr(row.miss.expected),
        "count": row.miss.count,
    }
    return {
        "title": row.title,
        "verdict": row.verdict,
        "state": row.state.lower(),
        "detail": row.remark,
        "operations": len(row.graph.operations) if row.graph else None,
        "runs": row.runs,
        "captures": row.captures,
        "engine": row.engine.index if row.engine else None,
        "knobs": dict(row.engine.knobs) if row.engine else None,
        "tf32": row.tf32,
        "relative_error": row.error if math.isfinite(row.error or 0) else None,
        "judged_by": row.judged_by,
        "first_bad_element": miss,
        "known_faults": [each.name for each in row.faults],
        "folder": row.folder and str(row.folder),
    }


@dataclass(frozen=True)
class Report:
    name: str  # the program's
    rows: list[Row]
    legacy_calls: Mapping[str, int]
    exit_code: int | None  # minus the signal that ended it; None after Ctrl-C
    last_words: list[str]
    has_gpu: bool
    cost: str

    def _ending(self) -> str:
        if self.exit_code is None:
            return "was interrupted"
        if self.exit_code < 0:
            return f"crashed ({signal.strsignal(-self.exit_code)})"
        return f"ended with exit code {self.exit_code}"

    def _tally(self) -> str:
        states = collections.Counter(row.state for row in self.rows)
        counts = ", ".join(f"{states[each]} {each.lower()}" for each in VERDICTS if states[each])
        text = (
            f"of {counted(len(self.rows), 'graph')}, {counts}" if self.rows else "it ran no graph"
        )
        if calls := sum(self.legacy_calls.values()):
            text += f"; {counted(calls, 'legacy call')} not checked"
        return text

    def _why_no_graph(self) -> str:
        if not self.has_gpu:
            return "with no GPU, only a program on the course's library can"
        return "PyTorch calls cuDNN only for tensors on a GPU, and a static cuDNN cannot be seen"

    @property
    def verdict(self) -> Verdict:
        words = {row.verdict for row in self.rows}
        tally = self._tally()
        if not self.rows and not self.legacy_calls:
            tally += f": {self._why_no_graph()}"
        if self.exit_code != 0:
            return Verdict(
                "FAIL", "; ".join([f"{self.name} {self._ending()}", tally, *self.last_words])
            )
        word = next((each for each in VERDICTS.values() if each in words), "SKIP")
        if word == "PLANNED":
            return Verdict(word, f"{self.name} succeeded on the replay, and no kernel ran; {tally}")
        return Verdict(word, f"{self.name}: {tally}")

    def lines(self) -> Iterator[str]:
        yield ""
        if self.rows:
            yield from ("Graphs", *table([COLUMNS, *map(_cells, self.rows)]), "")
        for row in self.rows:
            if about := list(lines_about(row)):
                yield f"graph {row.number}: {row.title}"
                yield from (f"  {line}" for line in about)
            if row.folder:
                shown = paths.shown(row.folder) if paths.ROOT.samefile(".") else row.folder
                yield f"  bug report: {shown}"
        for name, count in self.legacy_calls.items():
            yield f"not checked: {counted(count, 'call')} of {name}, which is of the legacy API"
        if self.cost:
            yield self.cost

    def as_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "verdict": self.verdict.word,
            "detail": self.verdict.detail,
            "graphs": [_row_json(row) for row in self.rows],
            "legacy_calls": dict(self.legacy_calls),
            "exit_code": self.exit_code,
        }
