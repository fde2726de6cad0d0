"""From what the reader gave to the answer: find the problems, ask about each, and report."""

import dataclasses
import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

from course.explain import products, releases, report, sources
from course.explain.asking import Answer, Asker
from course.explain.finding import Finding
from course.explain.models import cutting
from course.explain.options import POLICY_FLAGS, Options
from course.explain.readers import error_texts
from course.explain.report import Row
from course.explain.sources import Source
from course.running import profiles
from course.tools import build, driver, pins, toolchain
from course.verdict import CourseError, Invalid, Verdict

HOW_TO_LOG = (
    "To get a program's graphs, run it with CUDNN_LOGLEVEL_DBG=3 CUDNN_LOGDEST_DBG=cudnn.log, "
    "and then: make explain ARGS=cudnn.log"
)
ONLY_PLANNED = (  # also in common/explain/explanation.h
    "A plan does not prove that its kernel runs, or is right. For a wrong or non-finite result, "
    "run the program on its GPU under: make check PROGRAM=..."
)


def _answer_about(finding: Finding, asker: Asker) -> Answer:
    answer = asker.about(finding) | {"cut": None}
    if finding.share is not None:
        cutting.update(answer, asker, finding.words)
    return answer


@dataclass
class Inquiry:
    binary: Path
    options: Options
    program: Path | None
    source: Source = field(default_factory=lambda: Source([]))
    rows: list[Row] = field(default_factory=list)
    afterwords: list[str] = field(default_factory=list)

    @property
    def entries(self) -> list[error_texts.Entry]:
        """Any log is full of warnings. They matter only if nothing planned."""
        is_unexplained = not self.rows or any(
            row.worst["verdict"] == "UNSUPPORTED" and row.finding.history for row in self.rows
        )
        warned = self.source.entries_of_warnings * is_unexplained
        return error_texts.most_telling(self.source.entries + warned)

    def _take_circumstances(self) -> None:
        """The text's card is the default one."""
        named, notes = self.source.circumstances, self.source.notes
        if named.release:
            release, ours = named.release, toolchain.cudnn().version
            notes.append(f"the text is from cuDNN {toolchain.dotted(release)}")
            if (
                self.source.findings
                and release[:2] != ours[:2]
                and "cudnn" not in self.options.flags
            ):
                notes[-1] += f", and this answer from {toolchain.dotted(ours)}"
                if release[0] == 9 and release[1] in pins.CUDNN_RELEASES:
                    notes[-1] += f": add --cudnn 9.{release[1]},9.{ours[1]} to compare them"
        if not named.card or self.options.cards != [""]:
            return
        if not (profile := named.card.profile):
            is_dropped = named.card.capability < 75
            why = "cuDNN 9.11 dropped it, so stay with 9.10" if is_dropped else "it has no profile"
            notes.append(f"the text names the card {named.card.name}; {why}")
        elif self.source.findings and driver.capability() != named.card.capability:
            notes.append(
                f"the text names the card {named.card.name}, so this plans for {profile.name}"
            )
            self.options.flags["gpu"] = [profile.name]

    def _askers(self, minors: list[int]) -> list[Asker]:
        policy, cards = self.options.words_of(POLICY_FLAGS), self.options.cards
        if not minors:
            return [Asker(self.binary, card, policy) for card in cards]
        card, binaries = cards[0] or profiles.DEFAULT, releases.binaries(minors, self.binary)
        return [Asker(binary, card, policy, name) for name, binary in binaries.items()]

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
                (number, asker.column): pool.submit(_answer_about, finding, asker)
                for number, finding in findings.items()
                for asker in askers
            }
            try:
                for job in tqdm(jobs.values(), "planning", unit="graph", delay=2, mininterval=1):
                    job.result()
            finally:
                pool.shutdown(cancel_futures=True)
        for number, finding in findings.items():
            answers = {each.column: jobs[number, each.column].result() for each in askers}
            self.rows.append(Row(number, finding, answers, by_release=bool(askers[0].release)))

    def _judge(self, asker: Asker) -> None:
        from course.explain import judged

        end = time.monotonic() + judged.SECONDS
        for row in tqdm(self.rows, "running", unit="graph", delay=2, mininterval=1):
            answer = row.answers[asker.column]
            if answer["verdict"] == "PLANNED" and not answer["cut"]:
                graph = row.finding.graph or asker.described(row.finding.words).graph
                judged.update(answer, asker, graph, end)

    def _without_graphs(self) -> Verdict:
        if self.source.model:
            return Verdict("SKIP", f"{self.source.model} has no layer that cuDNN could take")
        self.afterwords.append(HOW_TO_LOG)
        if self.entries:
            return Verdict("SKIP", f"the text holds no graph; see {self.entries[0].link}")
        return Verdict(
            "INVALID",
            "the text holds no graph and no known error; if it is compressed, unpack it",
        )

    def _about_graphs(self, minors: list[int], wants_products: bool) -> Verdict:
        chosen = self._chosen(self.source.findings, only_one=wants_products)
        self._ask(chosen, askers := self._askers(minors))
        if self.options.runs_kernels and "tensors" not in self.options.flags:
            self._judge(askers[0])
        if wants_products:
            for line in products.make(self.rows[0], askers[-1], self.options):
                self.afterwords.append(line)  # one by one, since a later product may fail
        verdict = report.verdict_of(self.rows)
        self.afterwords += [ONLY_PLANNED] * (verdict.word == "PLANNED")
        return verdict

    def answer(self) -> Verdict:
        options = self.options
        for card in filter(None, options.cards):
            profiles.find(card)  # bad flags are refused before anything runs
        minors = releases.named_in(options.text("cudnn")) if "cudnn" in options.flags else []
        if minors and (len(options.cards) > 1 or "tensors" in options.flags):
            raise Invalid("--cudnn goes with one card, and not with --tensors")
        wants_products = products.wanted(options)
        self.source = sources.of(options, self.program)
        self._take_circumstances()
        if self.source.findings:
            verdict = self._about_graphs(minors, wants_products)
        else:
            verdict = self._without_graphs()
        return Verdict("FAIL", self.source.failure) if self.source.failure else verdict

    def lines(self) -> list[str]:
        lines = [f"note: {each}" for each in self.source.notes]
        for each in self.entries:
            lines.append(f'"{each.phrase}": see "{each.title}", {each.link}')
            lines += [f"  {switch}" for switch in each.switches]
        lines += [f"remedy: {each}" for each in self.source.circumstances.remedies]
        if self.rows:
            brief = bool(self.source.model) or len(self.rows[0].answers) > 1
            lines += report.text_lines(self.rows, brief)
        return [*lines, *report.unplanned_lines(self.source.unplanned), *self.afterwords]

    def as_json(self, verdict: Verdict) -> dict[str, Any]:
        graphs = [row.as_json() for row in self.rows]
        is_typed = not (self.program or self.options.files)
        advice = [each for each in self.afterwords if each in (HOW_TO_LOG, ONLY_PLANNED)]
        return {
            **(graphs[0] if is_typed and graphs else {}),
            "format": 1,
            "verdict": verdict.word,
            "detail": verdict.detail,
            "graphs": graphs,
            "notes": self.source.notes + advice,
            "troubleshooting": [each.link for each in self.entries],
            "switches": [switch for each in self.entries for switch in each.switches],
            "remedies": list(self.source.circumstances.remedies),
            "unplanned": list(map(dataclasses.asdict, self.source.unplanned)),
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
