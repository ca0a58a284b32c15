"""Text to tokens. No word is reserved, so what a token means is left to the grammar."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rulebound.errors import quote
from rulebound.psl.excerpt import Listing
from rulebound.psl.ir import Place

_TOKEN = re.compile(
    r"""
      (?P<word>    [A-Za-z_][A-Za-z0-9_]* )
    | (?P<number>  -?[0-9.]+ )
    | (?P<mark>    == | != | [=:,()\[\]{}@] )
    | (?P<string>  " (?: [^"\\] | \\" | \\(?!") )* " | ' (?: [^'\\] | \\' | \\(?!') )* ' )
    | (?P<comment> (?: \# | // ) .* )
    | (?P<stray>   [^\s\\] )
    """,
    re.VERBOSE,
)


class Lexeme(NamedTuple):
    """`kind` is word, number, mark, string or comment. A string's `text` has lost its quotes.

    `stop` is the column after the last character, and `indent` belongs to the whole line.
    """

    kind: str
    text: str
    line: int
    column: int
    stop: int
    indent: int

    @property
    def place(self) -> Place:
        return Place(self.line, self.column)


def scan(listing: Listing) -> Iterator[Lexeme]:
    """All tokens and comments, in order."""
    for number, line in enumerate(listing.lines, 1):
        indent = len(line) - len(line.lstrip())
        for match in _TOKEN.finditer(line):
            kind, text = str(match.lastgroup), match.group()
            if kind == "stray":
                raise listing.error(Place(number, match.start() + 1), _explain_stray(text))
            if kind == "string":
                text = text[1:-1].replace("\\" + text[0], text[0])
            yield Lexeme(kind, text, number, match.start() + 1, match.end() + 1, indent)


def comments_above(lexemes: list[Lexeme]) -> dict[int, str]:
    """For each line of code directly below lines of nothing but comment, their text without the markers."""
    found = {}
    run: list[str] = []
    line = 0
    for lexeme in lexemes:
        if lexeme.line == line:
            continue
        if lexeme.line != line + 1:
            run = []
        line = lexeme.line
        if lexeme.kind == "comment":
            run += lexeme.text.lstrip("#/").split()
        elif run:
            found[line], run = " ".join(run), []
    return found


def _explain_stray(letter: str) -> str:
    if letter in "\"'":
        return f"this string does not end on its line. Close it with {letter}; note that \\{letter} does not close it."
    return f"{quote(letter)} can stand only in a string or a comment. Put it in quotes, or remove it."
