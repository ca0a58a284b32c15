"""One self-contained HTML page for a run, or for several compared."""

from collections.abc import Sequence

import jinja2

from rulebound.training.run import Run


def render_report(runs: Sequence[Run], *, title: str | None = None, published: Sequence[tuple[str, str]] = ()) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("rulebound.reporting"), autoescape=True)
    return environment.get_template("page.html").render(runs=runs, title=title or "Report", published=published)
