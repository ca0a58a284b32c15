"""Rivals: simple rules of the kind that people have in mind, which fit all rows of a file as well as the one found.

They only ever raise or lift a doubt. No answer comes from them.
"""

import re
import string
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from rulebound.errors import quote

Step = tuple[str, ...]
"""The name of an edit or a test, and its arguments."""

_WORDS = re.compile(r"[^\W_]+")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_CLOSING = {"(": ")", "[": "]", "{": "}", "<": ">"}


def _without_prefix(text: str, *prefixes: str) -> str:
    return next((text.removeprefix(prefix) for prefix in prefixes if text.startswith(prefix)), text)


def _without_suffix(text: str, *suffixes: str) -> str:
    return next((text.removesuffix(suffix) for suffix in suffixes if text.endswith(suffix)), text)


def _camel_case(text: str) -> str:
    words = _WORDS.findall(text.lower())
    return "".join([*words[:1], *map(str.capitalize, words[1:])])


def _is_balanced(text: str) -> bool:
    waiting = []
    for symbol in text:
        if symbol in _CLOSING:
            waiting.append(_CLOSING[symbol])
        elif symbol in _CLOSING.values() and (not waiting or waiting.pop() != symbol):
            return False
    return not waiting


def number_in(text: str) -> Decimal | None:
    """The first number in a text. A comma in it groups digits."""
    found = _NUMBER.search(text.replace(",", ""))
    return None if found is None else Decimal(found[0])


def _is_at_least(text: str, least: str) -> bool:
    number = number_in(text)
    return number is not None and number >= int(least)


# The name of each edit and test also says what it does, with a {} for each argument or a {all} for any number of them.
EDITS: dict[str, Callable[..., str]] = {
    "remove a leading {all}": _without_prefix,
    "remove a final {all}": _without_suffix,
    "keep what follows the first {}": lambda text, mark: text.split(mark, 1)[-1],
    "keep what follows the last {}": lambda text, mark: text.rsplit(mark, 1)[-1],
    "keep what precedes the first {}": lambda text, mark: text.split(mark, 1)[0],
    "keep what precedes the last {}": lambda text, mark: text.rsplit(mark, 1)[0],
    "drop the first {count} characters": lambda text, count: text[int(count) :],
    "drop the last {count} characters": lambda text, count: text[: -int(count)],
    "keep the first {count} characters": lambda text, count: text[: int(count)],
    "keep the last {count} characters": lambda text, count: text[-int(count) :],
    "write in lower case": str.lower,
    "write in upper case": str.upper,
    "capitalise every run of letters": str.title,
    "capitalise every word": string.capwords,
    "capitalise the first letter": str.capitalize,
    "write in camel case": _camel_case,
    "keep the digits": lambda text: "".join(filter(str.isdigit, text)),
    "keep the letters": lambda text: "".join(filter(str.isalpha, text)),
    "keep each word's initial, followed by {}": lambda text, mark: "".join(word[0] + mark for word in text.split()),
    "join the words and numbers with {}": lambda text, mark: mark.join(_WORDS.findall(text)),
    "replace every {} with {}": lambda text, old, new: text.replace(old, new),
    "replace the first {} with {}": lambda text, old, new: text.replace(old, new, 1),
    "put {} between a small letter and a capital": lambda text, mark: mark.join(re.split("(?<=[a-z])(?=[A-Z])", text)),
    "strip the zeros before a number": lambda text: re.sub(r"(?<![\d.])0+(?=\d)", "", text),
    "fill with zeros to {count} characters": lambda text, count: text.zfill(int(count)),
    "put {} before it and {} after it": lambda text, before, after: before + text + after,
}
TESTS: dict[str, Callable[..., bool]] = {
    "begins with {}": str.startswith,
    "ends with {}": str.endswith,
    "holds {}": lambda text, part: part in text,
    "holds the word {}": lambda text, word: word in _WORDS.findall(text),
    "is one string twice": lambda text: text == text[: len(text) // 2] * 2,
    "reads the same backwards": lambda text: text == text[::-1],
    "has balanced brackets": _is_balanced,
    "is in ascending order": lambda text: list(text) == sorted(text),
    "repeats no character": lambda text: len(set(text)) == len(text),
    "begins as it ends": lambda text: text[:1] == text[-1:],
    "has as many {} as {}": lambda text, one, other: text.count(one) == text.count(other),
    "has more {} than {}": lambda text, one, other: text.count(one) > text.count(other),
    "has {count} characters": lambda text, count: len(text) == int(count),
    "has at least {count} characters": lambda text, count: len(text) >= int(count),
    "has a number of at least {count}": _is_at_least,
}


def _step_in_words(step: Step) -> str:
    name, *arguments = step
    quoted = list(map(quote, arguments))
    words = name.format(*quoted, all=" or ".join(quoted), count="".join(arguments))
    return words.replace(" 1 characters", " 1 character")


@dataclass(frozen=True)
class Edits:
    """A rival that makes the answer from the input in a few steps."""

    steps: tuple[Step, ...]

    def answer(self, text: str) -> str:
        for name, *arguments in self.steps:
            text = EDITS[name](text, *arguments)
        return text

    def __str__(self) -> str:
        return ", then ".join(map(_step_in_words, self.steps)) or "copy the input"


@dataclass(frozen=True)
class Condition:
    """A rival that answers `passed` if the input passes a test, and otherwise `failed`."""

    test: Step
    passed: str
    failed: str

    def answer(self, text: str) -> str:
        name, *arguments = self.test
        return self.passed if TESTS[name](text, *arguments) else self.failed

    def __str__(self) -> str:
        return f"{quote(self.passed)} if the input {_step_in_words(self.test)}"


@dataclass(frozen=True)
class Invariant:
    """A test that every row with one answer passes. The rule found, with that test added, fits the rows too."""

    test: Step
    label: str

    def doubt(self, text: str, answer: str) -> str | None:
        name, *arguments = self.test
        if answer != self.label or TESTS[name](text, *arguments):
            return None
        return f"every row with the answer {quote(answer)} has an input that {_step_in_words(self.test)}"


def disagreement(rival: object, theirs: str) -> str:
    return f"another rule fits every row and answers {quote(theirs)}: {rival}"
