"""Called by MkDocs: adds the docstrings to the API reference's plain files, and keeps the site free of the network."""

import logging
import re
from typing import Any

ROW = re.compile(r"^\| `(?P<name>[\w.]+)` \| (?P<purpose>.+) \| (?P<example>\[.+\]\((?P<link>.+)\)) \|$", re.MULTILINE)
"""A public name, what it is for, and a link to a section that uses it."""

MEMBERS = {
    "ColumnTask": [],
    "Coordinates": ["is_symbol", "in_prompt"],
    "Format": [],
    "PositionScheme": ["setup", "number", "draw", "augment", "embedding", "rotation", "score_bias"],
    "Readout": [],
    "Run": ["predict", "answers", "rank", "evaluate", "certify", "inspect", "results", "metrics", "settings"],
    "Task": ["vocabulary", "sample", "splits", "locate", "predict", "score"],
    "TextTask": ["symbols", "spaced", "limit"],
    "Transformer": ["forward", "prepare"],
}
"""For classes most of whose methods serve the library itself, the ones that a user calls or overrides."""


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Each row's name becomes a link to its entry, and the entries follow the tables."""
    rows = list(ROW.finditer(markdown)) if page.file.src_uri.startswith("reference/") else []
    if not rows:
        return markdown
    linked = ROW.sub(r"| [`\g<name>`][rulebound.\g<name>] | \g<purpose> | \g<example> |", markdown)
    return "\n\n".join([linked, "## In detail", *(_entry(row["name"], row["example"]) for row in rows)])


def on_post_page(output: str, page: Any, **_: Any) -> str:
    """A page that would fetch anything gets a warning, which fails a strict build."""
    for address in re.findall(r"""(?:\bsrc|<link[^>]*\bhref)=["']((?:https?:)?//[^"']*)""", output):
        logging.getLogger("mkdocs.hooks").warning("%s fetches %s", page.file.src_uri, address)
    # A table's cell needs a backslash before a bar, which Python-Markdown leaves standing in code.
    return re.sub(r"<t[dh]>.*</t[dh]>", lambda cell: cell[0].replace("\\|", "|"), output)


def _entry(name: str, example: str) -> str:
    options = f"\n    options:\n      members: {MEMBERS[name]}" if name in MEMBERS else ""
    return f"::: rulebound.{name}{options}\n\nExample of `{name}`: {example}."
