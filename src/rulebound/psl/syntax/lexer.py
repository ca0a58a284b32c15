"""Text to tokens. No word is reserved, so what a token means is left to the grammar."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rulebound.errors import quote
from rulebound.psl.ir import Place
from rulebound.psl.syntax.excerpt import Listing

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

NO_ARITHMETIC = "There is no arithmetic: to add or subtract 1, use @pos_increment or @pos_decrement."
NO_OR = "There is no 'or': use 'in [...]', or one production for each case."
_INSTEAD = {
    **dict.fromkeys("<>", "Tests are ==, != and in; to look only left or right, use causal_attn."),
    **dict.fromkeys("+-", NO_ARITHMETIC),
    "&": "Join tests with 'and'.",
    "|": NO_OR,
}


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
        previous = ""
        for match in _TOKEN.finditer(line):
            kind, text = str(match.lastgroup), match.group()
            if kind == "stray":
                raise listing.error(Place(number, match.start() + 1), _explain_stray(text, previous))
            if kind == "string":
                text = text[1:-1].replace("\\" + text[0], text[0])
            previous = text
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


def _explain_stray(letter: str, previous: str) -> str:
    if letter in "\"'":
        return f"this string does not end on its line. Close it with {letter}; note that \\{letter} does not close it."
    if letter in "\u2018\u2019\u201c\u201d":
        return f"{quote(letter)} is a curly quote. Use \" or '."
    # After a register it was meant as an operator; elsewhere, as a symbol.
    advice = _INSTEAD[letter] if previous == "]" and letter in _INSTEAD else "Put it in quotes, or remove it."
    return f"{quote(letter)} can stand only in a string or a comment. {advice}"
