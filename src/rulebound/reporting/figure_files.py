"""A report's figures as PDF and SVG, for a paper. Here, unlike on the page, a figure must hold its own legend."""

import base64
import io
import math
import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.patches import Circle, PathPatch, Polygon, Rectangle
from matplotlib.path import Path
from matplotlib.text import Text

from rulebound.errors import printable
from rulebound.reporting.page_contents import Element, Picture
from rulebound.reporting.plots import Plot

_WIDTH, _PLOT_HEIGHT, _MAP_SIDE = 5.5, 2.7, 2.5
"""In inches. The width is that of the text of a one-column paper."""

_LEGEND_LETTERS, _LONGEST_LABEL = 84, 300
_POINTS_PER_PIXEL, _MAP_PIXELS = 0.75, 300
_SANS, _MONO = "DejaVu Sans", "DejaVu Sans Mono"
_SETTINGS: dict[Any, Any] = {
    "pdf.fonttype": 42,  # TrueType. Publishers refuse the default, Type 3.
    "pdf.use14corefonts": False,
    "svg.fonttype": "path",
    "svg.hashsalt": "rulebound",
    "svg.image_inline": True,
    "savefig.bbox": "standard",
    "text.usetex": False,
    "text.parse_math": False,
}
_NO_DATES: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
_PATH_CODES = {"M": Path.MOVETO, "L": Path.LINETO, "Q": Path.CURVE3, "C": Path.CURVE4}


def figure_files(picture: Picture, plots: Sequence[Plot]) -> dict[str, bytes]:
    """The content of each file, by its suffix. The same figure always gives the same bytes."""
    marks = picture.element.attributes
    with matplotlib.rc_context(_SETTINGS):
        if "data-plot" in marks:
            figure = _with_legend(plots[int(marks["data-plot"])])
        else:
            figure = _map(marks["src"]) if picture.element.tag == "img" else _diagram(picture.element)
        files = {}
        for suffix, metadata in _NO_DATES.items():
            figure.savefig(buffer := io.BytesIO(), format=suffix, metadata=metadata)
            files[suffix] = buffer.getvalue()
    return files


def _with_legend(plot: Plot) -> Figure:
    """The legend stands under the plot, and the figure grows to hold it."""
    figure, below = plot.figure, 0.0
    figure.set_size_inches(_WIDTH, _PLOT_HEIGHT)
    if plot.legend:
        labels = [_wrapped(label) for _, label in plot.legend]
        columns = max(1, min(3, _LEGEND_LETTERS // (8 + max(map(len, labels)))))
        handles = [handle for handle, _ in plot.legend]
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
    plot.axes.set_position((0.12, (below + 0.45) / height, 0.865, (_PLOT_HEIGHT - 0.52) / height))
    return figure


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


def _map(uri: str) -> Figure:
    """A mask or an attention map, with one square for each pair."""
    axes = Figure(figsize=(_MAP_SIDE, _MAP_SIDE)).add_axes((0.22, 0.19, 0.75, 0.75))
    pixels = imread(io.BytesIO(base64.b64decode(uri.partition(",")[2])))
    edge, scale = len(pixels) - 0.5, math.ceil(_MAP_PIXELS / len(pixels))  # viewers blur an image of few pixels
    axes.imshow(pixels.repeat(scale, 0).repeat(scale, 1), extent=(-0.5, edge, edge, -0.5), interpolation="none")
    axes.set_xlabel("key", fontsize=9)
    axes.set_ylabel("query", fontsize=9)
    axes.locator_params(integer=True, nbins=5)
    axes.tick_params(labelsize=8)
    assert isinstance(axes.figure, Figure)
    return axes.figure


def _diagram(svg: Element) -> Figure:
    """A state diagram, redrawn shape by shape from the page's SVG."""
    left, top, width, height = _numbers(svg.attributes["viewbox"])
    figure = Figure(figsize=(width * _POINTS_PER_PIXEL / 72, height * _POINTS_PER_PIXEL / 72))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(left, left + width), ylim=(top + height, top))
    axes.set_axis_off()
    for order, shape in enumerate(svg.find("path", "polygon", "circle", "rect", "text")):
        _draw_shape(axes, shape, {"font-size": svg.attributes["font-size"], **shape.attributes}, order)
    return figure


def _draw_shape(axes: Axes, shape: Element, marks: dict[str, str], order: int) -> None:
    def size(name: str) -> float:
        return float(marks.get(name, 1))

    if shape.tag == "text":
        text = axes.text(size("x"), size("y"), "", color=marks["fill"], ha="center", zorder=order)
        text.set(fontsize=size("font-size") * _POINTS_PER_PIXEL, fontweight="bold" if "font-weight" in marks else None)
        _write(text, _one_line(shape.text), _MONO)
        return
    looks: dict[str, Any] = {
        "facecolor": "none" if marks["fill"] == "none" else (marks["fill"], size("fill-opacity")),
        "edgecolor": marks.get("stroke", "none"),
        "linewidth": size("stroke-width") * _POINTS_PER_PIXEL,
        "linestyle": "--" if "stroke-dasharray" in marks else "-",
        "zorder": order,
    }
    if shape.tag == "circle":
        axes.add_patch(Circle((size("cx"), size("cy")), size("r"), **looks))
    elif shape.tag == "rect":
        axes.add_patch(Rectangle((size("x"), size("y")), size("width"), size("height"), **looks))
    elif shape.tag == "polygon":
        axes.add_patch(Polygon(_points(marks["points"]), **looks))
    else:
        stretches = re.findall("([MLQC])([^MLQC]*)", marks["d"])
        codes = [_PATH_CODES[kind] for kind, places in stretches for _ in _points(places)]
        axes.add_patch(PathPatch(Path(_points(marks["d"]), codes), **looks))


def _numbers(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"-?[\d.]+", text)]


def _points(text: str) -> list[tuple[float, float]]:
    numbers = _numbers(text)
    return list(zip(numbers[::2], numbers[1::2], strict=True))
