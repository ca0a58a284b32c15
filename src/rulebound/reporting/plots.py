"""Plots and heatmaps drawn by matplotlib.

What is drawn here is numbers and fixed words only. Legends hold users' text, so the page writes its own, in the
browser's fonts, and `figure_files` draws one for a paper.
"""

import base64
import io
import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import MaxNLocator

from rulebound.blocks import Heatmap, Mark, Plot

# Okabe and Ito's colour-blind safe palette, without the yellow, which is too faint on white.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = ("o", "s", "^", "D", "v")
_DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2))  # lengths of ink and gap, in line widths
_HATCHES = ("", "////", "....")
_INK = "#49525c"
_TEXT: dict[str, Any] = {"color": _INK, "fontsize": 9, "usetex": False, "parse_math": False}
_MAX_POINTS = 500  # about one for each pixel of a plot's width
_LEAST_LOSS = 1e-12  # smaller losses are rounding, and would squeeze the rest of the curve
_MAX_NAMED_BARS = 10  # more names would overlap

HEAT: dict[str, Any] = {"vmin": 0, "vmax": 1, "cmap": "Blues"}
# Matplotlib otherwise salts the ids in an SVG at random, and the same run would not give the same bytes.
FIXED_IDS: dict[Any, Any] = {"svg.hashsalt": "rulebound"}


class Look(NamedTuple):
    colour: str
    marker: str
    dashes: tuple[float, ...]
    hatch: str

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": (0, self.dashes) if self.dashes else "-"}

    @property
    def bar(self) -> dict[str, Any]:
        return {"facecolor": self.colour, "hatch": self.hatch, "edgecolor": "white", "linewidth": 0}


def look_of(index: int) -> Look:
    """The parts of a look cycle at different rates, so 20 curves are distinct even without colour."""
    return Look._make(choices[index % len(choices)] for choices in (_COLOURS, _MARKERS, _DASHES, _HATCHES))


def mark_line(mark: Mark) -> dict[str, Any]:
    if mark.dotted:
        return {"color": _COLOURS[1], "linestyle": ":", "linewidth": 1.4}
    return {"color": _INK, "linestyle": "--", "linewidth": 1}


def draw_plot(plot: Plot) -> Figure:
    figure = Figure(figsize=(5, 2.9), facecolor="white")
    axes = figure.add_axes((0.135, 0.16, 0.845, 0.81), facecolor="white")
    axes.set_xlabel({"lengths": "length (log scale)", "bars": ""}.get(plot.kind, "step"), **_TEXT)
    axes.set_ylabel(plot.axis, **_TEXT)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#b8c0c8")
    axes.tick_params(color="#b8c0c8", labelcolor=_INK, labelsize=9)
    axes.grid(axis="y", color="#e4e8ec", linewidth=0.8)
    axes.set_axisbelow(True)
    for mark in plot.marks:
        for place in mark.places:
            axes.axvline(math.log10(place) if plot.kind == "lengths" else place, **mark_line(mark))
    {"lengths": _lengths, "loss": _loss, "steps": _steps, "bars": _bars}[plot.kind](axes, plot)
    return figure


def _lengths(axes: Axes, plot: Plot) -> None:
    """The seeds' points, a band over their range, and a line of medians. What lies before every mark is shaded."""
    marked = [place for mark in plot.marks for place in mark.places]
    lengths = sorted({*marked, *(length for series in plot.series for length, _ in series.points)})
    low, high = math.log10(lengths[0]), math.log10(lengths[-1])
    span = max(high - low, 0.5)
    left = low - 0.09 * span
    axes.set(xlim=(left, high + 0.09 * span), ylim=(-0.05, 1.06))
    if marked:
        axes.axvspan(left, math.log10(min(marked)), color="#f0f2f5", linewidth=0, zorder=0)

    for index, series in enumerate(plot.series):
        # Curves often coincide at 0% or 100%, so each is moved a little sideways.
        shift = (index - (len(plot.series) - 1) / 2) * span * min(0.012, 0.048 / len(plot.series))
        points, look = sorted((math.log10(length) + shift, y) for length, y in series.points), look_of(series.look)
        scores = {place: [y for x, y in points if x == place] for place, _ in points}
        lowest, highest = [min(own) for own in scores.values()], [max(own) for own in scores.values()]
        axes.plot(list(scores), [median(own) for own in scores.values()], linewidth=1.5, **look.line)
        if lowest != highest:
            axes.fill_between(list(scores), lowest, highest, color=look.colour, alpha=0.14, linewidth=0)
        axes.plot(*zip(*points, strict=True), look.marker, color=look.colour, markersize=4.5, alpha=0.75, zorder=3)

    ticks = [lengths[0]]
    for length in lengths[1:]:
        if math.log10(length / ticks[-1]) >= 0.02 * span * (len(f"{length:,}") + 1):
            ticks.append(length)
    axes.set_xticks([math.log10(length) for length in ticks], [f"{length:,}" for length in ticks], **_TEXT)
    axes.set_yticks([0, 0.25, 0.5, 0.75, 1], ["0%", "25%", "50%", "75%", "100%"], **_TEXT)


def _loss(axes: Axes, plot: Plot) -> None:
    """A loss of zero, or nearly zero, lies on the lower edge."""
    # Exponents on a linear axis cannot overflow, as the limits of a log axis do around huge losses.
    exponents = [math.log10(max(loss, _LEAST_LOSS)) for series in plot.series for _, loss in series.points if loss > 0]
    low = math.floor(min(exponents, default=-1))
    high = max(math.ceil(max(exponents, default=0)), low + 1)
    weight: dict[str, Any] = {"linewidth": 1.2} if len(plot.series) == 1 else {"linewidth": 0.8, "alpha": 0.7}
    for series in plot.series:
        steps, values = _thinned([(step, math.log10(loss) if loss > 0 else low) for step, loss in series.points])
        look = look_of(series.look)
        marker = look.marker if len(steps) == 1 else ""
        axes.plot(steps, [max(value, low) for value in values], color=look.colour, marker=marker, **weight)

    last = max(1, *(max(mark.places) for mark in plot.marks), *(series.points[-1][0] for series in plot.series))
    ticks = [int(tick) for tick in MaxNLocator(5, integer=True).tick_values(0, last) if 0 <= tick <= last]
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks], **_TEXT)
    powers = range(low, high + 1, math.ceil((high - low) / 6))
    axes.set_yticks(powers, [f"{10.0**power:g}" if abs(power) < 3 else f"1e{power}" for power in powers], **_TEXT)
    axes.set(xlim=(-0.02 * last, 1.04 * last), ylim=(low - 0.02 * (high - low), high + 0.02 * (high - low)))


def _steps(axes: Axes, plot: Plot) -> None:
    """The axis always shows 0 to 1."""
    for _, points, index in plot.series:
        look = look_of(index)
        axes.plot(*_thinned(points), linewidth=1.1, marker=look.marker if len(points) == 1 else "", **look.line)
    values = [0, 1, *(value for series in plot.series for _, value in series.points)]
    axes.set_ylim(min(values) - 0.03, 1.03 * max(values))


def _bars(axes: Axes, plot: Plot) -> None:
    width = 0.8 / len(plot.series)
    for index, (_, points, look) in enumerate(plot.series):
        places = [number - 0.4 + (index + 0.5) * width for number, _ in points]
        axes.bar(places, [value for _, value in points], width, **look_of(look).bar)
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    if 0 < len(plot.ticks) <= _MAX_NAMED_BARS:
        axes.set_xticks(range(1, len(plot.ticks) + 1), plot.ticks, **_TEXT)


def _thinned(points: Sequence[tuple[int, float]]) -> tuple[list[float], list[float]]:
    """Average neighbours, so that a long log does not make a large page."""
    size = math.ceil(len(points) / _MAX_POINTS)
    chunks = [points[start : start + size] for start in range(0, len(points), size)]
    steps = [fmean(step for step, _ in chunk) for chunk in chunks]
    return steps, [fmean(value for _, value in chunk) for chunk in chunks]


def data_uri(block: Plot | Heatmap) -> str:
    buffer = io.BytesIO()
    if isinstance(block, Heatmap):
        imsave(buffer, np.array(block.values), format="png", **HEAT)
        return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
    with matplotlib.rc_context(FIXED_IDS):
        draw_plot(block).savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = buffer.getvalue()
    return "data:image/svg+xml;base64," + base64.b64encode(svg[svg.index(b"<svg") :]).decode()
