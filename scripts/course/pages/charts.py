"""Charts as SVG, on white so that they read in a dark theme too."""

import io
from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#8c8c8c"


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": "course"}):
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def bars(
    title: str,
    label_title: str,
    labels: Sequence[str],
    panels: Sequence[Mapping[str, Sequence[float]]],
    logarithmic: Sequence[bool],
) -> str:
    most_series = max(map(len, panels))
    count = len(labels) * most_series
    bar_inches, font = (0.24, 8) if count <= 40 else (0.1, 6)
    figure = Figure((8, 1.3 + bar_inches * count + 0.3 * (most_series > 1)), layout="constrained")
    figure.suptitle(title)
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for index, (axes, series) in enumerate(zip(all_axes, panels, strict=True)):
        height = 0.8 / len(series)
        for i, (name, values) in enumerate(series.items()):
            places = [row - 0.4 + (i + 0.5) * height for row in range(len(labels))]
            colour = (BLUE, ORANGE, GREY)[(index * len(panels[0]) + i) % 3]
            drawn = axes.barh(places, values, height, label=name, color=colour)
            axes.bar_label(drawn, fmt="%.4g", padding=2, fontsize=font)
        if logarithmic[index % len(logarithmic)]:
            axes.set_xscale("log")
            axes.xaxis.set_minor_formatter(NullFormatter())
        axes.margins(x=0.18)
        axes.spines[["top", "right"]].set_visible(False)
        if len(series) > 1:
            axes.legend(
                loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, fontsize=8, frameon=False
            )
        else:
            axes.set_xlabel(next(iter(series)))
    all_axes[0].set_yticks(range(len(labels)), labels)
    all_axes[0].set_ylabel(label_title)
    all_axes[0].set_ylim(len(labels) - 0.5, -0.5)
    return _svg(figure)


def ratios(labels: Sequence[str], values: Sequence[float], title: str) -> str:
    """Bars that grow from 1, so that a loss points the other way."""
    figure = Figure((8, 1.1 + 0.24 * len(labels)), layout="constrained")
    axes = figure.subplots()
    colours = [BLUE if value >= 1 else ORANGE for value in values]
    axes.barh(labels, [value - 1 for value in values], left=1, color=colours)
    for row, value in enumerate(values):
        axes.text(max(value, 1), row, f" {value:.2f}", va="center", fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(min(*values, 1) / 1.3, max(*values, 1) * 1.6), ylim=(len(labels) - 0.5, -0.5))
    axes.set_xlabel("peer's time over ours; below 1 the peer is faster")
    axes.tick_params(axis="y", labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title)
    return _svg(figure)


def curves(
    label_title: str, places: Sequence[float], series: Mapping[str, Sequence[float]], log: bool
) -> str:
    figure = Figure((6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    for (name, values), colour in zip(series.items(), (BLUE, ORANGE, GREY), strict=False):
        axes.plot(places, values, "o-", label=name, color=colour, markersize=4)
    axes.set(xlabel=label_title, ylabel=", ".join(series), yscale="log" if log else "linear")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e6e6")
    if len(series) > 1:
        axes.legend(frameon=False)
    return _svg(figure)


def roofline(teraflops: float, terabytes: float, points: Mapping[str, tuple[float, float]]) -> str:
    """Each point is a case's FLOP for a byte, and its TFLOP/s."""
    figure = Figure((6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    least, ridge, most = 0.1, teraflops / terabytes, 10_000
    axes.plot([least, ridge, most], [least * terabytes, teraflops, teraflops], color="black")
    axes.axvline(ridge, color=GREY, linestyle=":")
    axes.text(ridge / 1.2, 0.5, "memory decides", ha="right", color=ORANGE)
    axes.text(ridge * 1.2, 0.5, "arithmetic decides", color=BLUE)
    for name, (intensity, rate) in points.items():
        axes.plot(intensity, rate, "o", color=ORANGE if intensity < ridge else BLUE)
        axes.annotate(name, (intensity, rate), (4, -11), textcoords="offset points", fontsize=8)
    axes.set(xscale="log", yscale="log", xlabel="FLOP for each byte moved", ylabel="TFLOP/s")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    return _svg(figure)
