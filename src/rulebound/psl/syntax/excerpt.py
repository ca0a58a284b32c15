"""Messages that point into a program's text: the place, the cause, the source line and a caret."""

from collections.abc import Collection
from functools import cached_property

from rich.cells import cell_len

from rulebound.errors import RuleboundError, printable
from rulebound.files import split_lines
from rulebound.psl.ir import Place
from rulebound.settings import suggest

_SHOWN = 120  # characters of a source line, around the fault
_LONGEST_SUGGESTION = 60  # characters of a name; comparing longer ones is slow


class Listing:
    """A program's name and text."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text

    @cached_property
    def lines(self) -> list[str]:
        return split_lines(self.text)

    def describe(self, place: Place, message: str) -> str:
        if not place.line:
            return f"{self.name}: {message}"
        heading = f"{self.name}, line {place.line}, column {place.column}: {message}"
        if not self.text or place.line > len(self.lines):
            return heading
        line, column = self.lines[place.line - 1], place.column - 1
        start = max(0, min(column - _SHOWN // 2, len(line) - _SHOWN))
        before = ("..." if start else "") + _visible(line[start:column])
        after = _visible(line[column : start + _SHOWN]) + ("..." if start + _SHOWN < len(line) else "")
        return f"{heading}\n    {(before + after).rstrip()}\n    {' ' * cell_len(before)}^"

    def error(self, place: Place, message: str) -> RuleboundError:
        return RuleboundError(self.describe(place, message))


def nearest(wrong: str, known: Collection[str]) -> str:
    """`suggest` for names from a file, which may be unprintable or so long that comparing them is slow."""
    if len(wrong) > _LONGEST_SUGGESTION:
        return ""
    return suggest(wrong, [name for name in known if len(name) <= _LONGEST_SUGGESTION and name.isprintable()])


def _visible(text: str) -> str:
    """A tab is one column in PSL, so it is shown as one space."""
    return printable(text.replace("\t", " "))
