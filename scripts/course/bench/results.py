"""bench.csv, and beside it bench.json with the machine, the ceilings and the sources' hashes."""

import csv
import io
import json
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

from course import lessons, paths
from course.lessons import Lesson
from course.transcripts import fingerprint
from course.verdict import CourseError

COLUMNS = ["case", "ours_us", "peer", "peer_us", "floor_us"]
UNTUNED = "untuned"  # the peer of a tuned case: its own first-ranked plan
OURS = "ours"  # the lesson, among the peers in a case's runs
NOISE = 0.03  # by which two timings of one plan may differ

Note = dict[str, Any]  # what bench.json keeps of a case


def sources_of(lesson: Lesson, operations: list[str]) -> str:
    """A row also depends on how its peers are written and timed."""
    here = Path(__file__).parent
    cases = sorted(lesson.folder.glob("bench_*.py"))
    text = "".join(map(paths.read_text, cases))
    peers = [path for path in here.glob("*_peers.py") if path.stem in text]
    return fingerprint.of(lesson.source, operations, [*cases, *peers, here / "timing.py"])


@dataclass(frozen=True)
class Row:
    case: str
    ours_us: float
    peer: str
    peer_us: float
    floor_us: float

    @property
    def ratio(self) -> float:
        return self.peer_us / self.ours_us

    @property
    def tuning_lost(self) -> bool:
        return self.peer == UNTUNED and self.ratio < 1 - NOISE


@dataclass
class Results:
    folder: Path
    rows: list[Row] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=lambda: {"format": 1, "cases": {}})

    @staticmethod
    def read(folder: Path) -> "Results":
        if not (folder / "bench.csv").exists():
            return Results(folder)
        try:
            header, *table = csv.reader(paths.read_text(folder / "bench.csv").strip().splitlines())
            rows = [Row(c, float(o), p, float(t), float(f)) for c, o, p, t, f in table]
            notes = json.loads(paths.read_text(folder / "bench.json"))
            if header != COLUMNS or notes["format"] != 1:
                raise ValueError("unknown format")
        except (ValueError, KeyError, OSError) as error:
            raise CourseError(
                f"bench.csv or bench.json in {paths.shown(folder)} is damaged: {error}"
            ) from None
        return Results(folder, rows, notes)

    def replace(self, case: str, rows: list[Row], note: Note) -> None:
        self.notes["cases"][case] = note
        self.rows = [row for row in self.rows if row.case != case] + rows
        self.rows.sort(key=lambda row: (self.notes["cases"][row.case]["lesson"], row.case))

    def write(self) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([COLUMNS, *map(astuple, self.rows)])
        paths.write_text(self.folder / "bench.json", json.dumps(self.notes, indent=1) + "\n")
        paths.write_text(self.folder / "bench.csv", text.getvalue())

    def spread(self, row: Row) -> tuple[float, float] | None:
        """The lowest and highest ratio that any two runs give, if there were several."""
        runs = self.notes["cases"][row.case].get("runs_us")
        if runs is None:
            return None
        ours, theirs = runs[OURS], runs[row.peer]
        return min(theirs) / max(ours), max(theirs) / min(ours)

    def stale(self, case: str) -> bool:
        note = self.notes["cases"][case]
        today = sources_of(lessons.find(note["lesson"]), note.get("operations", []))
        return bool(note["sources"] != today)


def recorded() -> list[Results]:
    """Each machine's table, with each case left only where it is current, or else newest."""
    found = [Results.read(path.parent) for path in sorted(paths.EVIDENCE.glob("*/bench.csv"))]
    home: dict[str, Results] = {}
    for results in sorted(found, key=lambda each: each.notes["machine"]["date"]):
        for case in {row.case for row in results.rows}:
            if case not in home or home[case].stale(case) >= results.stale(case):
                home[case] = results
    for results in found:
        results.rows = [row for row in results.rows if home[row.case] is results]
    return [results for results in found if results.rows]
