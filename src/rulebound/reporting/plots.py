"""Plots, for a page as SVG data URIs.

What is drawn here is numbers and fixed words only. Legends, which hold users' text, are kept beside a plot: the page
writes its own, in the browser's fonts, and `figure_files` draws one for a paper.
"""

import base64
import io
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's colour-blind safe palette, without the yellow, which is too faint on white.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = ("o", "s", "^", "D", "v")
_DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2))
_HATCHES = ("", "////", "....")
_INK = "#49525c"
_TEXT: dict[str, Any] = {"color": _INK, "fontsize": 9, "usetex": False, "parse_math": False}
_MAX_POINTS = 500
_LEAST_LOSS = 1e-12


@dataclass(frozen=True)
class Style:
    colour: str
    marker: str
    dashes: tuple[float, ...]
    label: str

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": (0, self.dashes) if self.dashes else "-"}


def style(index: int, label: str = "") -> Style:
    """The look of the n-th curve. Its parts cycle at different rates, so 20 curves are distinct even without colour."""
    return Style(_COLOURS[index % len(_COLOURS)], _MARKERS[index % len(_MARKERS)], _DASHES[index % len(_DASHES)], label)


@dataclass(frozen=True)
class Plot:
    """`note` says what the lines stand for, where the legend alone would not."""

    axes: Axes
    legend: Sequence[tuple[Artist, str]] = ()
    note: str = ""

    @property
    def figure(self) -> Figure:
        assert isinstance(self.axes.figure, Figure)
        return self.axes.figure

    @property
    def uri(self) -> str:
        return _data_uri(self.figure)


def accuracy_plot(
    curves: Sequence[tuple[Style, Mapping[int, Sequence[float]]]], training_lengths: Collection[int]
) -> Plot:
    """Each curve maps a length to its seeds' scores: points, a band over their range, and a line of medians."""
    axes = _axes("length (log scale)", "accuracy")
    lengths = sorted({*training_lengths, *(length for _, scores in curves for length in scores)})
    low, high = math.log10(lengths[0]), math.log10(lengths[-1])
    span = max(high - low, 0.5)
    left = low - 0.09 * span
    axes.set_xlim(left, high + 0.09 * span)
    axes.set_ylim(-0.05, 1.06)
    rules = [axes.axvline(math.log10(length), color=_INK, linestyle="--", linewidth=1) for length in training_lengths]
    if training_lengths:
        axes.axvspan(left, math.log10(min(training_lengths)), color="#f0f2f5", linewidth=0, zorder=0)

    for index, (look, scores) in enumerate(curves):
        # Curves often coincide at 0% or 100%, so each is moved a little sideways.
        shift = (index - (len(curves) - 1) / 2) * span * min(0.012, 0.048 / len(curves))
        places = [math.log10(length) + shift for length in scores]
        axes.plot(places, [median(seeds) for seeds in scores.values()], linewidth=1.5, **look.line)
        lowest, highest = ([end(seeds) for seeds in scores.values()] for end in (min, max))
        if lowest != highest:
            axes.fill_between(places, lowest, highest, color=look.colour, alpha=0.14, linewidth=0)
        points = [(place, seed) for place, seeds in zip(places, scores.values(), strict=True) for seed in seeds]
        axes.plot(*zip(*points, strict=True), look.marker, color=look.colour, markersize=4.5, alpha=0.75, zorder=3)

    ticks = [lengths[0]]
    for length in lengths[1:]:
        if math.log10(length / ticks[-1]) >= 0.02 * span * (len(f"{length:,}") + 1):
            ticks.append(length)
    axes.set_xticks([math.log10(length) for length in ticks], [f"{length:,}" for length in ticks], **_TEXT)
    axes.set_yticks([0, 0.25, 0.5, 0.75, 1], ["0%", "25%", "50%", "75%", "100%"], **_TEXT)
    legend = _entries([look for look, _ in curves], marked=True)
    legend += [(rule, f"training length: {', '.join(map(str, training_lengths))}") for rule in rules[:1]]
    has_seeds = any(len(seeds) > 1 for _, scores in curves for seeds in scores.values())
    return Plot(axes, legend, "Points: seeds. Line: their median. Band: their range." * has_seeds)


def loss_plot(
    curves: Sequence[tuple[Style, Sequence[tuple[int, float]]]],
    hardening_step: int | None = None,
    feedback_steps: Sequence[int] = (),
) -> Plot:
    """Loss by step, for curves that are not empty. A loss of zero, or nearly zero, lies on the lower edge."""
    axes = _axes("step", "loss (log scale)")
    # Exponents on a linear axis cannot overflow, as the limits of a log axis do around huge losses.
    exponents = [math.log10(max(loss, _LEAST_LOSS)) for _, losses in curves for _, loss in losses if loss > 0]
    low = math.floor(min(exponents, default=-1))
    high = max(math.ceil(max(exponents, default=0)), low + 1)
    for look, losses in curves:
        steps, values = _thinned([(step, math.log10(loss) if loss > 0 else low) for step, loss in losses])
        axes.plot(
            steps,
            [max(value, low) for value in values],
            color=look.colour,
            linewidth=1.2 if len(curves) == 1 else 0.8,
            alpha=1 if len(curves) == 1 else 0.7,
            marker=look.marker if len(steps) == 1 else "",
        )
    legend = [(Line2D([], [], color=look.colour), look.label) for look, _ in curves[:1] if look.label]
    if hardening_step is not None:
        legend.append((axes.axvline(hardening_step, color=_INK, linestyle="--", linewidth=1), "gates hardened"))
    rules = [axes.axvline(step, color=_COLOURS[1], linestyle=":", linewidth=1.4) for step in feedback_steps]
    legend += [(rule, "a feedback round begins") for rule in rules[:1]]

    last = max(1, hardening_step or 0, *feedback_steps, *(losses[-1][0] for _, losses in curves))
    ticks = [int(tick) for tick in MaxNLocator(5, integer=True).tick_values(0, last) if 0 <= tick <= last]
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks], **_TEXT)
    powers = range(low, high + 1, math.ceil((high - low) / 6))
    axes.set_yticks(powers, [f"{10.0**power:g}" if abs(power) < 3 else f"1e{power}" for power in powers], **_TEXT)
    axes.set_xlim(-0.02 * last, 1.04 * last)
    axes.set_ylim(low - 0.02 * (high - low), high + 0.02 * (high - low))
    return Plot(axes, legend, "One line for each seed." * (len(curves) > 1))


def line_plot(curves: Sequence[tuple[Style, Sequence[tuple[int, float]]]], up: str) -> Plot:
    """A measure by step, for curves that are not empty. The axis always shows 0 to 1."""
    axes = _axes("step", up)
    for look, points in curves:
        axes.plot(*_thinned(points), linewidth=1.1, marker=look.marker * (len(points) == 1), **look.line)
    values = [0, 1, *(value for _, points in curves for _, value in points)]
    axes.set_ylim(min(values) - 0.03, 1.03 * max(values))
    axes.tick_params(labelcolor=_INK, labelsize=9)
    return Plot(axes, _entries([look for look, _ in curves], marked=False))


def bar_plot(series: Sequence[tuple[Style, Sequence[float]]], names: Sequence[str], up: str) -> Plot:
    """Bars side by side in groups, which are named if few, and else numbered from 1."""
    axes = _axes("", up)
    width, legend = 0.8 / len(series), []
    for index, (look, values) in enumerate(series):
        places = [number - 0.4 + (index + 0.5) * width for number in range(1, len(values) + 1)]
        hatch = _HATCHES[index % len(_HATCHES)]
        bars = axes.bar(places, values, width, color=look.colour, hatch=hatch, edgecolor="white", linewidth=0)
        legend += [(bar, look.label) for bar in bars[:1]]
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    if len(names) <= 10:
        axes.set_xticks(range(1, len(names) + 1), names, **_TEXT)
    axes.tick_params(labelcolor=_INK, labelsize=9)
    return Plot(axes, legend)


def _entries(looks: Sequence[Style], marked: bool) -> list[tuple[Artist, str]]:
    return [
        (Line2D([], [], marker=look.marker * marked, markersize=4.5, **look.line), look.label)
        for look in dict.fromkeys(looks)
    ]


def _thinned(points: Sequence[tuple[int, float]]) -> tuple[list[float], list[float]]:
    """Average neighbours, so that a long log does not make a large page."""
    size = math.ceil(len(points) / _MAX_POINTS)
    chunks = [points[start : start + size] for start in range(0, len(points), size)]
    steps = [fmean(step for step, _ in chunk) for chunk in chunks]
    return steps, [fmean(value for _, value in chunk) for chunk in chunks]


def _axes(across: str, up: str) -> Axes:
    axes = Figure(figsize=(5, 2.9), facecolor="white").add_axes((0.135, 0.16, 0.845, 0.81), facecolor="white")
    axes.set_xlabel(across, **_TEXT)
    axes.set_ylabel(up, **_TEXT)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#b8c0c8")
    axes.tick_params(color="#b8c0c8")
    axes.grid(axis="y", color="#e4e8ec", linewidth=0.8)
    axes.set_axisbelow(True)
    return axes


def _data_uri(figure: Figure) -> str:
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = buffer.getvalue()
    # Matplotlib salts its ids at random. Numbering them makes the same run give the same page.
    numbers: dict[str, int] = {}
    svg = re.sub(
        r'(?<=[#"])[hmp][0-9a-f]{10}\b',
        lambda match: f"id{numbers.setdefault(match[0], len(numbers))}",
        svg[svg.index("<svg") :],
    )
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
