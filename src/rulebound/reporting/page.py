"""One self-contained HTML page for a run, or for several compared."""

import json
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import jinja2
from markupsafe import Markup

from rulebound.analysis.evaluation import FITTED, Scores
from rulebound.errors import RuleboundError
from rulebound.reporting import charts
from rulebound.reporting.groups import group_records
from rulebound.reporting.internals import read_attention, read_gates
from rulebound.reporting.masks import read_masks
from rulebound.reporting.plots import Plot, style
from rulebound.reporting.record import distinct_records
from rulebound.rules.approximate.description import approximate_tables, visible
from rulebound.rules.transducer.state_diagram import RADIUS
from rulebound.rules.transducer.traced_row import show_machine
from rulebound.rules.window.alignment import read_alignment
from rulebound.runs.run import Run
from rulebound.tasks.task import LOSSES
from rulebound.version import __version__


def render_report(
    runs: Sequence[Run],
    *,
    title: str | None = None,
    published: Sequence[tuple[str, str]] = (),
    programs: Mapping[str, Scores] | None = None,
    tables: Sequence[Any] = (),
    plots: list[Plot] | None = None,
) -> str:
    """The page's HTML, which loads nothing and has no script. Several runs are compared.

    `published` holds pairs of a claim and its source, which are shown apart from what was measured.
    `programs` holds the scores of compiled programs on the same splits, by name. Further `tables` each have a `title`,
    `columns`, `rows` and a `note`. `plots` receives those that are drawn, in the order of their `data-plot`.
    """
    if not runs and not tables:
        raise RuleboundError("A report needs at least one run.")
    records = distinct_records(runs)
    template = _environment(plots).get_template({0: "page.html", 1: "run.html"}.get(len(records), "comparison.html"))
    return _encodable(
        template.render(
            records=records,
            groups=group_records(records),
            title=title,
            published=published,
            programs=programs,
            tables=tables,
        )
    )


def render_audit(audit: Mapping[str, Any]) -> str:
    return _encodable(
        _environment().get_template("audit.html").render(audit=audit, programs=None, published=(), tables=())
    )


def _encodable(page: str) -> str:
    # A folder's name may hold bytes that are not text, and the page must still be writable as UTF-8.
    return page.encode(errors="backslashreplace").decode()


def _environment(plots: list[Plot] | None = None) -> jinja2.Environment:
    def keep(plot: Plot) -> int:
        if plots is not None:
            plots.append(plot)
        return next(numbers)

    def datum(value: float, style: str, *arguments: str) -> Markup:
        """A number as the filter `style` shows it, with its exact value for a table's CSV."""
        shown = environment.filters[style](value, *arguments)
        return Markup('<data value="{}">{}</data>').format(json.dumps(value), shown)

    numbers = count()
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rulebound.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        datum=datum,
        percent=_percent,
        score=_score,
        shown=repr,
        visible=visible,
        whole="{:,.0f}".format,
        seconds="{:,.1f}".format,
        number="{:.4g}".format,
        setting=lambda value: json.dumps(value, ensure_ascii=False),
    )
    environment.globals.update(
        approximate_tables=approximate_tables,
        charts=charts,
        keep=keep,
        style=style,
        read_gates=read_gates,
        read_masks=read_masks,
        losses=LOSSES,
        read_alignment=read_alignment,
        read_attention=read_attention,
        machine_of=lambda run: getattr(run.task.layout, "rule", None),
        rule_in_words=lambda run: run.rule.words(run.verdict),
        show_machine=show_machine,
        state_radius=RADIUS,
        fitted=FITTED,
        version=__version__,
    )
    return environment


def _score(value: float, metric: str) -> str:
    return f"{value:.3g}" if metric in LOSSES else _percent(value)


def _percent(share: float) -> str:
    """Only a perfect score reads 100%, and only no success at all reads 0%."""
    if 0.999 < share < 1:
        return ">99.9%"
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{100 * share:.1f}".removesuffix(".0") + "%"
