"""Sixty made-up jobs on a sheet's columns, written before the search for templates.

Their kinds are in the proportions of the 354 jobs of microsoft/prose-benchmarks, none of which is here. Rows are drawn
at random, so the awkward ones, such as a middle name or the hour 12, seldom come among the first three.
"""

from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from random import Random
from typing import NamedTuple

ROWS = 12
_FIRST = "Ada Grace Alan Edsger Barbara Noam Radia José Li Mary-Jane Tim Frances".split()  # noqa: SIM905
_LAST = "Stone Okafor Nguyen Meyer Silva Patel Kowalski Haddad O'Neill McCarthy Müller Lee".split()  # noqa: SIM905
_CITIES = ("Austin", "Boston", "Denver", "Salem", "Tampa", "San Diego", "New York", "Reno")
_STREETS = ("Oak St", "Main Street", "Elm Ave", "Old Mill Road", "5th Ave", "Lake Dr")
_WORDS = "report budget notes draft summary photo index backup final plan".split()  # noqa: SIM905
_SYSTEMS = ("X11; Linux", "Windows NT 10.0", "Macintosh")


class Facts(NamedTuple):
    """What one row is about."""

    time: datetime
    amount: Decimal  # with three decimals
    quantity: int
    digits: str  # ten
    first: str
    middle: str  # mostly empty
    last: str
    city: str
    street: str
    state: str
    words: list[str]  # two to four
    shape: int  # 0, 1 or 2

    @property
    def name(self) -> str:
        return " ".join(filter(None, (self.first, self.middle, self.last)))

    @property
    def hour(self) -> int:
        return (self.time.hour - 1) % 12 + 1

    @property
    def phone(self) -> tuple[str, str, str]:
        return self.digits[:3], self.digits[3:6], self.digits[6:]

    def on(self, form: str) -> str:
        """`strftime`, in which D and N are the day and the month without zeros."""
        return self.time.strftime(form.replace("%D", str(self.time.day)).replace("%N", str(self.time.month)))

    def rounded(self, step: str) -> Decimal:
        return self.amount.quantize(Decimal(step), ROUND_HALF_UP)


def draw_facts(random: Random) -> Facts:
    return Facts(
        time=datetime(1985, 1, 1) + timedelta(seconds=random.randrange(40 * 365 * 86400)),
        amount=Decimal(random.randrange(10 ** random.randint(3, 9))).scaleb(-3),
        quantity=random.randrange(10 ** random.randint(1, 5)),
        digits=str(random.randrange(2 * 10**9, 10**10)),
        first=random.choice(_FIRST),
        middle=random.choice(_FIRST[:7]) if random.random() < 0.2 else "",
        last=random.choice(_LAST),
        city=random.choice(_CITIES),
        street=random.choice(_STREETS),
        state=random.choice(("TX", "MA", "CO", "OR", "FL", "CA")),
        words=random.sample(_WORDS, random.randint(2, 4)),
        shape=random.choice((0, 0, 0, 1, 1, 2)),
    )


Job = Callable[[Facts], tuple[str, ...]]
"""Gives a row's input cells, and last its answer."""


def _dates(given: str, wanted: str) -> Job:
    return lambda row: (row.on(given), row.on(wanted))


def _ordinal(day: int) -> str:
    return f"{day}{'th' if 10 < day < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(day % 10, 'th')}"


JOBS: dict[str, Job] = {
    # Dates and times
    "ISO date to day first": _dates("%Y-%m-%d", "%d/%m/%Y"),
    "US date to ISO": _dates("%N/%D/%Y", "%Y-%m-%d"),
    "date without zeros": _dates("%Y/%m/%d", "%D-%N-%Y"),
    "month's name": _dates("%Y-%m-%d", "%B %D, %Y"),
    "month's number": _dates("%D %b %Y", "%Y-%m-%d"),
    "two-digit year": _dates("%d.%m.%Y", "%m/%d/%y"),
    "four-digit year": _dates("%d-%b-%y", "%D %B %Y"),
    "packed date": _dates("%Y%m%d", "%Y-%m-%d"),
    "month and year": _dates("%A, %B %D, %Y", "%b %Y"),
    "day's name in full": _dates("%a %d %b %Y", "%A"),
    "weekday of a date": _dates("%Y-%m-%d", "%A"),
    "date of a timestamp": _dates("%Y-%m-%dT%H:%M:%SZ", "%d %b %Y"),
    "12-hour clock": lambda row: (row.on("%H:%M"), f"{row.hour}:{row.on('%M %p')}"),
    "24-hour clock": lambda row: (f"{row.hour}:{row.on('%M %p')}", row.on("%H:%M")),
    "hour of a timestamp": lambda row: (row.on("%d/%m/%Y %H:%M:%S"), f"{row.hour}{row.on('%p').lower()}"),
    "quarter": lambda row: (row.on("%Y-%m-%d"), f"Q{(row.time.month + 2) // 3} {row.time.year}"),
    "ordinal day": lambda row: (row.on("%m/%d/%Y"), f"{_ordinal(row.time.day)} of {row.on('%B')}"),
    "dates of two shapes": lambda row: (row.on("%Y-%m-%d" if row.shape else "%d.%m.%Y"), row.on("%m/%d/%Y")),
    "dates of three shapes": lambda row: (row.on(("%N/%D/%Y", "%Y-%m-%d", "%D %B %Y")[row.shape]), row.on("%Y%m%d")),
    # Numbers
    "two decimals": lambda row: (str(row.amount), str(row.rounded("0.01"))),
    "one decimal": lambda row: (f"{row.amount} kg", str(row.rounded("0.1"))),
    "whole number": lambda row: (str(row.amount), str(row.rounded("1"))),
    "signed rounding": lambda row: (
        f"{'-' * (row.shape == 2)}{row.amount}",
        f"{'-' * (row.shape == 2)}{row.rounded('0.01')}",
    ),
    "cut the decimals": lambda row: (str(row.amount), str(int(row.amount))),
    "group thousands": lambda row: (str(int(row.amount)), f"{int(row.amount):,}"),
    "price": lambda row: (str(row.amount), f"${row.rounded('0.01'):,}"),
    "number of a price": lambda row: (f"${row.rounded('0.01'):,}", str(row.rounded("0.01"))),
    "pad with zeros": lambda row: (str(row.quantity), f"{row.quantity:06}"),
    "strip zeros": lambda row: (f"INV-{row.quantity:07}", str(row.quantity)),
    "pad the decimals": lambda row: (f"{row.rounded('0.1').normalize():f}", f"{row.rounded('0.1'):.2f}"),
    "nearest hundred": lambda row: (str(row.quantity), f"{(row.quantity + 50) // 100 * 100}"),
    "range of ten": lambda row: (str(row.quantity), f"{row.quantity // 10 * 10}-{row.quantity // 10 * 10 + 9}"),
    "percent": lambda row: (f"0.{row.digits[3:6]}", f"{Decimal(row.digits[3:6]).scaleb(-1)}%"),
    "accounting sign": lambda row: (
        f"({row.quantity})" if row.shape else str(row.quantity),
        f"{'-' * bool(row.shape)}{row.quantity}",
    ),
    # Names
    "first name first": lambda row: (f"{row.last}, {row.first}", f"{row.first} {row.last}"),
    "surname and initial": lambda row: (row.name, f"{row.last}, {row.first[0]}."),
    "surname in capitals": lambda row: (f"{('Dr.', 'Ms', 'Prof.')[row.shape]} {row.name}", row.last.upper()),
    "all initials": lambda row: (row.name, "".join(word[0] for word in row.name.split())),
    "name from columns": lambda row: (row.first, row.middle, row.last, row.name),
    "login from columns": lambda row: (row.first, row.last, f"{row.first[0]}{row.last}".lower()),
    # Telephones, addresses and e-mail
    "format a phone": lambda row: (row.digits, "({}) {}-{}".format(*row.phone)),
    "phones of three shapes": lambda row: (
        ("({}) {}-{}", "{}.{}.{}", "+1 {} {} {}")[row.shape].format(*row.phone),
        "-".join(row.phone),
    ),
    "default area code": lambda row: (
        "-".join(row.phone[row.shape == 1 :]),
        "-".join(("425" if row.shape == 1 else row.phone[0], *row.phone[1:])),
    ),
    "city": lambda row: (f"{row.quantity} {row.street}, {row.city}, {row.state} {row.digits[:5]}", row.city),
    "state and code": lambda row: (
        f"{row.quantity} {row.street}, {row.city} {row.state} {row.digits[:5]}",
        f"{row.state}-{row.digits[:5]}",
    ),
    "domain": lambda row: (
        f"{row.first}@{'.'.join(row.words[1:])}.example".lower(),
        f"{'.'.join(row.words[1:])}.example",
    ),
    "name of an address": lambda row: (
        f"{row.words[0]}.{row.words[1]}@mail.example",
        f"{row.words[0]} {row.words[1]}".title(),
    ),
    # Paths, logs, codes and user agents
    "file's name": lambda row: (f"/{'/'.join(row.words)}_{row.quantity}.csv", f"{row.words[-1]}_{row.quantity}"),
    "extension": lambda row: (
        f"{'.'.join(row.words)}.{('txt', 'JPEG', 'mp3')[row.shape]}",
        ("txt", "jpeg", "mp3")[row.shape],
    ),
    "folder": lambda row: ("C:\\" + "\\".join(row.words) + ".doc", "C:\\" + "\\".join(row.words[:-1])),
    "host": lambda row: (
        f"http{'s' * row.shape}://{row.words[0]}.example/{'/'.join(row.words[1:])}".replace("ss:", "s:"),
        f"{row.words[0]}.example",
    ),
    "level of a log line": lambda row: (
        f"{row.on('%Y-%m-%d %H:%M:%S')} [{('INFO', 'WARN', 'ERROR')[row.shape]}] {' '.join(row.words)}",
        ("info", "warn", "error")[row.shape],
    ),
    "message of a log line": lambda row: (
        f"{row.on('%b %D %H:%M')} app[{row.quantity}]: {' '.join(row.words)}",
        " ".join(row.words),
    ),
    "value of a key": lambda row: (
        f"{'retry=1 ' * (row.shape == 2)}id={row.quantity} user={row.words[0]} ok",
        row.words[0],
    ),
    "split a code": lambda row: (f"{row.state}{row.quantity}{row.words[0][0].upper()}", f"{row.state}-{row.quantity}"),
    "mask a card": lambda row: (f"{row.digits[:4]} {row.digits[2:6]} {row.digits[6:]}", f"**** **** {row.digits[6:]}"),
    "slug": lambda row: (" ".join(row.words).title(), "-".join(row.words)),
    "browser's version": lambda row: (
        f"Mozilla/5.0 ({_SYSTEMS[row.shape]}) Firefox/{row.quantity % 130}.{row.shape}",
        f"Firefox {row.quantity % 130}",
    ),
    "place with a gap": lambda row: (
        row.city,
        row.state * (row.shape != 1),
        row.city + f", {row.state}" * (row.shape != 1),
    ),
    "close a bracket": lambda row: (
        f"[{row.state}-{row.quantity}{']' * bool(row.shape)}",
        f"[{row.state}-{row.quantity}]",
    ),
}


def rows_of(name: str, seed: int) -> list[tuple[str, ...]]:
    random = Random(f"job/{name}/{seed}")
    return [JOBS[name](draw_facts(random)) for _ in range(ROWS)]
