"""A file's rows on a tape, with one character for each column and each symbol, so that the searches work on strings."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from os.path import commonprefix
from typing import Any, Literal, NamedTuple

from rulebound.errors import RuleboundError
from rulebound.rules.shared.formats import MAX_SYMBOLS, NEARLY_ALL, find_forms
from rulebound.rules.transducer.transducer import Column, Tape
from rulebound.structure.example import Example
from rulebound.structure.format import Form, symbols_of

Pair = tuple[str, str]
"""A coded tape, and the coded output that belongs to it."""

Table = list[dict[str, tuple[str, int]]]
"""For each state and coded column, what is written and the next state. The column `""` is the end of the tape."""

LONGEST_TAPE = 300  # longer rows are checked but not learned from, since each state remembers every rest
_SHARED = 32  # encodings; all the searches of one file ask for the same few
_SAMPLE = 500  # inputs that show which marks and pads the fields have; a mark must be in a tenth of them
_WORD_REPEATS = 5  # words that stand less often on average are free text, and better read as letters


class Way(NamedTuple):
    """How a pass runs over its rows."""

    backwards: bool = False  # it reads from the end
    turned: bool = False  # what it wrote is put back to front

    @property
    def direction(self) -> Literal["forwards", "backwards"]:
        return "backwards" if self.backwards else "forwards"

    def ordered(self, pairs: Iterable[Pair]) -> list[Pair]:
        """Each tape as it is read, and each output as it is written."""
        if self == FORWARDS:
            return list(pairs)
        reading, writing = (slice(None, None, -1 if back else 1) for back in self)
        return [(tape[reading], output[writing]) for tape, output in pairs]


FORWARDS = Way()
BACKWARDS = Way(backwards=True, turned=True)  # as a sum is written
REVERSING = Way(backwards=True)


class Coded(NamedTuple):
    """Character `n` stands for `names[n]`. An output's symbol has the character of the column that is just it."""

    tape: Tape
    spaced: bool
    names: list[Column]
    pairs: list[Pair]


def encode(tape: Tape, spaced: bool, rows: Sequence[Example]) -> Coded | None:
    """None if the tape cannot read nearly all rows, or they have too many different columns."""
    return _encoded(tape, spaced, tuple(rows))


@lru_cache(maxsize=_SHARED)
def _encoded(tape: Tape, spaced: bool, rows: Sequence[Example]) -> Coded | None:
    codes = Codes()
    pairs = []
    for row in rows:
        try:
            pairs.append(codes.pair(tape.columns(row.input), symbols_of(row.output, spaced)))
        except RuleboundError:
            continue
        if len(codes) > MAX_SYMBOLS:
            return None
    return Coded(tape, spaced, list(codes), pairs) if len(pairs) >= NEARLY_ALL * len(rows) else None


class Codes(dict[Column, str]):
    """Gives each new column the next character."""

    def __missing__(self, column: Column) -> str:
        return self.setdefault(column, chr(len(self)))

    def pair(self, columns: Iterable[Column], output: Iterable[str]) -> Pair:
        return "".join(map(self.__getitem__, columns)), "".join(map(self.__getitem__, zip(output)))


def common_prefix(texts: Sequence[str]) -> str:
    return commonprefix(texts)  # noqa: RUF071 (these are no paths)


def coded_tapes(rows: Sequence[Example]) -> Iterator[Coded]:
    """The rows on each plausible tape, with the outputs as letters or words. Tapes of one field come first."""
    return filter(None, (encode(tape, spaced, rows) for tape, spaced in _plausible_tapes(tuple(rows))))


@lru_cache(maxsize=2)  # for a file's rows, and the same with rare ones first
def _plausible_tapes(rows: Sequence[Example]) -> list[tuple[Tape, bool]]:
    inputs, outputs = [row.input for row in rows], [row.output for row in rows]
    found: list[tuple[Tape, bool]] = []
    for form in find_forms(inputs):
        if form.spaced and not _has_words(inputs):
            continue
        modes = [True] if form.spaced else [False, True] if _has_words(outputs) else [False]
        found += product(_tapes(form, inputs[:_SAMPLE]), modes)
    return sorted(dict.fromkeys(found), key=lambda entry: bool(entry[0].separators))


def _has_words(texts: Sequence[str]) -> bool:
    """Whether the texts are a few words over and over, with single spaces between them."""
    words = Counter(word for text in texts for word in text.split())
    tidy = all(text == " ".join(text.split()) for text in texts)
    return tidy and any(" " in text for text in texts) and words.total() >= _WORD_REPEATS * len(words)


def _tapes(form: Form, inputs: Sequence[str]) -> Iterator[Tape]:
    if not form.separators:
        yield Tape(**form.model_dump())
        return
    cuts = [form]
    # A mark that every field has, such as a decimal point, is no separator.
    cuts += [
        form.model_copy(update={"separators": form.separators[1::2]})
        for mark in {*form.separators[::2]}
        if len(form.separators) % 2 and form.separators.count(mark) == len(form.separators) // 2 + 1 > 1
    ]
    for cut in cuts:
        parts = [symbols_of(part.strip(), cut.spaced) for text in inputs for part in cut.cut(text)]
        tallies = Counter(tally for part in parts for tally in Counter(part).items())
        repeated = {symbol for symbol, count in tallies if count > 1}
        anchors = [
            symbol
            for (symbol, _), count in tallies.most_common()
            if symbol not in repeated and not symbol.isalnum() and 10 * count >= len(parts)
        ]
        placings: list[dict[str, Any]] = [*({"anchor": one} for one in anchors[:1]), {}, {"align": "left"}]
        pads = ["0", ""] if ("0", 1) in tallies else [""]
        for placing, pad, unordered in product(placings, pads, (True, False)):
            yield Tape(**cut.model_dump(), **placing, pad=pad, unordered=unordered)
