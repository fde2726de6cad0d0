"""From what the reader gave to the answer: find the problems, ask about each, and report."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

from course.explain import model, pasted, products, report
from course.explain.asking import Asker
from course.explain.finding import Finding
from course.explain.options import POLICY_FLAGS, Options
from course.explain.readers import error_texts, xla
from course.explain.report import Row
from course.running import profiles
from course.tools import build
from course.verdict import CourseError, Invalid, Verdict

HOW_TO_LOG = (
    "To get a program's graphs, run it with CUDNN_LOGLEVEL_DBG=3 CUDNN_LOGDEST_DBG=cudnn.log, "
    "and then: make explain ARGS=cudnn.log"
)


@dataclass
class Inquiry:
    binary: Path
    options: Options
    program: Path | None
    notes: list[str] = field(default_factory=list)
    entries: list[error_texts.Entry] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    afterwords: list[str] = field(default_factory=list)

    def _findings(self) -> list[Finding]:
        options = self.options
        if self.program:
            if options.first:
                raise Invalid("with PROGRAM, the program's own arguments follow -- in ARGS")
            options.refuse_typed_flags()
            self.notes.append(model.NOTE)
            return model.findings(self.program, options.for_program)
        if not options.files:
            return [Finding("the command line", words=options.typed_words)]
        options.refuse_typed_flags(but=["x", "w"])
        reading = pasted.read(options.files, options.supplied)
        findings = list(reading.findings.values())
        if not any(each.source == xla.SOURCE for each in findings):
            options.refuse_typed_flags()
        self.notes, self.entries = reading.notes, list(reading.entries)
        if any(each.history and each.history.runs and not each.history.errors for each in findings):
            self.entries = [each for each in self.entries if "NOT_SUPPORTED" not in each.phrase]
        return findings

    def _chosen(self, findings: list[Finding], only_one: bool) -> dict[int, Finding]:
        numbered = dict(enumerate(findings, 1))
        if choice := self.options.text("graph"):
            numbered = {key: each for key, each in numbered.items() if str(key) == choice}
            if not numbered:
                raise Invalid(f"--graph takes a number from 1 to {len(findings)}")
        if only_one and len(numbered) > 1:
            raise Invalid(
                f"there are {len(numbered)} graphs: choose one by its number, with --graph"
            )
        return numbered

    def _ask(self, findings: dict[int, Finding], askers: list[Asker]) -> None:
        with ThreadPoolExecutor(1 if self.options.runs_kernels else build.cores()) as pool:
            jobs = {
                (number, asker.card): pool.submit(asker.about, finding)
                for number, finding in findings.items()
                for asker in askers
            }
            try:
                for job in tqdm(jobs.values(), "planning", unit="graph", delay=2, mininterval=1):
                    job.result()
            finally:
                pool.shutdown(cancel_futures=True)
        for number, finding in findings.items():
            answers = {each.card: jobs[number, each.card].result() for each in askers}
            self.rows.append(Row(number, finding, answers))

    def _judge(self, asker: Asker) -> None:
        from course.explain import judged

        end = time.monotonic() + judged.SECONDS
        for row in tqdm(self.rows, "running", unit="graph", delay=2, mininterval=1):
            if (answer := row.answers[asker.card])["verdict"] == "PLANNED":
                graph = row.finding.graph or asker.described(row.finding.words).graph
                judged.update(answer, asker, graph, end)

    def _without_graphs(self) -> Verdict:
        if self.program:
            return Verdict("SKIP", f"{self.program.name} ran no convolution, attention or norm")
        self.afterwords.append(HOW_TO_LOG)
        if self.entries:
            return Verdict("SKIP", f"the text holds no graph; see {self.entries[0].link}")
        return Verdict(
            "INVALID",
            "the text holds no graph and no known error; a compressed one must be unpacked",
        )

    def answer(self) -> Verdict:
        for card in filter(None, self.options.cards):
            profiles.find(card)  # a bad name is refused before anything runs
        wants_products = products.wanted(self.options)
        if not (findings := self._findings()):
            return self._without_graphs()
        policy = self.options.words_of(POLICY_FLAGS)
        askers = [Asker(self.binary, card, policy) for card in self.options.cards]
        self._ask(self._chosen(findings, only_one=wants_products), askers)
        if self.options.runs_kernels and "tensors" not in self.options.flags:
            self._judge(askers[0])
        if wants_products:
            for line in products.make(self.rows[0], askers[0], self.options):
                self.afterwords.append(line)  # one by one, since a later product may fail
        return report.verdict_of(self.rows)

    def lines(self) -> list[str]:
        lines = [f"note: {each}" for each in self.notes]
        lines += [f'"{each.phrase}": see "{each.title}", {each.link}' for each in self.entries]
        if self.rows:
            brief = self.program is not None or len(self.options.cards) > 1
            lines += report.text_lines(self.rows, brief)
        return lines + self.afterwords

    def as_json(self, verdict: Verdict) -> dict[str, Any]:
        graphs = [row.as_json() for row in self.rows]
        is_typed = not (self.program or self.options.files)
        return {
            **(graphs[0] if is_typed and graphs else {}),
            "format": 1,
            "verdict": verdict.word,
            "detail": verdict.detail,
            "graphs": graphs,
            "notes": self.notes + [HOW_TO_LOG] * (HOW_TO_LOG in self.afterwords),
            "troubleshooting": list(dict.fromkeys(each.link for each in self.entries)),
        }


def run(binary: Path, options: Options, program: Path | None) -> int:
    inquiry = Inquiry(binary, options, program)
    try:
        verdict = inquiry.answer()
    except CourseError as error:
        verdict = error.verdict
    if "json" in options.flags:
        print(json.dumps(inquiry.as_json(verdict)))
    else:
        print("".join(f"{report.plain(line)}\n" for line in inquiry.lines()), end="")
    print(report.plain(str(verdict)))
    return verdict.exit_code
