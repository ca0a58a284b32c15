"""One self-contained HTML page for a run, or for several compared.

The templates hold the order of a page and its prose. Its tables and figures are blocks, which `blocks.html` renders.
"""

import json
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from functools import cache
from typing import Any

import jinja2

from rulebound.analysis.evaluation import FITTED, Scores
from rulebound.blocks import Block, Code, cell_of, percent
from rulebound.errors import RuleboundError
from rulebound.reporting import charts, internals, plots
from rulebound.reporting import tables as measured
from rulebound.reporting.graph_layout import RADIUS, lay_out
from rulebound.reporting.groups import group_records
from rulebound.reporting.paper_folder import Shown
from rulebound.reporting.record import distinct_records
from rulebound.runs.run import Run
from rulebound.tasks.task import LOSSES
from rulebound.version import __version__

_SHOWN: ContextVar[list[Shown]] = ContextVar("shown")  # of the page that is being rendered


def render_report(
    runs: Sequence[Run],
    *,
    title: str | None = None,
    published: Sequence[tuple[str, str]] = (),
    programs: Mapping[str, Scores] | None = None,
    tables: Sequence[Block] = (),
    first_tables: Sequence[Block] = (),
    shown: list[Shown] | None = None,
) -> str:
    """The page's HTML, which loads nothing and has no script. Several runs are compared.

    `published` holds pairs of a claim and its source, which are shown apart from what was measured.
    `programs` holds the scores of compiled programs on the same splits, by name.
    `tables` follow what the runs measured, and `first_tables` open the page.
    `shown` receives the page's tables and figures, in its order.
    """
    if not (runs or tables or first_tables):
        raise RuleboundError("A report needs at least one run.")
    records = distinct_records(runs)
    template = "run.html" if len(records) == 1 and not first_tables else "comparison.html" if records else "page.html"
    further = {"title": title, "published": published, "programs": programs, "further_tables": tables}
    further["first_tables"] = first_tables
    return _render(template, [] if shown is None else shown, records=records, groups=group_records(records), **further)


def render_audit(audit: Mapping[str, Any]) -> str:
    return _render("audit.html", [], audit=audit, programs=None, published=(), further_tables=(), first_tables=())


def _render(template: str, shown: list[Shown], **values: Any) -> str:
    token = _SHOWN.set(shown)
    try:
        page = _environment().get_template(template).render(values)
    finally:
        _SHOWN.reset(token)
    # A folder's name may hold bytes that are not text, and the page must still be writable as UTF-8.
    return page.encode(errors="backslashreplace").decode()


@cache  # compiling the templates takes as long as filling them
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rulebound.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=["jinja2.ext.do"],
    )
    environment.tests["code"] = lambda text: isinstance(text, Code)
    environment.filters.update(
        cell=cell_of,
        kind=lambda block: type(block).__name__,
        percent=percent,
        quoted=repr,
        whole="{:,.0f}".format,
        number="{:.4g}".format,
        setting=lambda value: json.dumps(value, ensure_ascii=False),
    )
    environment.globals.update(
        charts=charts,
        internals=internals,
        plots=plots,
        tables=measured,
        keep=lambda block, arm: _SHOWN.get().append(Shown(block, arm)),
        lay_out=lay_out,
        radius=RADIUS,
        fitted=FITTED,
        losses=LOSSES,
        version=__version__,
    )
    return environment
