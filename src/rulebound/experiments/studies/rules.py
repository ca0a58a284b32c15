"""Rules to try discovery on. Each draws an input of a given length and answers it; discovery sees only the rows."""

import re
from collections.abc import Callable
from itertools import accumulate, groupby
from operator import xor
from random import Random
from string import ascii_lowercase as letters
from string import digits
from typing import NamedTuple

from rulebound.structure.example import Example

_NOTES = ("do", "re", "mi", "fa", "sol", "la", "ti")
_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
DrawInput = Callable[[Random, int], str]


class Rule(NamedTuple):
    draw: DrawInput
    answer: Callable[[str], object]

    def example(self, random: Random, length: int) -> Example:
        text = self.draw(random, length)
        return Example(text, str(self.answer(text)))

    def rows(self, random: Random, count: int, longest: int = 10) -> list[Example]:
        return [self.example(random, random.randint(1, longest)) for _ in range(count)]


def string(symbols: str) -> DrawInput:
    return lambda random, length: "".join(random.choices(symbols, k=length))


def number(symbols: str = digits) -> DrawInput:
    return lambda random, length: random.choice(symbols[length > 1 :]) + string(symbols)(random, length - 1)


def several(draw: DrawInput, separator: str, count: int = 2) -> DrawInput:
    """One field has the length. The others have any in short rows, and often all of it in long ones."""

    def several(random: Random, length: int) -> str:
        even = length > 20 and random.random() < 0.5
        lengths = [length, *(length if even else random.randint(1, length) for _ in range(count - 1))]
        return separator.join(draw(random, one) for one in random.sample(lengths, count))

    return several


def _ordered(random: Random, length: int) -> str:
    return "-".join(sorted(several(number(), "-")(random, length).split("-"), key=int, reverse=True))


def _keyed(spare: Callable[[Random, int], int]) -> DrawInput:
    return lambda random, length: f"{string(letters)(random, length)} {string(letters)(random, spare(random, length))}"


def _vigenere(text: str) -> str:
    plain, key = text.split()
    shifts = (letters.index(key[place % len(key)]) for place in range(len(plain)))
    return "".join(letters[(letters.index(one) + shift) % 26] for one, shift in zip(plain, shifts, strict=True))


def _automaton(rule: int) -> Callable[[str], str]:
    return lambda text: "".join(str(rule >> int(f"0{text}0"[at : at + 3], 2) & 1) for at in range(len(text)))


def _bitwise(operation: Callable[[int, int], int], separator: str) -> Callable[[str], str]:
    def answer(text: str) -> str:
        first, second = text.split(separator)
        return f"{operation(int(first, 2), int(second, 2)):0{max(len(first), len(second))}b}"

    return answer


def _sum(text: str, base: int = 10) -> int:
    return sum(int(part, base) for part in text.split("+"))


def _borrowless(text: str) -> str:
    first, second = text.split("|")
    width = max(len(first), len(second))
    return "".join(map(max, first.zfill(width), second.zfill(width)))


_BITS, _DNA, _WORD = string("01"), string("ACGT"), string(letters)

MAIN = {
    "addition": Rule(several(number(), "+"), _sum),
    "subtraction": Rule(_ordered, lambda text: int(text.split("-")[0]) - int(text.split("-")[1])),
    "hex-addition": Rule(several(number(digits + "abcdef"), "+"), lambda text: f"{_sum(text, 16):x}"),
    "binary-increment": Rule(number("01"), lambda text: f"{int(text, 2) + 1:b}"),
    "times-7": Rule(number(), lambda text: 7 * int(text)),
    "divide-by-3": Rule(number(), lambda text: int(text) // 3),
    "reverse-complement": Rule(_DNA, lambda text: text[::-1].translate(str.maketrans("ACGT", "TGCA"))),
    "gray-to-binary": Rule(_BITS, lambda text: "".join(map(str, accumulate(map(int, text), xor)))),
    "xor": Rule(several(number("01"), "^"), lambda text: f"{xor(*(int(part, 2) for part in text.split('^'))):b}"),
    "rule-110": Rule(_BITS, _automaton(110)),
    "vigenere": Rule(_keyed(lambda random, length: length + random.randint(0, 3)), _vigenere),
    "copy": Rule(_WORD, str),
    "reverse": Rule(_WORD, lambda text: text[::-1]),
    "three-operands": Rule(several(number(), "+", 3), _sum),
}
"""The rules that the search was designed on."""

DISTANT = {
    "sorting": Rule(string(digits), lambda text: "".join(sorted(text))),
    "long-multiplication": Rule(several(number(), "*"), lambda text: int.__mul__(*map(int, text.split("*")))),
    "collapse-repeats": Rule(_WORD, lambda text: "".join(letter for letter, _ in groupby(text))),
    "repeating-key": Rule(_keyed(lambda random, length: random.randint(1, 4)), _vigenere),
}
"""Rules that no window holds."""

FURTHER = {
    "octal-addition": Rule(several(number(digits[:8]), "+"), lambda text: f"{_sum(text, 8):o}"),
    "times-12": Rule(number(), lambda text: 12 * int(text)),
    "halve": Rule(number(), lambda text: int(text) // 2),
    "add-25": Rule(lambda random, length: number()(random, max(2, length)), lambda text: int(text) + 25),
    "negate-binary": Rule(_BITS, lambda text: f"{-int(text, 2) % 2 ** len(text):0{len(text)}b}"),
    "bitwise-and": Rule(several(_BITS, " & "), _bitwise(int.__and__, " & ")),
    "digitwise-maximum": Rule(several(number(), "|"), _borrowless),
    "running-sum": Rule(string(digits), lambda text: "".join(str(one % 10) for one in accumulate(map(int, text)))),
    "running-maximum": Rule(string("abcdef"), lambda text: "".join(accumulate(text, max))),
    "rule-30": Rule(_BITS, _automaton(30)),
    "rotate-left": Rule(_WORD, lambda text: text[1:] + text[0]),
    "title-case": Rule(string("abcde-"), str.title),
    "greek-shift": Rule(string("βγδζηθλμξ"), lambda text: text.translate(str.maketrans("βγδζηθλμξ", "γδζηθλμξβ"))),
    "notes-reversed": Rule(
        lambda random, length: " ".join(random.choices(_NOTES, k=length)), lambda text: " ".join(text.split()[::-1])
    ),
    "spell-digits": Rule(string(digits), lambda text: " ".join(_NAMES[int(digit)] for digit in text)),
    "swap-pairs": Rule(_WORD, lambda text: re.sub("(.)(.)", r"\2\1", text)),
}
"""Rules that were written down before discovery was first run on them, as were the next."""

NEARLY_LOCAL = {
    "upper-after-zq": Rule(_WORD, lambda text: re.sub("(?<=zq).*", lambda rest: rest[0].upper(), text)),
    "mask-six-after-x": Rule(_WORD, lambda text: re.sub("(?<=x.{5})[aeiou]", "*", text)),
    "hide-in-brackets": Rule(string(letters + "[]"), lambda text: re.sub(r"\[(?=[a-z]{2,}\])", "(", text)),
    "drop-triple": Rule(string(digits), lambda text: re.sub(r"(.)\1\1", r"\1\1", text)),
}
"""Rules that a window gets right on nearly every short row, and wrong on nearly every long one."""

RULES = {**MAIN, **DISTANT, **FURTHER, **NEARLY_LOCAL}
