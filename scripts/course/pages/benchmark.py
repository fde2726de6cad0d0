"""Directives for the benchmark's table, chart and cases."""

from course import lessons
from course.bench import results
from course.bench.case import Case, cases_of, every_case
from course.bench.results import UNTUNED, Results, Row
from course.pages import charts
from course.pages.page import STALE, Page, markdown_table
from course.pages.recorded import NotRecorded


def _recorded(names: tuple[str, ...] = ()) -> list[Results]:
    found = [
        each
        for each in results.recorded()
        if not names or any(row.case in names for row in each.rows)
    ]
    if not found:
        raise NotRecorded
    return found


def _met(target: str, met: bool, aim: float | None, reached: bool) -> str:
    text = f"{target}, met" if met else f"**{target}, missed**"
    return text if aim is None else f"{text}; aim {aim:g}, {'met' if reached else 'missed'}"


def _judged(row: Row, case: Case) -> list[str]:
    """A loss and a missed target stand out in bold."""
    lost = row.tuning_lost if row.peer == UNTUNED else round(row.ratio, 2) < 1
    ratio = f"**{row.ratio:.2f}, slower**" if lost else f"{row.ratio:.2f}"
    target, aim = case.targets.get(row.peer), case.aims.get(row.peer)
    if target is None:
        return [ratio, ""]
    return [ratio, _met(f"{target:g}", row.ratio >= target, aim, row.ratio >= (aim or 0))]


def _floor(row: Row, case: Case) -> str:
    if not case.floor_targets:
        return f"{row.floor_us:.1f}"
    (most, aim), times = case.floor_targets, row.ours_us / row.floor_us
    judged = _met(f"at most {most:g}", times <= most, aim, times <= aim)
    return f"{row.floor_us:.1f} (ours is {times:.2f}×: {judged})"


def table_of(recorded: Results, names: tuple[str, ...] = ()) -> str:
    cases = every_case()
    rows = [
        ["Case", "Ours, µs", "TFLOP/s", "Floor, µs", "Peer", "Peer, µs", "Peer / ours", "Target"]
    ]
    previous = ""
    in_order = [row for name in names for row in recorded.rows if row.case == name]
    for row in in_order if names else recorded.rows:
        if row.case not in cases:
            continue
        case = cases[row.case]
        teraflops = case.flops / row.ours_us / 1e6
        rate = f"{teraflops:.{0 if teraflops >= 10 else 1}f}"
        ours = [f"`{row.case}`" + STALE * recorded.stale(row.case), f"{row.ours_us:.1f}", rate]
        ours = [*ours, _floor(row, case)] if row.case != previous else [""] * 4
        rows.append([*ours, f"`{row.peer}`", f"{row.peer_us:.1f}", *_judged(row, case)])
        previous = row.case
    return markdown_table(rows)


def _origin(page: Page, recorded: Results) -> str:
    machine = recorded.notes["machine"]
    where = f"{machine['gpu']}, cuDNN {machine['cudnn runtime']}, PyTorch {machine['pytorch']}"
    return f"Recorded by `make bench` on {page.link(where, recorded.folder / 'bench.csv')}."


def _cited_table(page: Page, recorded: Results, names: tuple[str, ...]) -> str:
    ceilings = recorded.notes["ceilings"]
    rates = [f"{ceilings['tflop_per_s']:.0f} TFLOP/s in 16 bits"]
    rates += [
        f"{rate:.0f} in {key.partition('_')[0]}"
        for key, rate in ceilings.items()
        if "_tflop" in key
    ]
    return (
        f"{table_of(recorded, names)}\n\n<sub>{_origin(page, recorded)} Measured ceilings: "
        f"{', '.join(rates)}, and {ceilings['tb_per_s']:.2f} TB/s.</sub>"
    )


def table(page: Page, *names: str) -> str:
    """One table for each machine that the cases were timed on."""
    return "\n\n".join(_cited_table(page, recorded, names) for recorded in _recorded(names))


def _against_fastest_peer(recorded: Results, case: Case) -> list[str]:
    peers = [row for row in recorded.rows if row.case == case.name and row.peer != UNTUNED]
    if not peers:
        raise NotRecorded
    row = min(peers, key=lambda each: each.ratio)
    ratio, _ = _judged(row, case)
    about = case.about + STALE * recorded.stale(case.name)
    return [about, f"{row.ours_us:.0f}", f"`{row.peer}`", f"{row.peer_us:.0f}", ratio]


def _headline_of(page: Page, recorded: Results, names: tuple[str, ...]) -> str:
    cases, timed = every_case(), {row.case for row in recorded.rows}
    rows = [["Network", "Ours, µs", "Fastest peer", "Peer, µs", "Peer / ours"]]
    rows += [_against_fastest_peer(recorded, cases[name]) for name in names if name in timed]
    return f"{markdown_table(rows)}\n\n<sub>{_origin(page, recorded)}</sub>"


def headline(page: Page, *names: str) -> str:
    """Each case beside its fastest peer alone, in one table for each machine."""
    return "\n\n".join(_headline_of(page, recorded, names) for recorded in _recorded(names))


def bars(machines: list[Results]) -> dict[str, float]:
    """Each ratio under its label, which names the card only where there are several."""
    ratios = {}
    for recorded in machines:
        card = f" ({recorded.folder.name.partition('-cudnn')[0]})" if len(machines) > 1 else ""
        for row in recorded.rows:
            if row.peer != UNTUNED:
                ratios[f"{row.case} vs {row.peer}{card}"] = row.ratio
    return ratios


def chart(page: Page) -> str:
    ratios = bars(_recorded())
    title = "Peer time over ours"
    stale = any(each.stale(row.case) for each in _recorded() for row in each.rows)
    picture = page.picture(
        "performance",
        title,
        repr(ratios),
        lambda: charts.ratios([*ratios], [*ratios.values()], title),
    )
    return picture + STALE * stale


def case_list(page: Page) -> str:
    rows = [
        [f"`{case.name}`", case.about, page.link(lesson.number, lesson.folder / "README.md")]
        for lesson in lessons.every()
        for case in cases_of(lesson)
    ]
    return markdown_table([["Case", "Problem", "Lesson"], *rows])
