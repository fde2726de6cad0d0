"""Reads files or standard input in one pass, and gives each reader its turn."""

import io
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from course.explain.finding import CutOff, Finding
from course.explain.readers import (
    cudnn_log,
    error_texts,
    frontend_json,
    log_records,
    pasted_lines,
    pytorch_dump,
    transformer_engine,
    xla,
)
from course.explain.readers.circumstances import Circumstances
from course.graphs.form import Dims
from course.verdict import Invalid

MOST_BYTES = 2 << 30
# What is not the log is read in pieces, which overlap by more than one problem takes.
PIECE, OVERLAP = 4 << 20, 1 << 20
LONGEST_PREFIX = 100
STUB_NOTE = (
    "the program had a stub in place of NVIDIA's driver, as when it plans for a profile, so the "
    "errors from loading its kernels are left out"
)


@dataclass
class Reading:
    supplied: Mapping[str, Dims]
    findings: dict[object, Finding] = field(default_factory=dict)
    entries: dict[error_texts.Entry, None] = field(default_factory=dict)
    entries_of_warnings: list[error_texts.Entry] = field(default_factory=list)
    circumstances: Circumstances = field(default_factory=Circumstances)
    notes: list[str] = field(default_factory=list)

    def add(self, findings: Iterable[Finding]) -> None:
        for each in findings:
            self.findings.setdefault(each.identity, each)
            if len(self.findings) > cudnn_log.MOST_GRAPHS:
                raise Invalid(f"the text has more than {cudnn_log.MOST_GRAPHS} distinct problems")

    def note_cuts(self) -> None:
        """Beside whole problems, a cut-off one is only noted: most often it repeats one of them."""
        whole = {key: f for key, f in self.findings.items() if not isinstance(f.obstacle, CutOff)}
        if whole:
            self.notes += [str(f.obstacle) for key, f in self.findings.items() if key not in whole]
            self.findings = whole

    def _take_errors(self, text: str) -> None:
        self.entries |= dict.fromkeys(error_texts.found_in(text))
        self.circumstances.take(text)

    def _take_piece(self, lines: list[str], last: bool) -> None:
        text = "".join(sorted(lines, key=lambda line: pasted_lines.rank_in(line[:LONGEST_PREFIX])))
        found = [
            *cudnn_log.bare_findings(text),
            *frontend_json.findings(text),
            *pytorch_dump.findings(text),
            *transformer_engine.findings(text),
            *xla.findings(text, self.supplied),
        ]
        self.add(each for each in found if last or not isinstance(each.obstacle, CutOff))
        self._take_errors(text)

    def take(self, lines: Iterable[str]) -> None:
        log, others, size = cudnn_log.Log(self.circumstances), list[str](), 0
        records = log_records.Records(log.take)
        for line in pasted_lines.cleaned(lines):
            if line.isspace() or records.take(line):
                continue
            others.append(line)
            size += len(line)
            if size > PIECE:
                self._take_piece(others, last=False)
                others, size = "".join(others)[-OVERLAP:].splitlines(keepends=True), OVERLAP
        records.finish()
        self.add(log.finish())
        self._take_piece(others, last=True)
        self._take_errors("\n".join(log.errors))
        self.entries_of_warnings += error_texts.found_in("\n".join(log.warnings))
        self.notes += [STUB_NOTE] * log.had_stub_driver


def _lines(stream: io.BufferedReader, size: int | None) -> Iterator[str]:
    done = 0
    with tqdm(total=size, desc="reading", unit="B", unit_scale=True, delay=1, mininterval=1) as bar:
        for line in pasted_lines.decoded(stream):
            done += len(line)
            if done > MOST_BYTES:
                raise Invalid("the text is past the limit of 2 GB")
            if done - bar.n > 1 << 20:
                bar.update(done - bar.n)
            yield line


def read(files: Sequence[str], supplied: Mapping[str, Dims]) -> Reading:
    reading = Reading(supplied)
    for name in files:
        if name == "-":
            with open(sys.stdin.fileno(), "rb", closefd=False) as stream:
                reading.take(_lines(stream, None))
            continue
        try:
            if (size := Path(name).stat().st_size) > MOST_BYTES:
                raise Invalid(f"{name} is past the limit of 2 GB: give a part of it")
            with Path(name).open("rb") as stream:
                reading.take(_lines(stream, size))
        except OSError as error:
            raise Invalid(f"{name[:200]}: {error.strerror}") from None
    reading.note_cuts()
    return reading
