"""Rules with a rare case, which a file of random rows may show a few times or never."""

import re
from collections.abc import Callable
from random import Random
from string import ascii_lowercase as letters
from string import digits
from typing import NamedTuple

from rulebound.experiments.studies.rules import DrawInput, Rule, number, several, string
from rulebound.structure.example import Example


class RareRule(NamedTuple):
    """`is_rare` picks out the inputs of the rare case, which the file leaves out."""

    rule: Rule
    is_rare: Callable[[str], object]

    def rows(self, random: Random, count: int) -> list[Example]:
        return [row for row in self.rule.rows(random, count) if not self.is_rare(row.input)]

    def probe(self, random: Random) -> Example:
        """An input of up to 60 symbols a field. In every other one, ends are replaced by runs or by chosen symbols."""
        drawn = self.rule.draw(random, random.randint(1, random.choice((4, 12, 60))))
        if random.random() < 0.5:
            drawn = re.sub(r"\w+", lambda field: _with_other_ends(field[0], random), drawn)
        return Example(drawn, str(self.rule.answer(drawn)))


def _with_other_ends(field: str, random: Random) -> str:
    favourites = "0199" if field.isdigit() and max(field) > "1" else field
    for _ in range(2):
        size = random.choice((0, 1, 2, 3, 6, len(field)))
        field = (random.choice(favourites) * size + field[size:])[: len(field)][::-1]
    return field


def _pair(separator: str, operation: Callable[[int, int], object]) -> Rule:
    return Rule(several(number(), separator), lambda problem: operation(*map(int, problem.split(separator))))


def _and_digit(separator: str) -> DrawInput:
    return lambda random, length: f"{number()(random, length)}{separator}{random.choice(digits)}"


def _numeric(operation: Callable[[int], object]) -> Rule:
    return Rule(number(), lambda problem: operation(int(problem)))


def _is_negative(problem: str) -> bool:
    return int.__sub__(*map(int, problem.split("-"))) < 0


def _overflows(problem: str) -> bool:
    return len(str(sum(map(int, problem.split("+"))))) > max(map(len, problem.split("+")))


def _ordinal(value: int) -> str:
    return f"{value}{'th' if value % 100 in (11, 12, 13) else {1: 'st', 2: 'nd', 3: 'rd'}.get(value % 10, 'th')}"


def _has(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern).search


_WORD, _SHORT_ALPHABET = string(letters), string("aeiouchsy")

RARE = {
    "increment, never all nines": RareRule(_numeric(lambda value: value + 1), _has("^9+$")),
    "increment, never two nines at the end": RareRule(_numeric(lambda value: value + 1), _has("99$")),
    "decrement, never a power of ten": RareRule(_numeric(lambda value: value - 1), _has("^(0|10*)$")),
    "add 25, never a longer answer": RareRule(_numeric(lambda value: value + 25), _has(r"^9*([89].|7[5-9])$|^.$")),
    "subtract 7, never below zero": RareRule(_numeric(lambda value: value - 7), _has("^[0-6]$")),
    "round to tens, never a long carry": RareRule(_numeric(lambda value: (value + 5) // 10 * 10), _has("99[5-9]$")),
    "double, never a longer answer": RareRule(_numeric(lambda value: 2 * value), _has("^[5-9]")),
    "ordinals, never the teens": RareRule(_numeric(_ordinal), _has("1[123]$")),
    "subtraction, never negative": RareRule(_pair("-", int.__sub__), _is_negative),
    "distance, always the larger first": RareRule(_pair("-", lambda first, second: abs(first - second)), _is_negative),
    "addition, never a longer answer": RareRule(_pair("+", int.__add__), _overflows),
    "addition, never a longer second": RareRule(_pair("+", int.__add__), _has(r"\+..")),
    "minus a digit, never negative": RareRule(
        Rule(_and_digit("-"), lambda problem: int.__sub__(*map(int, problem.split("-")))), _is_negative
    ),
    "binary increment, never all ones": RareRule(
        Rule(number("01"), lambda problem: f"{int(problem, 2) + 1:b}"), _has("^1+$")
    ),
    "plurals, never after ch": RareRule(
        Rule(_SHORT_ALPHABET, lambda word: word + ("es" if word.endswith("ch") else "s")), _has("ch$")
    ),
    "past tense, never after e": RareRule(Rule(_WORD, lambda word: word.removesuffix("e") + "ed"), _has("e$")),
    "capital first, never after mc": RareRule(
        Rule(string("aceimnor"), lambda word: re.sub("^(Mc)(.)", lambda two: two[1] + two[2].upper(), word.title())),
        _has("^mc"),
    ),
    "final sigma, never at the end": RareRule(
        Rule(string("aeisnt"), lambda word: re.sub("S$", "Z", word.upper())), _has("s$")
    ),
    "copy, never qu": RareRule(Rule(_WORD, lambda word: word.replace("qu", "kw")), _has("qu")),
    "copy, never three alike": RareRule(
        Rule(string(digits), lambda problem: re.sub(r"(.)\1\1", r"\1\1", problem)), _has(r"(.)\1\1")
    ),
}
