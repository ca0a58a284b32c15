"""How a problem's natural text becomes tokens, and an answer's tokens become text again."""

from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from typing import Literal, Self

import pydantic

from rulebound.errors import RuleboundError, quote
from rulebound.settings import Settings
from rulebound.structure.coordinates import MARK_SEGMENTS

BOUNDARY = 0
"""The token `$`, which opens and closes a sequence."""

EQUALS = 1
"""The token `=`, which ends the prompt."""

ANSWER_SEGMENT = "answer"
MALFORMED = "?"
"""Appended to an answer that does not end where the format says, so that it is never taken for a right one."""

MAX_TOKENS = 16_000_000  # of one input with its answer; refuses at once what would exhaust memory

Symbols = Sequence[str]
"""Symbols in reading order: a string if each is one character, and otherwise a tuple."""


def symbols_of(text: str, spaced: bool) -> Symbols:
    return tuple(text.split()) if spaced else text


def text_of(symbols: Symbols, spaced: bool) -> str:
    return (" " if spaced else "").join(symbols)


def filled(symbols: Symbols, pad: str, side: str, length: int) -> Symbols:
    if isinstance(symbols, str):
        return (str.rjust if side == "left" else str.ljust)(symbols, length, pad)
    padding = (pad,) * (length - len(symbols))
    return (*padding, *symbols) if side == "left" else (*symbols, *padding)


class Field(Settings):
    """One part of the input, and how it lies over the answer.

    Write the answer down as people do. The field is flush with its `align` end, back to front if `mirrored`.
    With a `pad` it is filled up to the longest field's length, at the end that is not flush. One with a `size` is
    filled up to that with its first symbol, and cannot be longer. The model reads a `backwards` field from its end.
    A field that `may_be_empty` can have no symbols, and its answer then has only the extra columns, if any.
    """

    name: str
    symbols: tuple[str, ...] = pydantic.Field(min_length=1)
    align: Literal["left", "right"] = "left"
    mirrored: bool = False
    pad: str | None = None
    size: int | None = pydantic.Field(default=None, ge=1, le=1000)
    backwards: bool = False
    may_be_empty: bool = False

    @property
    def pad_side(self) -> str:
        """The end of the field's text that is not flush."""
        return "left" if (self.align == "right") != self.mirrored else "right"

    @cached_property
    def spaces(self) -> str:
        """The white space that may surround the field."""
        return "".join(space for space in " \t\r\n\u00a0" if space not in self.symbols)


class Answer(Settings):
    """The answer's columns: `extra` more than the length of the field `width_of`, or of the longest or shortest one.

    A shorter answer is filled up with `pad` on `pad_side`, and stripping that leaves at `least` so many symbols. If
    `closed`, the model must also say where the answer ends; otherwise decoding stops after the last column. If
    `spaced`, symbols are words with spaces between them. Of a `scratchpad` only the symbol written last is the answer.
    """

    symbols: tuple[str, ...] = pydantic.Field(min_length=1)
    direction: Literal["left-to-right", "right-to-left"] = "left-to-right"
    width_of: str = "longest"
    extra: int = pydantic.Field(default=0, ge=-16, le=16)
    pad: str | None = None
    pad_side: Literal["left", "right"] = "left"
    least: int = pydantic.Field(default=1, ge=1, le=64)
    closed: bool = True
    scratchpad: bool = False
    spaced: bool = False


class Form(Settings):
    """What stands around and between an input's fields. If `spaced`, symbols are words with spaces between them."""

    prefix: str = ""
    separators: tuple[str, ...] = ()
    suffix: str = ""
    spaced: bool = False

    def cut(self, text: str) -> list[str]:
        """The text of each field. There are too few if a separator is missing; prefix and suffix may be left out."""
        rest = text.strip() if self.prefix or self.suffix or self.separators else text
        rest = rest.removeprefix(self.prefix).removesuffix(self.suffix)
        parts: list[str] = []
        for separator in self.separators:
            # A separator that is a word may also be part of a longer one.
            mark = f" {separator} " if self.spaced and f" {separator} " in rest else separator
            head, found, rest = (rest.lstrip() if separator.isspace() else rest).partition(mark)
            if not found:
                return [*parts, head]
            parts.append(head)
        return [*parts, rest]

    def join(self, fields: Sequence[Symbols]) -> str:
        pieces = [self.prefix]
        for part, mark in zip(fields, (*self.separators, self.suffix), strict=True):
            pieces += [text_of(part, self.spaced), mark]
        return text_of([piece for piece in pieces if piece], self.spaced)


class Format(Form):
    """Fields joined by separators, then the answer: `$`, field, separator, ..., field, `=`, answer, `$`.

    Padded fields get `spare` more pads than the longest one needs.
    """

    fields: tuple[Field, ...] = pydantic.Field(min_length=1)
    answer: Answer
    spare: int = pydantic.Field(default=0, ge=0, le=16)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        names = [field.name for field in self.fields]
        reserved = {*MARK_SEGMENTS, ANSWER_SEGMENT, "longest", "shortest"}
        if len(set(names)) < len(names) or reserved & set(names):
            raise ValueError(f"fields need distinct names, other than {', '.join(sorted(reserved))}")
        if len(self.separators) != len(names) - 1 or "" in self.separators:
            raise ValueError(f"{len(names)} fields need {len(names) - 1} separators, none of them empty")
        if self.answer.width_of not in (*names, "longest", "shortest"):
            raise ValueError(f"width_of is {quote(self.answer.width_of)}, not 'longest', 'shortest' or a field's name")
        if self.answer.width_of != "longest" and any(field.pad is not None for field in self.fields):
            raise ValueError("fields can be padded only when the answer's width_of is 'longest'")
        parts: tuple[Field | Answer, ...] = (*self.fields, self.answer)
        for part in parts:
            spaced = part.spaced if isinstance(part, Answer) else self.spaced
            whole = all(len(symbols_of(symbol, spaced)) == 1 for symbol in part.symbols)
            if not whole or len(set(part.symbols)) < len(part.symbols):
                raise ValueError("symbols must be distinct single characters, or with `spaced` distinct words")
            if part.pad is not None and part.pad not in part.symbols:
                raise ValueError(f"the pad {quote(part.pad)} is not among the symbols")
        for field, separator in zip(self.fields, self.separators, strict=False):
            if (separator if self.spaced else separator[0]) in field.symbols:
                raise ValueError(f"the separator {quote(separator)} begins with a symbol of the field before it")
        return self

    @cached_property
    def marks(self) -> tuple[str, ...]:
        """The tokens that are not symbols. They have ids of their own even if a symbol looks the same."""
        return ("$", "=", *dict.fromkeys(self.separators))

    @cached_property
    def symbol_ids(self) -> dict[str, int]:
        symbols = [*(symbol for field in self.fields for symbol in field.symbols), *self.answer.symbols]
        return {symbol: len(self.marks) + index for index, symbol in enumerate(dict.fromkeys(symbols))}

    @cached_property
    def vocabulary(self) -> tuple[str, ...]:
        return (*self.marks, *self.symbol_ids)

    def starts_with_answer(self, field: Field) -> bool:
        """Whether the field is flush with the column that is written first, rather than last."""
        return (field.align == "left") == (self.answer.direction == "left-to-right")

    def runs_with_answer(self, field: Field) -> bool:
        """Whether the field's text runs in the order in which columns are written."""
        return field.mirrored != (self.answer.direction == "left-to-right")

    def width(self, lengths: Sequence[int]) -> int:
        """The number of columns in the answer, given the fields' lengths."""
        measure = self.answer.width_of
        if measure in ("longest", "shortest"):
            return (max if measure == "longest" else min)(lengths) + self.answer.extra
        return lengths[[field.name for field in self.fields].index(measure)] + self.answer.extra

    def read(self, text: str) -> list[Symbols]:
        """Check an input and return its fields. Spaces around a field and a final `=` are ignored."""
        rest = text
        if "=" not in self.symbol_ids and "=" not in self.suffix and text.rstrip().endswith("="):
            rest = text.rstrip().removesuffix("=")
        parts = self.cut(rest)
        if len(parts) < len(self.fields):
            missing = self.separators[len(parts) - 1]
            raise RuleboundError(f"{quote(text)} lacks {quote(missing)}. Inputs have the form {self.form}.")
        return [self._clean(part, field, text) for part, field in zip(parts, self.fields, strict=True)]

    def split(self, text: str) -> list[Symbols]:
        """An input's fields, padded."""
        fields = self.read(text)
        longest = max(map(len, fields)) + self.spare
        lengths = [len(part) if field.pad is None else longest for part, field in zip(fields, self.fields, strict=True)]
        width = self.width(lengths)
        if width < 1 and (width or any(fields)):
            raise RuleboundError(f"{quote(text)} is too short to have an answer.")
        if sum(lengths) + width > MAX_TOKENS:
            raise RuleboundError(f"{quote(text)} and its answer exceed the limit of {MAX_TOKENS:,} symbols.")
        return [
            part if field.pad is None else filled(part, field.pad, field.pad_side, longest)
            for part, field in zip(fields, self.fields, strict=True)
        ]

    def encode_prompt(self, fields: Sequence[Symbols]) -> list[int]:
        tokens = [BOUNDARY]
        ends = [*(self.marks.index(separator, EQUALS + 1) for separator in self.separators), EQUALS]
        for part, field, end in zip(fields, self.fields, ends, strict=True):
            tokens += map(self.symbol_ids.__getitem__, part[::-1] if field.backwards else part)
            tokens.append(end)
        return tokens

    def check_answer(self, text: str) -> None:
        if unknown := set(symbols_of(text, self.answer.spaced)).difference(self.answer.symbols):
            raise RuleboundError(f"the answer {quote(text)} has {quote(min(unknown))}, which no answer may have.")

    def encode_answer(self, text: str, width: int) -> list[int]:
        """The tokens that a model should write, the closing one included."""
        answer = self.answer
        self.check_answer(text)
        cells = symbols_of(self.trim(text), answer.spaced)
        if answer.pad is not None:
            cells = filled(cells, answer.pad, answer.pad_side, width)
        if len(cells) != width:
            raise RuleboundError(f"the answer {quote(text)} has {len(cells)} symbols, but the format gives it {width}.")
        written = cells if answer.direction == "left-to-right" else cells[::-1]
        return [*map(self.symbol_ids.__getitem__, written), *([BOUNDARY] if answer.closed else [])]

    def decode_answer(self, tokens: Sequence[int], width: int) -> str:
        """The text of what a model wrote. Only the right tokens give the right text."""
        end = tokens.index(BOUNDARY) if BOUNDARY in tokens else len(tokens)
        text = self.answer_text(list(map(self.vocabulary.__getitem__, tokens[:end])))
        return text if end == width and all(token >= len(self.marks) for token in tokens[:end]) else text + MALFORMED

    def answer_text(self, written: Sequence[str]) -> str:
        """The natural text of answer symbols that are in writing order."""
        written = written[-1:] if self.answer.scratchpad else written
        return self.trim(text_of(written[:: 1 if self.answer.direction == "left-to-right" else -1], self.answer.spaced))

    def trim(self, text: str) -> str:
        """Remove an answer's padding, but for what it needs to have the least number of symbols."""
        answer = self.answer
        if answer.pad is None:
            return text
        step = 1 if answer.pad_side == "left" else -1
        symbols = symbols_of(text, answer.spaced)[::step]
        padding = len(list(takewhile(answer.pad.__eq__, symbols)))
        return text_of(symbols[min(padding, max(0, len(symbols) - answer.least)) :][::step], answer.spaced)

    @property
    def form(self) -> str:
        """An input with the fields' names in their places."""
        return self.join([(field.name,) for field in self.fields])

    def _clean(self, piece: str, field: Field, text: str) -> Symbols:
        part = symbols_of(piece.strip(field.spaces), self.spaced)
        if not (part or field.may_be_empty):
            raise RuleboundError(f"{quote(text)} has nothing for {field.name}. Inputs have the form {self.form}.")
        if unknown := set(part).difference(field.symbols):
            place = min(map(part.index, unknown))
            raise RuleboundError(
                f"{quote(text)} has {quote(part[place])} as symbol {place + 1} of {field.name}, "
                f"where only {quote(text_of(field.symbols, self.spaced), 100)} may stand."
            )
        if field.size is None:
            return part
        if field.pad_side == "left" and set(part[: -field.size]) == {field.symbols[0]}:
            part = part[-field.size :]
        if len(part) > field.size:
            raise RuleboundError(f"{quote(text)} has {len(part)} symbols for {field.name}, which takes {field.size}.")
        return filled(part, field.symbols[0], field.pad_side, field.size)
