"""The manual's pages, read as plain Markdown."""

import re
from typing import NamedTuple

from helpers import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
TUTORIALS = [DOCS / name for name in ("own-file.md", "own-idea.md", "pretrained.md")]  # these show their output

_FENCE = re.compile(
    r"^(?:<!-- (?P<note>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```$", re.DOTALL | re.MULTILINE
)


class Block(NamedTuple):
    """`note` is the comment on the line above it, and `file` the name after a "Save this as" that leads up to it."""

    language: str
    code: str
    note: str
    file: str | None


def page_id(page):
    return page.relative_to(ROOT).as_posix()


def read_blocks(text):
    found = []
    for match in _FENCE.finditer(text):
        saved = re.search(r"[Ss]ave this as\s+`([^`]+)`:\s*$", text[: match.start()])
        found.append(Block(match["language"], match["code"], match["note"] or "", saved and saved[1]))
    return found


def blocks(page, language):
    return [block.code for block in read_blocks(page.read_text()) if block.language == language]


def prose(page):
    return _FENCE.sub("", page.read_text())


def anchor_of(heading):
    """As GitHub makes it, without punctuation."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def sections(page):
    """The text under each heading, up to the next one of any rank, by anchor."""
    text = page.read_text()
    hidden = _FENCE.sub(lambda match: " " * len(match[0]), text)  # a comment in code is no heading
    headings = list(re.finditer(r"^#+ (.*)", hidden, re.MULTILINE))
    ends = [heading.start() for heading in headings[1:]] + [len(text)]
    return {anchor_of(heading[1]): text[heading.end() : end] for heading, end in zip(headings, ends, strict=True)}


def follow(page, link):
    """The file and the anchor that a link on this page leads to."""
    target, _, anchor = link.partition("#")
    return (page.parent / target).resolve() if target else page, anchor
