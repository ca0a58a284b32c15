"""A report's figures as PDF and SVG, for a paper. Here, unlike on the page, a figure must hold its own legend."""

import io
import math
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Patch, PathPatch, Polygon
from matplotlib.path import Path
from matplotlib.patheffects import withStroke
from matplotlib.text import Text

from rulebound.blocks import Graph, Heatmap, Plot
from rulebound.errors import printable
from rulebound.reporting.graph_layout import RADIUS, lay_out
from rulebound.reporting.plots import FIXED_IDS, HEAT, draw_plot, look_of, mark_line

_WIDTH, _PLOT_HEIGHT, _MAP_SIDE = 5.5, 2.7, 2.5  # inches; the width is that of the text of a one-column paper
_LEGEND_LETTERS = 84  # as many as fit that width
_LONGEST_LABEL = 300  # about four lines; a longer label loses its middle
_POINTS_PER_PIXEL = 0.75  # as in CSS, so a graph is as large as on the page
_MAP_PIXELS = 300  # viewers blur an image of few pixels
_SANS, _MONO = "DejaVu Sans", "DejaVu Sans Mono"
_SETTINGS: dict[Any, Any] = {
    **FIXED_IDS,
    "pdf.fonttype": 42,  # TrueType. Publishers refuse the default, Type 3.
    "pdf.use14corefonts": False,
    "svg.fonttype": "path",
    "svg.image_inline": True,
    "savefig.bbox": "standard",
    "text.usetex": False,
    "text.parse_math": False,
}
_NO_DATES: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def figure_files(block: Plot | Heatmap | Graph) -> dict[str, bytes]:
    """The content of each file, by its suffix. The same figure always gives the same bytes."""
    with matplotlib.rc_context(_SETTINGS):
        if isinstance(block, Plot):
            figure = _plot(block)
        else:
            figure = _heatmap(block) if isinstance(block, Heatmap) else _graph(block)
        files = {}
        for suffix, metadata in _NO_DATES.items():
            figure.savefig(buffer := io.BytesIO(), format=suffix, metadata=metadata)
            files[suffix] = buffer.getvalue()
    return files


def _plot(plot: Plot) -> Figure:
    """The legend stands under the plot, and the figure grows to hold it."""
    figure, below = draw_plot(plot), 0.0
    figure.set_size_inches(_WIDTH, _PLOT_HEIGHT)
    if entries := list(_legend(plot)):
        labels = [_wrapped(label) for _, label in entries]
        columns = max(1, min(3, _LEGEND_LETTERS // (8 + max(map(len, labels)))))
        handles = [handle for handle, _ in entries]
        # A legend drops labels that begin with an underscore, so its texts are set afterwards.
        looks: dict[str, Any] = {"frameon": False, "fontsize": 8, "title_fontsize": 8, "handlelength": 3.2}
        legend = figure.legend(handles, ["-"] * len(handles), loc="lower center", ncols=columns, **looks)
        legend.set_title(plot.note)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            _write(text, label, _SANS)
        box = legend.get_window_extent()
        below = box.height / figure.dpi + 0.08
        figure.set_figwidth(max(_WIDTH, box.width / figure.dpi + 0.1))
    height = _PLOT_HEIGHT + below
    figure.set_figheight(height)
    figure.axes[0].set_position((0.12, (below + 0.45) / height, 0.865, (_PLOT_HEIGHT - 0.52) / height))
    return figure


def _legend(plot: Plot) -> Iterator[tuple[Artist, str]]:
    for look, label in {look_of(series.look): series.label for series in plot.series if series.label}.items():
        if plot.kind == "bars":
            yield Patch(**look.bar), label
        elif plot.kind == "loss":
            yield Line2D([], [], color=look.colour), label
        else:
            yield (
                Line2D([], [], marker=look.marker if plot.kind == "lengths" else "", markersize=4.5, **look.line),
                label,
            )
    yield from ((Line2D([], [], **mark_line(mark)), mark.label) for mark in plot.marks)


def _wrapped(label: str) -> str:
    label = _one_line(label)
    if len(label) > _LONGEST_LABEL:
        label = f"{label[: _LONGEST_LABEL // 2]}...{label[-_LONGEST_LABEL // 2 :]}"
    return textwrap.fill(label, _LEGEND_LETTERS - 8, break_on_hyphens=False)


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def _write(text: Text, content: str, family: str) -> None:
    """A letter that no installed TrueType font has is given by its number, and not as an empty box."""
    fonts = {letter: _font_with(letter, family) for letter in dict.fromkeys(content) if not letter.isascii()}
    text.set_text("".join(letter if fonts.get(letter, family) else f"[U+{ord(letter):04X}]" for letter in content))
    text.set_fontfamily(list(dict.fromkeys([family, *filter(None, fonts.values())])))


@cache
def _font_with(letter: str, preferred: str) -> str | None:
    regular = (font for font in font_manager.fontManager.ttflist if font.weight in (400, "normal"))
    installed = {font.name for font in regular if font.fname.lower().endswith(".ttf")}
    # Some of matplotlib's own fonts have other symbols in the places of letters, or a box for every letter.
    others = sorted(name for name in installed if not name.startswith(("cm", "STIX", "Last Resort")))
    for name in (preferred, _SANS, *others):
        with suppress(OSError, RuntimeError, ValueError):
            path = font_manager.findfont(font_manager.FontProperties(family=[name]), fallback_to_default=False)
            if font_manager.get_font(path).get_char_index(ord(letter)):
                return name
    return None


def _heatmap(heatmap: Heatmap) -> Figure:
    """One sharp square for each pair."""
    figure = Figure(figsize=(_MAP_SIDE, _MAP_SIDE))
    axes = figure.add_axes((0.22, 0.19, 0.75, 0.75))
    values = np.array(heatmap.values)
    (rows, columns), scale = values.shape, math.ceil(_MAP_PIXELS / len(values))
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    axes.imshow(values.repeat(scale, 0).repeat(scale, 1), extent=extent, interpolation="none", **HEAT)
    axes.set_xlabel("key", fontsize=9)
    axes.set_ylabel("query", fontsize=9)
    axes.locator_params(integer=True, nbins=5)
    axes.tick_params(labelsize=8)
    return figure


def _graph(graph: Graph) -> Figure:
    drawing, inch = lay_out(graph), 72 / _POINTS_PER_PIXEL
    figure = Figure(figsize=(drawing.width / inch, drawing.height / inch))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, drawing.width), ylim=(drawing.height, 0))
    axes.set_axis_off()
    for points, head, colour, width, arrow in drawing.curves:
        path = Path(points, [Path.MOVETO] + [Path.CURVE4] * (len(points) - 1))
        dashes, width = "--" if arrow.dashed else "-", width * _POINTS_PER_PIXEL
        axes.add_patch(PathPatch(path, fill=False, color=colour, linewidth=width, linestyle=dashes))
        axes.add_patch(Polygon(head, color=colour, linewidth=0))
    for centre, fill, colour in drawing.discs:
        axes.add_patch(Circle(centre, RADIUS, facecolor=fill, edgecolor=colour))
    for place, content, colour, size, weight in drawing.labels:
        text = axes.text(*place, "", color=colour, ha="center", fontsize=size * _POINTS_PER_PIXEL, fontweight=weight)
        if graph.crowded:  # its labels lie across arrows
            text.set_path_effects([withStroke(linewidth=2, foreground="white")])
        _write(text, _one_line(content), _MONO)
    return figure
