"""conform.tsv: a transcript's header, a blank line, then a row for each graph of a sweep."""

import collections
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from course import lessons, paths
from course.conform.turn import Attempt, Turn
from course.judging.trial import Outcome
from course.transcripts import fingerprint
from course.verdict import CourseError

FORMAT = "1"
FILE = "conform.tsv"
COLUMNS = ("graph", "digest", "with the table", "without it", "other engines")
CELL = re.compile(r"(?:(\d+)(c?):)?([a-z]+)(?:!([\w-]+))?")


@dataclass(frozen=True)
class Cell:
    """As in 4c:wrong!convolution-layout. The c marks an engine that compiles."""

    engine: int | None
    compiles: bool
    word: str
    fault: str

    @staticmethod
    def of(attempt: Attempt) -> "Cell":
        config, outcome = attempt.config, attempt.outcome
        if config:
            return Cell(config.engine, config.compiles, outcome.word, config.fault)
        named = re.match(r"known fault ([\w-]+)", outcome.detail)
        return Cell(None, False, outcome.word, named[1] if named else "")

    @staticmethod
    def parse(text: str) -> "Cell":
        if not (match := CELL.fullmatch(text)):
            raise ValueError(text)
        return Cell(int(match[1]) if match[1] else None, bool(match[2]), match[3], match[4] or "")

    @property
    def is_bad(self) -> bool:
        return Outcome(self.word).is_bad

    def __str__(self) -> str:
        engine = f"{self.engine}{'c' * self.compiles}:" * (self.engine is not None)
        return engine + self.word + f"!{self.fault}" * bool(self.fault)


@dataclass(frozen=True)
class Row:
    name: str
    digest: str
    with_table: Cell
    without_table: Cell
    others: tuple[Cell, ...]

    @staticmethod
    def of(turn: Turn) -> "Row":
        with_table, without_table, *others = map(Cell.of, turn.attempts)
        return Row(turn.name, turn.digest, with_table, without_table, tuple(others))

    @staticmethod
    def parse(line: str) -> "Row":
        name, digest, *cells = line.split()
        with_table, without_table, *others = map(Cell.parse, cells)
        return Row(name, digest, with_table, without_table, tuple(others))

    @property
    def cells(self) -> tuple[Cell, ...]:
        return (self.with_table, self.without_table, *self.others)

    def __str__(self) -> str:
        others = " ".join(map(str, self.others))
        parts = self.name, self.digest, self.with_table, self.without_table, others
        return "\t".join(map(str, parts)).rstrip()


def sources() -> str:
    package = paths.ROOT / fingerprint.PACKAGE
    scripts = [file for room in ("conform", "judging") for file in (package / room).rglob("*.py")]
    return fingerprint.of(lessons.find("explain").source, further=sorted(scripts))


@dataclass(frozen=True)
class Record:
    path: Path
    header: dict[str, str]
    rows: list[Row]

    @staticmethod
    def read(path: Path) -> "Record":
        head, _, body = paths.read_text(path).partition("\n\n")
        header = dict(re.findall(r"^([a-z ]+): (.*)$", head, re.MULTILINE))
        if header.get("format") != FORMAT:
            raise CourseError(f"{paths.shown(path)} is not of format {FORMAT}")
        try:
            rows = [Row.parse(line) for line in body.splitlines()[1:]]
        except ValueError as error:
            raise CourseError(f"{paths.shown(path)} is damaged: {error}") from None
        if str(len(rows)) != header.get("graphs"):
            raise CourseError(f"{paths.shown(path)} is truncated")
        return Record(path, header, rows)

    def write(self) -> None:
        header = {"format": FORMAT, **self.header, "graphs": len(self.rows)}
        lines = [f"{name}: {value}" for name, value in header.items()]
        lines += ["", "\t".join(COLUMNS), *map(str, self.rows)]
        paths.write_text(self.path, "\n".join(lines) + "\n")


def every() -> list[Record]:
    """The newest cuDNN's first."""
    found = [Record.read(path) for path in paths.EVIDENCE.glob(f"*/{FILE}")]
    return sorted(
        found, key=lambda each: [*map(int, each.header["cudnn runtime"].split("."))], reverse=True
    )


OUTCOMES = {
    "right": "right",
    "wrong": "wrong numbers",
    "overrun": "wrote outside its outputs",
    "varies": "varies from run to run, with no note",
    "failed": "failed, faulted or crashed",
    "withheld": "not run, being known to fault or crash",
    "unjudged": "could not be judged",
    "known": "refused for a known fault",
    "refused": "refused otherwise",
}


def _counted(cells: Sequence[Cell]) -> collections.Counter[str]:
    return collections.Counter(
        "known" if each.word == "refused" and each.engine is None and each.fault else each.word
        for each in cells
    )


def summary(rows: Sequence[Row]) -> list[list[str]]:
    """A table of counts. Its last two columns are of plans, and the others of graphs."""
    others = [cell for row in rows for cell in row.others]
    columns = {
        "first plan, with the table": _counted([row.with_table for row in rows]),
        "first plan, without it": _counted([row.without_table for row in rows]),
        "other plans that it allows": _counted([each for each in others if not each.fault]),
        "other plans that it forbids": _counted([each for each in others if each.fault]),
    }
    counts = [
        [meaning, *(f"{column[word]:,}" for column in columns.values())]
        for word, meaning in OUTCOMES.items()
    ]
    return [["Outcome", *columns], *counts]


def still_planned(rows: Sequence[Row]) -> tuple[int, int]:
    """Of the graphs that are right without the table: how many are with it, and their number."""
    right = [row for row in rows if row.without_table.word == "right"]
    return sum(row.with_table.word == "right" for row in right), len(right)
