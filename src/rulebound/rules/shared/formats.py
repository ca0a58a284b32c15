"""The ways to read a file's rows: as characters or words, cut into fields, under an answer of some width.

Separators are symbols that nearly all inputs have equally often. The answer's width is some field's length plus a
constant. A shorter answer is padded with a blank or with a *zero*: a symbol that is common inside outputs, but hardly
ever at one end.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, product, takewhile
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

from rulebound.errors import NoRuleError
from rulebound.structure.example import Example
from rulebound.structure.format import Answer, Field, Form, Format, Symbols, symbols_of

MAX_FIELDS = 4  # each field multiplies the sets of taps, and the columns of a tape
MAX_SYMBOLS = 2048  # bounds the vocabulary; a token must also fit the low bits of a code in `Collisions`
MAX_EXTRA = 3  # columns by which a padded answer may pass its field, as a last carry does
MAX_AFFIX = 8  # the same for an answer that is always so much wider, as with a constant mark
NEARLY_ALL = 0.98  # the share of rows that must have a form; the rest may be slips, and are named later
_MAX_INSTRUCTION = 1000  # characters of a common beginning that are searched for whole words
_SIDES = ("left", "right")


class Reading(NamedTuple):
    """One way to read the rows."""

    format: Format  # with no alignment yet
    zeros: tuple[dict[str, str], ...]  # for each field, the symbol that it seems to omit on each side
    pads_with_zero: bool
    fits: bool  # no output of any row is too long or too short for it


class _Cut(NamedTuple):
    form: Form
    spaced: bool
    fields: list[tuple[Symbols, ...]]
    outputs: list[Symbols]


def find_readings(rows: Sequence[Example]) -> list[Reading]:
    """Every plausible reading, the likeliest first."""
    readings: list[Reading] = []
    reasons = []
    output_modes: tuple[bool, ...] = (True, False) if any(" " in row.output for row in rows) else (False, True)
    if sum(row.output != row.output.strip() for row in rows) > (1 - NEARLY_ALL) * len(rows):
        output_modes = (False,)  # as words, the outputs would lose the spaces around them
    for form, spaced in product(find_forms([row.input for row in rows]), output_modes):
        cut = _cut(form, spaced, rows)
        if len(cut.outputs) < NEARLY_ALL * len(rows) or (spaced and all(len(one) == 1 for one in cut.outputs)):
            continue
        try:
            readings += _readings(cut)
        except NoRuleError as error:
            reasons.append(error)
    if not readings:
        raise reasons[-1] if reasons else NoRuleError("The inputs have no common form.")
    return readings


def find_forms(inputs: Sequence[str]) -> list[Form]:
    """Words that open or close every input are an instruction, even if the fields have the same letters."""
    prefix = _instruction(inputs)
    rests = [text.removeprefix(prefix) for text in inputs]
    suffix = _instruction([text[::-1] for text in rests])[::-1]
    forms = _plain_forms(inputs)
    if not prefix and not suffix:
        return forms
    inner = _plain_forms([text.removesuffix(suffix) for text in rests])
    around = [{"prefix": prefix + form.prefix, "suffix": form.suffix + suffix} for form in inner]
    return list(
        dict.fromkeys([*(form.model_copy(update=ends) for form, ends in zip(inner, around, strict=True)), *forms])
    )


def _instruction(inputs: Sequence[str]) -> str:
    """The whole words with which nearly all inputs begin."""
    common = "".join(_common_start(inputs)[:_MAX_INSTRUCTION])
    words = re.match(r".*[^\W\d]{2}.*\W", common)
    return words[0] if words and words[0] not in inputs else ""


def _plain_forms(inputs: Sequence[str]) -> list[Form]:
    """Words come first if inputs have varying numbers of them. One field of characters always comes last."""
    forms = []
    if " " not in _constant(inputs) and any(" " in text for text in inputs):
        words = [text.split() for text in inputs]
        forms += _cut_at(_constant(words), words, spaced=True)
        forms += _cut_at(_constant(inputs), inputs, spaced=True)
        forms.append(Form(spaced=True))
    forms += _cut_at(_constant(inputs), inputs, spaced=False)
    if all(" " in text for text in inputs):
        forms.append(Form(spaced=True))
    return list(dict.fromkeys([*forms, Form()]))


def _constant(rows: Sequence[Symbols]) -> set[str]:
    """The symbols that nearly all rows have equally often."""
    tallies = Counter(tally for row in rows for tally in Counter(row).items())
    return {symbol for (symbol, _), count in tallies.items() if count >= NEARLY_ALL * len(rows)}


def _cut_at(marks: set[str], rows: Sequence[Symbols], spaced: bool) -> list[Form]:
    """The form of nearly all rows if runs of these marks stand between their fields, or none."""
    if not marks:
        return []
    shapes: Counter[tuple[str | None, ...]] = Counter()
    for row in rows:
        glue = "" if isinstance(row, str) else " "
        runs = ((marked, glue.join(run)) for marked, run in groupby(row, marks.__contains__))
        shapes[tuple((run.strip() or run[0]) if marked else None for marked, run in runs)] += 1
    ((shape, count),) = shapes.most_common(1)
    if count < NEARLY_ALL * len(rows) or not 1 <= shape.count(None) <= MAX_FIELDS:
        return []
    separators = tuple(mark for mark in shape[1:-1] if mark is not None)
    return [Form(prefix=shape[0] or "", separators=separators, suffix=shape[-1] or "", spaced=spaced)]


def _cut(form: Form, spaced: bool, rows: Sequence[Example]) -> _Cut:
    fields, outputs = [], []
    # As in `Format.read`, a field that has the space as a symbol keeps the spaces around it.
    inner = Counter(index for row in rows for index, part in enumerate(form.cut(row.input)) if " " in part.strip())
    for row in rows:
        parts = tuple(
            symbols_of(part if inner[index] > 2 else part.strip(), form.spaced)
            for index, part in enumerate(form.cut(row.input))
        )
        if len(parts) > len(form.separators) and (all(parts) or not row.input):
            fields.append(parts)
            outputs.append(symbols_of(row.output, spaced))
    return _Cut(form, spaced, fields, outputs)


def _readings(cut: _Cut) -> Iterator[Reading]:
    columns = list(zip(*cut.fields, strict=True))
    usual, written = _alphabets(cut)
    alphabets = [tuple(sorted({symbol for part in parts for symbol in part} & usual)) for parts in columns]
    symbols = tuple(sorted(written))
    if len(usual.union(symbols)) > MAX_SYMBOLS:
        raise NoRuleError(f"The examples have more than the limit of {MAX_SYMBOLS:,} different symbols.")
    if not all(alphabets) or any((mark if cut.form.spaced else mark[0]) in usual for mark in cut.form.separators):
        return
    named = zip(ascii_lowercase, alphabets, strict=False)
    fields = tuple(Field(name=name, symbols=own, may_be_empty=not all(columns[0])) for name, own in named)
    zeros = tuple({side: found[0] for side in _SIDES if (found := find_zeros(parts, side))} for parts in columns)
    blank = blank_beside(symbols)
    for width_of, extra, filled, fits in _widths(cut, [field.name for field in fields]):
        pads: list[tuple[str | None, str]] = [(None, "left")]
        if not filled:
            pads = [(zero, side) for side in _SIDES for zero in find_zeros(cut.outputs, side) if zero in symbols]
            pads += [(blank, side) for side in _SIDES]
        for pad, side in pads:
            own = (*symbols, blank) if pad == blank else symbols
            settings = {"width_of": width_of, "extra": extra, "pad": pad, "pad_side": side, "spaced": cut.spaced}
            least = 1 if pad in (None, blank) else 1 + _end_mark(cut.outputs, side)
            answer = Answer.model_validate({"symbols": own, "closed": False, "least": least, **settings})
            format = Format(**cut.form.model_dump(), fields=fields, answer=answer)
            if width_of == "longest" and len(fields) > 1 and any(zeros):
                yield Reading(format, zeros, pad not in (None, blank), fits)
            yield Reading(format, ({},) * len(fields), pad not in (None, blank), fits)


def blank_beside(symbols: Sequence[str]) -> str:
    """A pad that is none of these symbols."""
    return next(mark for mark in ("_", *map(chr, range(0x2423, 0x3000))) if mark not in symbols)


def _alphabets(cut: _Cut) -> tuple[set[str], set[str]]:
    """The symbols of inputs and of outputs. A slip of the hand is on one side; a row with strays on both is valid."""
    sides = ([set[str]().union(*parts) for parts in cut.fields], list(map(set, cut.outputs)))
    read, written = map(_alphabet, sides)
    rare = [(problem, answer) for problem, answer in zip(*sides, strict=True) if problem - read and answer - written]
    return read.union(*(problem for problem, _ in rare)), written.union(*(answer for _, answer in rare))


def _end_mark(outputs: Sequence[Symbols], pad_side: str) -> int:
    """The length of a constant mark, such as a full stop, at the end of the outputs that is not padded."""
    turned = [output[::-1] if pad_side == "left" else output for output in outputs]
    mark = _common_start(turned)[:MAX_AFFIX]
    bodies = [output[len(mark) :] for output in turned if output[: len(mark)] == mark]
    return len(mark) if mark and all(body and mark[-1] not in body for body in bodies) else 0


def _common_start(texts: Sequence[Symbols]) -> Symbols:
    """The symbols with which nearly all texts begin."""
    ordered, spare = sorted(texts, key=tuple), int(len(texts) * (1 - NEARLY_ALL) / 2)
    pairs = zip(ordered[spare], ordered[-1 - spare], strict=False)
    return ordered[spare][: len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))]


def _alphabet(rows: Sequence[set[str]]) -> set[str]:
    """The symbols, less strays: those in a row or two, when every other is in many."""
    counts = Counter(symbol for row in rows for symbol in row)
    usual = {symbol for symbol, count in counts.items() if count > 2}
    return usual if usual and min(counts[symbol] for symbol in usual) >= 20 else set(counts)


def find_zeros(rows: Sequence[Symbols], side: str) -> list[str]:
    """Up to three symbols that are common inside the rows but hardly ever stand at this end, the rarest there first."""
    long = [row if side == "left" else row[::-1] for row in rows if len(row) > 1]
    ends = Counter(row[0] for row in long)
    inner = Counter(chain.from_iterable(long)) - ends
    expected = {symbol: len(long) * count / inner.total() for symbol, count in inner.items()}
    rare = [symbol for symbol, count in expected.items() if count >= 8 and ends[symbol] < 0.05 * count]
    return sorted(rare, key=lambda symbol: (ends[symbol] / expected[symbol], symbol != "0", symbol))[:3]


def _widths(cut: _Cut, names: Sequence[str]) -> list[tuple[str, int, bool, bool]]:
    """What the width may follow, by how much it exceeds that, whether outputs fill it and all fit. Tightest first."""
    lengths = np.array([list(map(len, parts)) for parts in cut.fields])
    outputs = np.array(list(map(len, cut.outputs)))
    measures = {"longest": lengths.max(1), **dict(zip(names, lengths.T, strict=True)), "shortest": lengths.min(1)}
    found: dict[tuple[bytes, bool], tuple[float, str, int, bool, bool]] = {}
    for name, measure in measures.items():
        excess = outputs - measure
        extra = int(np.quantile(excess, NEARLY_ALL, method="lower"))
        # A rare final carry crowds into the next column. Wrong labels scatter, or mix with answers that are too short.
        while (excess == extra + 1).sum() > 2 * (excess > extra + 1).sum():
            extra += 1
        extra = max(extra, 1 - int(measure[measure > 0].min()))  # the shortest input has an answer too
        # A few outputs of another length are wrong labels or padded ones, and both readings are tried.
        usual = int(np.median(excess))
        widths = [(usual, True)] if (excess == usual).mean() >= NEARLY_ALL else []
        if (excess != extra).any():
            widths.append((extra, False))
        for size, filled in widths:
            if -16 <= size <= (MAX_AFFIX if filled else MAX_EXTRA):
                slack = float(np.abs(size - excess).mean())
                fits = bool((excess == size if filled else excess <= size).all())
                found.setdefault(((measure + size).tobytes(), filled), (slack, name, size, filled, fits))
    if not found:
        excess = int(np.quantile(outputs - measures["longest"], NEARLY_ALL, method="lower"))
        raise NoRuleError(
            f"Outputs run up to {abs(excess)} symbols {'past' if excess > 0 else 'short of'} the longest field, so "
            f"they cannot be lined up with the input."
        )
    return [entry[1:] for entry in sorted(found.values(), key=lambda entry: entry[0])[:3]]
