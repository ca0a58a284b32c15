"""Rules for each kind of hypothesis that reaches beyond a plain machine. None is a task of the Chomsky benchmark."""

import re
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from random import Random
from string import ascii_lowercase as letters
from string import digits

from rulebound.experiments.studies.rules import Rule, several, string


def _lowest_first(combine: Callable[..., int], text: str) -> str:
    return f"{combine(*(int(field[::-1], 2) for field in re.findall('[01]+', text))):b}"[::-1]


def _copies(count: int, symbols: str, random: Random, length: int) -> str:
    """One word several times, with at most one slip at each of its places."""
    word = string(symbols)(random, max(1, length // count))
    copies = [list(word) for _ in range(count)]
    for place in range(len(word)):
        random.choice(copies)[place] = random.choice(symbols)
    return "".join(map("".join, copies))


def _vote(text: str) -> str:
    size = len(text) // 3
    return "".join(sorted(text[place::size])[1] for place in range(size))


def _nearly_mirrored(random: Random, length: int) -> str:
    half = string("acgt")(random, (length + 1) // 2)
    text = list(half + half[: length // 2][::-1])
    text[random.randrange(length)] = random.choice("acgt")
    return "".join(text)


def _riffle(text: str) -> str:
    middle = (len(text) + 1) // 2
    return "".join(text[place] + text[middle + place : middle + place + 1] for place in range(middle))


def _typed(text: str) -> str:
    return reduce(lambda kept, key: kept[:-1] if key == "<" else kept + key, text, "")


def _outer_commas(text: str) -> str:
    depths = accumulate(text, lambda depth, mark: max(0, depth + (mark == "(") - (mark == ")")), initial=0)
    return "".join(";" if mark == "," and not depth else mark for mark, depth in zip(text, depths, strict=False))


def _refusals(text: str) -> str:
    """A shelf is restocked, sold from or left waiting. A sale from an empty shelf is marked."""
    stocks = accumulate(text, lambda stock, event: max(0, stock + (event == "r") - (event == "s")), initial=0)
    return "".join("!" if event == "s" and not stock else "." for event, stock in zip(text, stocks, strict=False))


def _leader(text: str) -> str:
    leads = accumulate((mark == "h") - (mark == "a") for mark in text)
    return "".join("H" if lead > 0 else "A" if lead < 0 else "=" for lead in leads)


def _formula(random: Random, length: int) -> str:
    if length < 5:
        return "!" * (length % 2 == 0) + random.choice("TF")
    left = random.randint(1, length - 4)
    sides = _formula(random, left), _formula(random, length - 3 - left)
    return f"{random.choice(('', '', '!'))}({random.choice('&|^').join(sides)})"


def _innermost_first(pattern: str, value: Callable[[str], str], text: str) -> str:
    while text != (text := re.sub(pattern, lambda found: value(found[0]), text)):
        pass
    return text


def _truth(text: str) -> str:
    if text[0] == "!":
        return "TF"[text[1] == "T"]
    left, right = text[1] == "T", text[3] == "T"
    return "FT"[{"&": left & right, "|": left | right, "^": left ^ right}[text[2]]]


def _lists(random: Random, length: int) -> str:
    """Square brackets take the largest of what they hold, and round ones the smallest."""
    if length < 4:
        return random.choice(digits[:4])
    left = random.randint(1, length - 3)
    return random.choice(("[{}{}]", "({}{})")).format(_lists(random, left), _lists(random, length - 2 - left))


def _nested(random: Random, length: int) -> str:
    """Brackets of two kinds that match, or would but for one symbol or for the order of two."""
    text = ""
    while len(text) < length:
        place = random.randint(0, len(text))
        text = text[:place] + random.choice(("()", "[]")) + text[place:]
    place = random.randrange(len(text))
    two = text[place : place + 2]
    return text[:place] + random.choice((two, two[::-1], random.choice(("", *"()[]")) + two[1:])) + text[place + 2 :]


_BITS = string("01")

ZEROS = {
    "three-sums-lowest-first": Rule(several(_BITS, "+", 3), partial(_lowest_first, lambda a, b, c: a + b + c)),
    "five-a-plus-b": Rule(several(_BITS, ","), partial(_lowest_first, lambda a, b: 5 * a + b)),
}
PARTS = {
    "riffle-shuffle": Rule(string(letters[:8]), _riffle),
    "best-of-three-copies": Rule(lambda random, length: _copies(3, "01", random, 3 * length), _vote),
    "dna-palindrome": Rule(_nearly_mirrored, lambda text: "yes" if text == text[::-1] else "no"),
}
COUNTERS = {
    "backspace": Rule(string(letters + "<" * 14), _typed),
    "empty-shelf": Rule(string("rrsssw"), _refusals),
    "who-leads": Rule(string("had"), _leader),
}
STACKS = {
    "outer-commas": Rule(string("abc,,(())"), _outer_commas),
    "boolean-formulas": Rule(
        lambda random, length: _formula(random, 3 * length), partial(_innermost_first, r"![TF]|\([TF].[TF]\)", _truth)
    ),
    "nested-min-max": Rule(
        lambda random, length: _lists(random, 3 * length),
        partial(_innermost_first, r"[(\[]\d\d[])]", lambda text: (min if text[0] == "(" else max)(text[1:-1])),
    ),
    "two-kinds-of-brackets": Rule(
        _nested, lambda text: "no" if _innermost_first(r"\(\)|\[]", lambda _: "", text) else "yes"
    ),
}

FURTHER = {**ZEROS, **PARTS, **COUNTERS, **STACKS}
