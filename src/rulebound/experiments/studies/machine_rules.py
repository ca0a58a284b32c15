"""Rules with hidden state, and rules that no finite machine computes, to try discovery on."""

import codecs
import datetime
import re
from functools import partial, reduce
from itertools import accumulate, groupby, permutations
from random import Random
from string import ascii_lowercase as letters
from string import digits

from rulebound.experiments.studies.rules import RULES, Rule, number, several, string

_BITS, _DIGITS, _WORD, _EIGHT = string("01"), string(digits), string(letters), string(letters[:8])
_ORDERS = list(permutations(range(3)))
_MORSE = dict(
    zip(
        "etianmsurwdkgo",
        [".", "-", "..", ".-", "-.", "--", "...", "..-", ".-.", ".--", "-..", "-.-", "--.", "---"],
        strict=True,
    )
)


def _luhn(text: str) -> int:
    return -sum(sum(divmod(int(digit) * (2 - place % 2), 10)) for place, digit in enumerate(text[::-1])) % 10


def _crc(text: str) -> str:
    def shift(rest: int, bit: str) -> int:
        return (2 * rest + int(bit)) ^ (0b10011 * (rest >= 8))

    return f"{reduce(shift, text + '0000', 0):04b}"


def _expression(random: Random, length: int) -> str:
    return "".join(random.choice("+-*" if place % 2 else "01234") for place in range(length - 1 + length % 2))


def _evaluate(text: str) -> int:
    return sum(reduce(int.__mul__, map(int, term.split("*"))) for term in re.findall(r"-?[\d*]+", text)) % 5


def _close_numbers(random: Random, length: int) -> str:
    """Half of the pairs begin alike, since the first digits would otherwise nearly always decide."""
    first, second = several(number(), ",")(random, length).split(",")
    if random.random() < 0.5:
        first = max(first, second, key=len)
        second = first[: random.randint(1, length)]
        second += _DIGITS(random, length - len(second))
    return f"{first},{second}"


def _compare(text: str) -> str:
    first, second = map(int, text.split(","))
    return "less" if first < second else "more" if first > second else "same"


def _spaced(symbols: str, gap: str, share: int) -> partial[str]:
    """Text with gaps inside it, and none at its ends."""

    def draw(inner: str, random: Random, length: int) -> str:
        return "".join(random.choice(inner if 0 < place < length - 1 else symbols) for place in range(length))

    return partial(draw, symbols + gap * share)


def _decimals(random: Random, length: int) -> str:
    def one(size: int) -> str:
        whole = random.randint(1, max(1, size - 1))
        return f"{number()(random, whole)}.{_DIGITS(random, max(1, size - whole))}"

    return "+".join(random.sample([one(length), one(random.randint(1, length))], 2))


def _decimal_sum(text: str) -> str:
    parts = [part.split(".") for part in text.split("+")]
    places = max(len(fraction) for _, fraction in parts)
    total = str(sum(int(whole + fraction.ljust(places, "0")) for whole, fraction in parts)).zfill(places + 1)
    return f"{total[:-places]}.{total[-places:]}"


def _depths(text: str) -> list[int]:
    return list(accumulate(text.count("(", at, at + 1) - text.count(")", at, at + 1) for at in range(len(text))))


def random_machine(seed: int) -> Rule:
    """2 to 10 states over 2 to 25 letters. An edge writes up to two letters, and the end of the input one."""
    random = Random(f"machine/{seed}")
    states, symbols = range(random.randint(2, 10)), letters[: random.choice((2, 3, 5, 10, 25))]
    edges = {
        (state, symbol): (string(symbols)(random, random.choice((0, 1, 1, 2))), random.choice(states))
        for state in states
        for symbol in symbols
    }
    endings = [random.choice(symbols) for _ in states]

    def answer(text: str) -> str:
        state, output = 0, ""
        for symbol in text:
            written, state = edges[state, symbol]
            output += written
        return output + endings[state]

    return Rule(string(symbols), answer)


MACHINES = {
    "parity": Rule(_BITS, lambda text: text.count("1") % 2),
    "even-pairs": Rule(_BITS, lambda text: int(text[0] != text[-1])),
    "cycle-navigation": Rule(string("012"), lambda text: (sum(map(int, text)) - len(text)) % 5),
    "words-in-s3": Rule(
        string("012345"),
        lambda text: _ORDERS.index(
            reduce(lambda order, digit: tuple(_ORDERS[int(digit)][at] for at in order), text, _ORDERS[0])
        ),
    ),
    "remainder-by-7": Rule(number(), lambda text: int(text) % 7),
    "crc-4": Rule(_BITS, _crc),
    "luhn-digit": Rule(_DIGITS, _luhn),
    "ean-digit": Rule(_DIGITS, lambda text: -(3 * sum(map(int, text[::-2])) + sum(map(int, text[-2::-2]))) % 10),
    "arithmetic-mod-5": Rule(_expression, _evaluate),
    "thousands": Rule(number(), lambda text: f"{int(text):,}"),
    "binary-to-hex": Rule(number("01"), lambda text: f"{int(text, 2):x}"),
    "swap-pairs-of-8": Rule(_EIGHT, RULES["swap-pairs"].answer),
    "fixed-key": Rule(_WORD, lambda text: RULES["vigenere"].answer(f"{text} key")),
    "collapse-repeats-of-8": Rule(_EIGHT, RULES["collapse-repeats"].answer),
    "camel-case": Rule(string(letters + "_" * 6), partial(re.sub, "_+(.?)", lambda found: found[1].upper())),
    "initials": Rule(_spaced(letters, " ", 6), lambda text: "".join(f"{word[0].upper()}." for word in text.split())),
    "collapse-spaces": Rule(_spaced(letters, " ", 10), partial(re.sub, " +", " ")),
    "upper-in-quotes": Rule(string(letters + "'" * 6), partial(re.sub, "'[^']*'?", lambda found: found[0].upper())),
    "digraphs": Rule(string("aeiouschkz"), partial(re.sub, "[scz]h", lambda found: "шчж"["scz".index(found[0][0])])),
    "escaping": Rule(
        string("abcdef<>&"), lambda text: text.translate({ord("<"): "&lt;", ord(">"): "&gt;", ord("&"): "&amp;"})
    ),
    "masking": Rule(_DIGITS, lambda text: text[-4:].rjust(len(text), "*")),
    "comparison": Rule(_close_numbers, _compare),
    "three-operands": RULES["three-operands"],
    "decimal-sums": Rule(_decimals, _decimal_sum),
}
"""Rules of one machine, which the search was designed on."""

PASSES = {
    "duplicate": Rule(_BITS, lambda text: text * 2),
    "odds-first": Rule(_BITS, lambda text: text[1::2] + text[::2]),
    "bucket-sort": Rule(string("01234"), RULES["sorting"].answer),
    "sort-letters": Rule(_WORD, RULES["sorting"].answer),
    "reverse": RULES["reverse"],
    "mirrored-copy": Rule(_WORD, lambda text: f"{text}|{text[::-1]}"),
    "luhn-appended": Rule(_DIGITS, lambda text: f"{text}{_luhn(text)}"),
    "card-numbers": Rule(lambda random, _: _DIGITS(random, 15), lambda text: f"{text}{_luhn(text)}"),
}
"""Rules of several passes, which the search was designed on too."""

FORMATS = {
    "dates": Rule(
        lambda random, _: str(datetime.date(1990, 1, 1) + datetime.timedelta(random.randrange(13_000))),
        lambda text: "/".join(text.split("-")[::-1]),
    ),
    "names": Rule(several(_WORD, " "), lambda text: ", ".join(text.split()[::-1])),
    "phones": Rule(lambda random, _: _DIGITS(random, 10), partial(re.sub, "(...)(...)(....)", r"(\1) \2-\3")),
}
"""Rules that are learned from 30 rows."""

EVERYDAY = {
    "slug": Rule(_spaced(letters[:10] + "ABCDEFGHIJ", " ,!", 2), lambda text: re.sub(r"\W+", "-", text.lower())),
    "snake-case": Rule(string(letters + "ABCDEFGH"), lambda text: re.sub("(?<=.)(?=[A-Z])", "_", text).lower()),
    "morse": Rule(string("".join(_MORSE)), lambda text: "/".join(map(_MORSE.__getitem__, text))),
    "groups-of-four": Rule(string(digits + "ABCDEF"), partial(re.sub, "(....)(?=.)", r"\1 ")),
    "cents-to-dollars": Rule(number(), lambda text: f"${int(text) // 100:,}.{int(text) % 100:02}"),
    "strip-tags": Rule(string(letters[:12] + "<<>>"), lambda text: f"[{re.sub('<[^>]*>?', '', text)}]"),
    "mask-mailbox": Rule(several(_WORD, "@"), partial(re.sub, "(?<=.)[^@](?=.*@)", "*")),
    "plural": Rule(
        string("aeioubchsxyt"),
        lambda text: re.sub("(?<=[^aeiou])y$", "ie", re.sub("(s|x|ch|sh)$", r"\1e", text)) + "s",
    ),
    "isbn-10-digit": Rule(
        lambda random, _: _DIGITS(random, 9),
        lambda text: "0123456789X"[sum(place * int(digit) for place, digit in enumerate(text, 1)) % 11],
    ),
    "rot13-outside-brackets": Rule(
        string(letters + "[[[]]]"),
        partial(re.sub, r"(\[[^]]*]?)|.", lambda found: found[1] or codecs.encode(found[0], "rot13")),
    ),
}
"""Rules that were written down before the search was first run."""

UNBOUNDED = {
    "majority": Rule(_BITS, lambda text: int(2 * text.count("1") > len(text))),
    "balanced-brackets": Rule(string("()"), lambda text: int(min(_depths(text)) == 0 == _depths(text)[-1])),
    "digit-sum": Rule(_DIGITS, lambda text: sum(map(int, text))),
    "long-multiplication": RULES["long-multiplication"],
    "count-ones": Rule(_BITS, lambda text: text.count("1")),
    "palindrome": Rule(string("ab"), lambda text: int(text == text[::-1])),
    "deepest-nesting": Rule(string("()abcdef"), lambda text: max(0, *_depths(text))),
    "run-lengths": Rule(string("abcd"), lambda text: "".join(f"{one}{len(list(run))}" for one, run in groupby(text))),
    "first-half": Rule(string("abc"), lambda text: text[: (len(text) + 1) // 2]),
    "decimal-to-binary": Rule(number(), lambda text: f"{int(text):b}"),
}
"""Rules that no finite machine computes."""
