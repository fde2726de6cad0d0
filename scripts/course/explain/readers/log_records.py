"""Gathers the lines of cuDNN's log into its records, one for each call or traceback."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from course.explain.readers.pasted_lines import rank_in
from course.verdict import Invalid

LINE = re.compile(r"(?:^|\W)([IWEiwe])! (.*)")
HEADER = re.compile(r"CuDNN \(v(\d{1,9}).*function (\w+)")
MOST_LINES, MOST_RANKS = 20_000, 4096


@dataclass
class Record:
    level: str  # I, W or E
    rank: str
    thread: str  # its last line says which; until then, that of the rank's record before
    function: str = ""  # unknown if the text starts inside the record
    version: int = 0
    lines: list[str] = field(default_factory=list)  # indented as in the log
    is_whole: bool = False


class Records:
    """A record is written in one piece, but a launcher may mix the lines of its processes."""

    def __init__(self, on_record: Callable[[Record], None]) -> None:
        self._on_record = on_record
        self._latest: dict[str, Record] = {}  # by rank

    def take(self, line: str) -> bool:
        """False if the line is not the log's."""
        if line.startswith("i! "):  # as nearly all do, and this is quicker
            level, text, rank = "i", line[3:].rstrip("\r\n"), ""
        elif match := "! " in line and LINE.search(line):
            (level, text), rank = match.groups(), rank_in(line[: match.start(1)])
        else:
            return False
        record = self._latest.get(rank)
        if level.isupper() or record is None or record.is_whole:
            record = self._begin(level.upper(), rank)
            if header := HEADER.search(text):
                record.version, record.function = int(header[1]), header[2]
                return True
        if text.startswith("Process="):
            record.thread, record.is_whole = text.partition("; GPU")[0], True
            self._on_record(record)
        elif len(record.lines) < MOST_LINES:
            record.lines.append(text)
        return True

    def _begin(self, level: str, rank: str) -> Record:
        earlier = self._latest.get(rank)
        if earlier and not earlier.is_whole:
            self._on_record(earlier)
        self._latest[rank] = Record(level, rank, earlier.thread if earlier else "")
        if len(self._latest) > MOST_RANKS:
            raise Invalid(f"the log is past the limit of {MOST_RANKS} processes")
        return self._latest[rank]

    def finish(self) -> None:
        for record in self._latest.values():
            if not record.is_whole:
                self._on_record(record)
