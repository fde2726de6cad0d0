"""The directives of docs/faults.md and docs/conformance.md."""

import functools

from course import lessons
from course.conform import record
from course.judging import runner
from course.judging.faults import Fault
from course.pages.page import STALE, Page, markdown_table
from course.pages.recorded import NotRecorded
from course.running import profiles
from course.tools import build, toolchain


@functools.cache
def known() -> list[Fault]:
    explain = lessons.find("explain")
    build.program(explain.source, explain.binary, build.cores())
    with runner.started(explain.binary, profiles.DEFAULT) as server:
        return server.faults()


def _release(number: int) -> str:
    return toolchain.dotted((number // 10000, number // 100 % 100, number % 100))


def _scope(fault: Fault) -> str:
    if fault.indices:
        parts = [f"engine{'s' * (len(fault.indices) > 1)} {', '.join(map(str, fault.indices))}"]
    else:
        parts = [f"{fault.engines} engines"]
    if any(fault.capabilities):
        first, end = (f"{each / 10:.1f}" for each in fault.capabilities)
        parts.append(f"compute capability from {first} and below {end}")
    spans = [
        f"from {_release(first)} and " * bool(first) + f"before {_release(end)}"
        for first, end in fault.releases
        if end
    ]
    return "; ".join(parts + [f"cuDNN {', or '.join(spans)}"] * bool(spans))


def _section(fault: Fault) -> str:
    remedy = f"Instead, {fault.instead}."
    if fault.missing_note:
        remedy = f"The library adds the note `{fault.missing_note}`, and keeps the engine."
    return (
        f"### {fault.name}\n\nGiven {fault.pattern}, cuDNN {fault.effect}. {remedy}\n\n"
        f"```sh\n{fault.shown_by}\n```\n\n<sub>For {_scope(fault)}. Source: {fault.source}.</sub>"
    )


def faults(_: Page, first: str, last: str) -> str:
    """The table's rows from one name to another."""
    names = [each.name for each in known()]
    return "\n\n".join(map(_section, known()[names.index(first) : names.index(last) + 1]))


def sweeps(page: Page) -> str:
    if not (records := record.every()):
        raise NotRecorded
    parts = []
    for each in records:
        header, (kept, right) = each.header, record.still_planned(each.rows)
        where = page.link(f"{header['gpu']}, cuDNN {header['cudnn runtime']}", each.path)
        parts += [
            f"**{len(each.rows):,} graphs** on {where}, in {header['seconds']} s on "
            f"{header['cores']} cores.{STALE * (header['sources'] != record.sources())}",
            markdown_table(record.summary(each.rows)),
            f"Of the {right:,} that are right without the table, {kept / right:.1%} still plan.",
        ]
    return "\n\n".join(parts)
