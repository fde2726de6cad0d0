"""From a catch to its row's state."""

import math
import threading
from collections.abc import Callable
from pathlib import Path

import torch

from course.checking import bug_report
from course.checking.catch import Catch
from course.checking.row import Row
from course.judging.judge import Comparison, Judge, Values, has_derived_bound, stored_masks
from course.judging.noise import typical
from course.verdict import ToolLimit


def _relative_error(found: torch.Tensor, exact: torch.Tensor, tolerance: torch.Tensor) -> float:
    judged = ~tolerance.isnan()
    error, size = (each.where(judged, 0).norm().item() for each in (found - exact, exact))
    if error == 0:
        return 0.0
    return error / size if size and math.isfinite(error) else math.inf


def _untested(exact: torch.Tensor, tolerance: torch.Tensor) -> int:
    """Elements at which a number of the usual size would pass, whatever it is."""
    return int((~(tolerance <= exact.abs().maximum(typical(exact)))).sum())


class Examiner:
    """It takes one catch at a time, which bounds its memory. `new_folder` is for a bug report."""

    def __init__(self, new_folder: Callable[[Row], Path]) -> None:
        self._new_folder = new_folder
        self._lock = threading.Lock()
        self._latest: tuple[Catch, Judge] | None = None

    def _judge_of(self, catch: Catch) -> Judge:
        if not (self._latest and catch.has_inputs_of(self._latest[0])):
            self._latest = None  # its memory is needed
            masks = {x.uid: (catch.after(x) == 1).double() for x in stored_masks(catch.graph)}
            self._latest = catch, Judge(catch.graph, catch.before, masks, uneven=True)
        return self._latest[1]

    def examine(self, row: Row, catch: Catch, is_telling: bool) -> None:
        with self._lock:
            if row.verdict == "FAIL":  # in another process, meanwhile
                return
            if catch.failure:
                row.state, row.detail = "FAILED", catch.failure
            try:
                judge = self._judge_of(catch)
                found = {each.uid: catch.after(each) for each in catch.graph.results}
                comparison = judge.compare(found, row.config)
            except (ToolLimit, RuntimeError, MemoryError) as limit:  # PyTorch's own too
                row.detail = catch.failure or str(limit)
                return
            if catch.failure or comparison.misses:
                self._record_wrong(row, catch, judge, comparison, found)
            elif is_telling:
                self._record_right(row, judge, comparison, found)
            else:
                row.detail = "it ran only on zeros, or on numbers that are not finite"

    @staticmethod
    def _measure(row: Row, judge: Judge, comparison: Comparison, found: Values) -> None:
        assert row.graph
        row.judged_by = "bound" if has_derived_bound(row.graph, row.config) else "judge"
        row.error = max(
            _relative_error(found[uid], judge.exact[uid], tolerance)
            for uid, tolerance in comparison.tolerances.items()
        )

    def _record_wrong(
        self, row: Row, catch: Catch, judge: Judge, comparison: Comparison, found: Values
    ) -> None:
        if not catch.failure:
            self._measure(row, judge, comparison, found)
            row.state, row.miss = "WRONG", comparison.misses[0]
            row.detail = "; ".join(map(str, comparison.misses))
        row.is_settled = True
        row.folder = self._new_folder(row)
        bug_report.write(row, catch, judge.exact, comparison.tolerances)

    def _record_right(self, row: Row, judge: Judge, comparison: Comparison, found: Values) -> None:
        self._measure(row, judge, comparison, found)
        tolerances = comparison.tolerances
        untested = {uid: _untested(judge.exact[uid], each) for uid, each in tolerances.items()}
        total = sum(each.numel() for each in tolerances.values())
        if any(count == tolerances[uid].numel() for uid, count in untested.items()) or (
            2 * sum(untested.values()) > total
        ):
            row.detail = (
                "most of a result is not finite in float64, or rounding alone decides it, as when "
                "fp16 gradients underflow for want of a loss scale"
            )
            return
        row.state, row.detail = "right", ""
        if 100 * sum(untested.values()) > total:
            row.detail = (
                f"{sum(untested.values()) / total:.0%} of its results could not be judged: they "
                "are padding, not finite in float64, or decided by rounding"
            )
