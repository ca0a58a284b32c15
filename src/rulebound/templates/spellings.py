"""The ways in which a template can write a field. A new one is one function under `spelling`.

A function returns None for a text that it cannot spell. Its cost says how much less likely it is than a plain copy.
"""

import math
import re
from collections.abc import Callable, Iterable
from datetime import date
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import product
from typing import NamedTuple
from unicodedata import normalize

_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()  # noqa: SIM905
_MONTH_NUMBERS = {
    key: n for n, name in enumerate(_MONTHS, 1) for key in (name.lower(), name[:3].lower(), str(n), f"{n:02}")
}
_DAY_NAMES = {key.lower(): name for name in _DAYS for key in (name, name[:3])}
_CENTURY_TURN = 69  # two-digit years from here on are of the 1900s, as in POSIX
_DIGITS = Context(prec=1000)  # more than a cell may have


class Spelling(NamedTuple):
    """`takes` lists the kinds of field that it is tried on, and `arguments` the ways in which it is called."""

    write: Callable[..., str | None]
    cost: float
    takes: tuple[str, ...]
    arguments: tuple[tuple[int | str, ...], ...]


SPELLINGS: dict[str, Spelling] = {}
"""By a name that says what it does, with a {} for each argument. Runs store the names, so they must not change."""

_TEXT = ("letters", "capitalised", "alphanumeric", "word", "stretch")


def spelling(
    name: str, cost: float, takes: tuple[str, ...], arguments: Iterable[tuple[int | str, ...]] = ((),)
) -> Callable[[Callable[..., str | None]], Callable[..., str | None]]:
    def add(write: Callable[..., str | None]) -> Callable[..., str | None]:
        SPELLINGS[name] = Spelling(write, cost, takes, tuple(arguments))
        return write

    return add


AS_IT_IS = "as it is"
spelling(AS_IT_IS, 0.0, (*_TEXT, "digits", "number", "time", "date"))(str)
spelling("in capitals", 0.1, _TEXT)(str.upper)
spelling("in small letters", 0.1, _TEXT)(str.lower)
spelling("with each word capitalised", 0.15, _TEXT)(str.title)
spelling("with one capital", 0.25, ("stretch",))(str.capitalize)
_CASES: dict[str, Callable[[str], str]] = {"as it is": str, "in capitals": str.upper, "in small letters": str.lower}


@spelling("by its initial, {}", 0.15, _TEXT[:4], [(case,) for case in _CASES])
def _initial(text: str, case: str) -> str:
    return _CASES[case](text[0])


@spelling("by the initials of its words, each followed by {!r}", 0.5, ("stretch",), [("",), (".",)])
def _initials(text: str, mark: str) -> str:
    return "".join(word[0].upper() + mark for word in text.split())


@spelling(
    "with {!r} between its words, {}",
    0.45,
    ("stretch",),
    [(mark, case) for mark in ("-", "_", " ", "") for case in _CASES],
)
def _joined(text: str, mark: str, case: str) -> str:
    return _CASES[case](mark.join(re.findall(r"[^\W_]+", text)))


@spelling("with {!r} between the parts of its camelCase name, {}", 0.5, ("stretch",), product("_- ", _CASES))
def _uncamelled(text: str, mark: str, case: str) -> str:
    return _CASES[case](re.sub("(?<=[a-z0-9])(?=[A-Z])", mark, text))


@spelling("in small letters, without accents or marks", 0.3, _TEXT)
def _bare(text: str) -> str:
    return "".join(filter(str.isalnum, normalize("NFD", text.lower())))


@spelling("by its digits alone", 0.45, ("stretch",))
def _only_digits(text: str) -> str:
    return "".join(filter(str.isdecimal, text))


_SLICES = [(first, last) for first in range(1, 13) for last in range(first, min(first + 6, 17))]


@spelling("by its characters {} to {}", 0.9, ("digits", "letters", "alphanumeric"), _SLICES)
def _slice(text: str, first: int, last: int) -> str | None:
    return text[first - 1 : last] if last <= len(text) else None


# Where all rows have one length, these are the rivals of those from the start, and so doubt any other length.
@spelling("by its characters {} to {} from the end", 0.92, ("digits", "letters", "alphanumeric"), _SLICES)
def _slice_from_end(text: str, first: int, last: int) -> str:
    return text[::-1][first - 1 : last][::-1]


@spelling("by its digits {} to {} from the end", 0.95, ("stretch",), [(1, 4), (5, 7), (8, 10)])
def _digits_from_end(text: str, first: int, last: int) -> str | None:
    """The groups of a North American phone number."""
    return _slice_from_end(_only_digits(text), first, last)


@spelling("by its last {} characters", 0.7, ("digits", "letters", "alphanumeric"), [(count,) for count in range(1, 7)])
def _ending(text: str, count: int) -> str | None:
    return text[-count:] if count <= len(text) else None


@spelling("without its last {} characters", 0.95, ("digits", "alphanumeric"), [(count,) for count in range(1, 5)])
def _beginning(text: str, count: int) -> str:
    return text[:-count]


@spelling("without leading zeros", 0.1, ("digits",))
def _without_zeros(text: str) -> str:
    return text.lstrip("0") or "0"


@spelling("filled with zeros to {} digits", 0.12, ("digits",), [(width,) for width in range(2, 13)])
def _with_zeros(text: str, width: int) -> str:
    return text.zfill(width)


@spelling("as a month's name in {} letters", 0.2, ("digits", "letters"), [("all",), (3,)])
def _month_name(text: str, letters: int | str) -> str | None:
    number = _MONTH_NUMBERS.get(text.lower())
    return None if number is None else _MONTHS[number - 1][: 3 if letters == 3 else None]


@spelling("as a month's number of {} or more digits", 0.2, ("letters",), [(1,), (2,)])
def _month_number(text: str, width: int) -> str | None:
    return str(_MONTH_NUMBERS[text.lower()]).zfill(width) if text.lower() in _MONTH_NUMBERS else None


@spelling("as the quarter of a month", 0.5, ("digits", "letters"))
def _quarter(text: str) -> str | None:
    return str((_MONTH_NUMBERS[text.lower()] + 2) // 3) if text.lower() in _MONTH_NUMBERS else None


@spelling("as a day's name in {} letters", 0.2, ("letters", "date"), [("all",), (3,)])
def _day_name(text: str, letters: int | str) -> str | None:
    try:
        name = _DAY_NAMES.get(text.lower()) or _DAYS[date(*map(int, re.findall(r"\d+", text))).weekday()]
    except (TypeError, ValueError):
        return None
    return name[: 3 if letters == 3 else None]


@spelling("as an ordinal", 0.3, ("digits",))
def _ordinal(text: str) -> str:
    number = int(text)
    return f"{number}{'th' if 10 < number % 100 < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


@spelling("as a year of two digits", 0.2, ("digits",))
def _short_year(text: str) -> str | None:
    return text[2:] if len(text) == 4 else None


@spelling("as a year of four digits, with 19 from {} on", 0.3, ("digits",), [(_CENTURY_TURN,), (30,), (100,)])
def _long_year(text: str, turn: int) -> str | None:
    return ("19" if int(text) >= turn else "20") + text if len(text) == 2 else None


def _hour_of(text: str) -> int | None:
    """Of a time, on the 24-hour clock."""
    hour, half = int(text.partition(":")[0]), text[-2:].lower()
    if half in ("am", "pm"):
        return hour % 12 + 12 * (half == "pm") if 0 < hour < 13 else None
    return hour if hour < 24 else None


@spelling(
    "by its hour on the {}-hour clock, in {} or more digits", 0.15, ("time",), [(12, 1), (12, 2), (24, 1), (24, 2)]
)
def _hour(text: str, clock: int, width: int) -> str | None:
    hour = _hour_of(text)
    return None if hour is None else str(hour if clock == 24 else (hour - 1) % 12 + 1).zfill(width)


@spelling("by the next hour on the {}-hour clock, in {} or more digits", 0.6, ("time",), product((12, 24), (1, 2)))
def _next_hour(text: str, clock: int, width: int) -> str | None:
    hour = _hour_of(text)
    return None if hour is None else _hour(f"{(hour + 1) % 24}:00", clock, width)


@spelling("as {} or {}", 0.15, ("time",), [("AM", "PM"), ("am", "pm")])
def _half_of_day(text: str, morning: str, afternoon: str) -> str | None:
    hour = _hour_of(text)
    return None if hour is None else morning if hour < 12 else afternoon


def _rounded(text: str, places: int, shift: int = 0) -> Decimal:
    """Halves round away from zero, as in a spreadsheet."""
    number = Decimal(text.replace(",", "")).scaleb(shift, _DIGITS)
    return number.quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP, _DIGITS)


@spelling("with {} decimals", 0.15, ("number",), [(places,) for places in range(7)])
def _decimals(text: str, places: int) -> str:
    return f"{_rounded(text, places):f}"


@spelling("with {} decimals and commas between thousands", 0.2, ("number",), [(places,) for places in range(5)])
def _grouped_decimals(text: str, places: int) -> str:
    return f"{_rounded(text, places):,f}"


@spelling("with at most {} decimals", 0.3, ("number",), [(places,) for places in range(1, 5)])
def _few_decimals(text: str, places: int) -> str:
    return f"{_rounded(text, places).normalize(_DIGITS):f}"


@spelling("with {!r} between thousands", 0.2, ("number",), [(",",), ("",), (" ",)])
def _grouped(text: str, mark: str) -> str:
    return f"{Decimal(text.replace(',', '')):,f}".replace(",", mark)


@spelling("to the nearest {}", 0.4, ("number",), [(10,), (100,), (1000,)])
def _nearest(text: str, step: int) -> str:
    return f"{_rounded(text, 1 - len(str(step))):f}"


_RANGES = [(step, added) for step in (5, 10, 25, 50, 100, 1000) for added in (0, step - 1, step)]


@spelling("rounded down to a multiple of {}, plus {}", 0.6, ("number",), _RANGES)
def _end_of_range(text: str, step: int, added: int) -> str:
    return str(math.floor(Decimal(text.replace(",", ""))) // step * step + added)


@spelling("divided by 10 to the power of {}, with {} decimals", 0.6, ("number",), product((2, 3, 6), (0, 1, 2)))
def _scaled(text: str, power: int, places: int) -> str:
    return f"{_rounded(text, places, -power):f}"


@spelling("times 100, with {} decimals", 0.5, ("number",), [(0,), (1,), (2,)])
def _percent(text: str, places: int) -> str:
    return f"{_rounded(text, places, 2):f}"
