"""The errors that bad input raises, and safe quoting of users' text inside them."""

import warnings
from typing import Any


class RuleboundError(ValueError):
    """Bad input. The message names the cause and the place; the command prints it and exits with 2."""


class InputError(RuleboundError):
    """One of several inputs is bad.

    Attributes:
        index: Which input it is, counted from 0, so that a caller can name the line that it came from.
        reason: What is wrong with it.
    """

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(index, reason)
        self.index = index
        self.reason = reason

    def __str__(self) -> str:
        return f"input {self.index + 1}: {self.reason}"


class NoRuleError(RuleboundError):
    """The verdict `refused`: no rule was found in the examples, and no run written. The command exits with 1."""


class DoubtError(InputError):
    """An answer is withheld, since the rows that its run learned from do not vouch for it. The command exits with 1."""


class UnsafeRepairError(RuleboundError):
    """New embedding rows would disturb ordinary text, so nothing was changed. The command exits with 1.

    Attributes:
        effect: The measures of how far the model's predictions would have moved.
    """

    def __init__(self, reason: str, effect: dict[str, Any]) -> None:
        super().__init__(reason, effect)
        self.effect = effect

    def __str__(self) -> str:
        return str(self.args[0])


class RuleboundWarning(UserWarning):
    """Something that a user should know, though the work goes on. The command prints it to standard error."""


def warn(message: str) -> None:
    warnings.warn(message, RuleboundWarning, stacklevel=2)


def missing_extra(what: str, extra: str) -> RuleboundError:
    return RuleboundError(f'{what} needs the extra {extra}. In rulebound\'s folder, run: pip install ".[{extra}]"')


def first_line(error: BaseException) -> str:
    """What another library's error says, without the advice and traces that follow."""
    return str(error).strip().partition("\n")[0]


def quote(text: str, limit: int = 40) -> str:
    """Quote text for a message, with control characters escaped and the middle of a long text left out."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}...{text[-(limit // 2) :]}"
    return repr(text)


def printable(text: str) -> str:
    """Escape whatever a terminal would obey instead of show. Line breaks stay."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1] for letter in text)
