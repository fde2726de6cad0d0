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


def _ratio(row: Row) -> str:
    """A loss stands out, unless it is within the noise."""
    lost = round(row.ratio, 2) < 1 - results.NOISE
    return f"**{row.ratio:.2f}, slower**" if lost else f"{row.ratio:.2f}"


def table_of(recorded: Results, names: tuple[str, ...] = ()) -> str:
    """The ratio comes early, where a phone shows it."""
    cases, previous = every_case(), ""
    rows = [["Case", "Peer", "Peer / ours", "Peer, µs", "Ours, µs", "Floor, µs", "TFLOP/s"]]
    in_order = [row for name in names for row in recorded.rows if row.case == name]
    for row in in_order if names else recorded.rows:
        if row.case not in cases:
            continue
        teraflops = cases[row.case].flops / row.ours_us / 1e6
        rate = f"{teraflops:.{0 if teraflops >= 10 else 1}f}"
        name = f"`{row.case}`" + STALE * recorded.stale(row.case)
        ours = [f"{row.ours_us:.1f}", f"{row.floor_us:.1f}", rate]
        if row.case == previous:
            name, ours = "", [""] * len(ours)
        rows.append([name, f"`{row.peer}`", _ratio(row), f"{row.peer_us:.1f}", *ours])
        previous = row.case
    return markdown_table(rows)


def _origin(page: Page, recorded: Results) -> str:
    machine = recorded.notes["machine"]
    where = f"{machine['gpu']}, cuDNN {machine['cudnn runtime']}, PyTorch {machine['pytorch']}"
    return f"Recorded by `make bench` on {page.link(where, recorded.folder / 'bench.csv')}."


def _cited_table(page: Page, recorded: Results, names: tuple[str, ...]) -> str:
    return f"{table_of(recorded, names)}\n\n<sub>{_origin(page, recorded)}</sub>"


def ceilings(page: Page) -> str:
    """The measured rates of the first machine, as the roofline that they make."""
    recorded = _recorded()[0]
    rates: dict[str, float] = recorded.notes["ceilings"]
    by_unit = {"16 bits": rates["tflop_per_s"]}
    by_unit |= {key.partition("_")[0]: rate for key, rate in rates.items() if "_tflop" in key}
    rows = [["Arithmetic", "TFLOP/s", "FLOP in the time of one byte"]]
    rows += [[unit, f"{r:.0f}", f"{r / rates['tb_per_s']:.0f}"] for unit, r in by_unit.items()]
    memory = f"Memory moves {rates['tb_per_s']:.2f} TB/s."
    return f"{memory}\n\n{markdown_table(rows)}\n\n<sub>{_origin(page, recorded)}</sub>"


def roofline(page: Page, *names: str) -> str:
    recorded, cases = _recorded(names)[0], every_case()
    rates = recorded.notes["ceilings"]
    points = {
        row.case: (case.flops / case.bytes, case.flops / row.ours_us / 1e6)
        for row in recorded.rows
        if row.case in names and (case := cases[row.case])
    }
    drawn = (rates["tflop_per_s"], rates["tb_per_s"], points)
    caption = f"The roofline of an {recorded.notes['machine']['gpu']} in 16 bits, with some lessons"
    picture = page.picture("roofline", caption, repr(drawn), lambda: charts.roofline(*drawn))
    return picture + STALE * any(map(recorded.stale, points))


def table(page: Page, *names: str) -> str:
    """One table for each machine that the cases were timed on."""
    return "\n\n".join(_cited_table(page, recorded, names) for recorded in _recorded(names))


def _against_fastest_peer(recorded: Results, case: Case) -> list[str]:
    peers = [row for row in recorded.rows if row.case == case.name and row.peer != UNTUNED]
    if not peers:
        raise NotRecorded
    row = min(peers, key=lambda each: each.ratio)
    about = case.about + STALE * recorded.stale(case.name)
    number = lessons.find(recorded.notes["cases"][case.name]["lesson"]).number
    command = f'`make {number} ARGS="{case.args}"`'
    spread = recorded.spread(row)
    span = f"{spread[0]:.2f} to {spread[1]:.2f}" if spread else "one run"
    return [about, _ratio(row), span, f"`{row.peer}`", f"{row.ours_us:.0f}", command]


def _headline_of(page: Page, recorded: Results, names: tuple[str, ...]) -> str:
    cases, timed = every_case(), {row.case for row in recorded.rows}
    rows = [["Network", "Peer / ours", "Spread", "Fastest peer", "Ours, µs", "Command"]]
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
