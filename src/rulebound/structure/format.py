"""How a problem's natural text becomes tokens, and an answer's tokens become text again."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self

import pydantic

from rulebound.errors import RuleboundError, quote
from rulebound.settings import Settings

BOUNDARY = 0
"""The token `$`, which opens and closes a sequence."""

EQUALS = 1
"""The token `=`, which ends the prompt."""

MARK_SEGMENTS = ("opening", "separator", "equals", "closing")
ANSWER_SEGMENT = "answer"
MALFORMED = "?"
"""Appended to an answer that does not end where the format says, so that it is never taken for a right one."""

MAX_TOKENS = 16_000_000


class Field(Settings):
    """One part of the input, and how it lies over the answer.

    Write the answer down as people do. The field is flush with its `align` end, back to front if `mirrored`.
    With a `pad` it is filled up to the longest field's length, at the end that is not flush.
    """

    name: str
    symbols: tuple[str, ...] = pydantic.Field(min_length=1)
    align: Literal["left", "right"] = "left"
    mirrored: bool = False
    pad: str | None = None

    @cached_property
    def spaces(self) -> str:
        """The white space that may surround the field."""
        return "".join(space for space in " \t\r\n\u00a0" if space not in self.symbols)


class Answer(Settings):
    """The answer's columns: `extra` more than the length of the field `width_of`, or of the longest or shortest one.

    A shorter answer is filled up with `pad` on `pad_side`. If `closed`, the model must also say where the answer
    ends; otherwise decoding stops after the last column.
    """

    symbols: tuple[str, ...] = pydantic.Field(min_length=1)
    direction: Literal["left-to-right", "right-to-left"] = "left-to-right"
    width_of: str = "longest"
    extra: int = pydantic.Field(default=0, ge=-16, le=16)
    pad: str | None = None
    pad_side: Literal["left", "right"] = "left"
    closed: bool = True


class Format(Settings):
    """Fields joined by separators, then the answer: `$`, field, separator, ..., field, `=`, answer, `$`."""

    fields: tuple[Field, ...] = pydantic.Field(min_length=1)
    separators: tuple[str, ...] = ()
    answer: Answer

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
            if any(len(symbol) != 1 for symbol in part.symbols) or len(set(part.symbols)) < len(part.symbols):
                raise ValueError("symbols must be distinct single characters")
            if part.pad is not None and part.pad not in part.symbols:
                raise ValueError(f"the pad {quote(part.pad)} is not among the symbols")
        for field, separator in zip(self.fields, self.separators, strict=False):
            if separator[0] in field.symbols:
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

    def split(self, text: str) -> list[str]:
        """Check an input and return its fields, padded. Spaces around a field and a final `=` are ignored."""
        rest = text
        if "=" not in self.symbol_ids and text.rstrip().endswith("="):
            rest = text.rstrip().removesuffix("=")
        fields = []
        for separator in self.separators:
            head, found, rest = rest.partition(separator)
            if not found:
                raise RuleboundError(f"{quote(text)} lacks {quote(separator)}. Inputs have the form {self._form()}.")
            fields.append(head)
        fields = [self._clean(part, field, text) for part, field in zip([*fields, rest], self.fields, strict=True)]
        longest = max(map(len, fields))
        lengths = [len(part) if field.pad is None else longest for part, field in zip(fields, self.fields, strict=True)]
        width = self.width(lengths)
        if width < 1:
            raise RuleboundError(f"{quote(text)} is too short to have an answer.")
        if sum(lengths) + width > MAX_TOKENS:
            raise RuleboundError(f"{quote(text)} and its answer exceed the limit of {MAX_TOKENS:,} symbols.")
        return [_padded(part, field, longest) for part, field in zip(fields, self.fields, strict=True)]

    def join(self, fields: Sequence[str]) -> str:
        return "".join(part + separator for part, separator in zip(fields, (*self.separators, ""), strict=True))

    def encode_prompt(self, fields: Sequence[str]) -> list[int]:
        tokens = [BOUNDARY]
        ends = [*(self.marks.index(separator, EQUALS + 1) for separator in self.separators), EQUALS]
        for part, end in zip(fields, ends, strict=True):
            tokens += map(self.symbol_ids.__getitem__, part)
            tokens.append(end)
        return tokens

    def check_answer(self, text: str) -> None:
        if unknown := set(text).difference(self.answer.symbols):
            raise RuleboundError(f"the answer {quote(text)} has {quote(min(unknown))}, which no answer may have.")

    def encode_answer(self, text: str, width: int) -> list[int]:
        """The tokens that a model should write, the closing one included."""
        answer = self.answer
        self.check_answer(text)
        if answer.pad is not None:
            text = (str.rjust if answer.pad_side == "left" else str.ljust)(self.trim(text), width, answer.pad)
        if len(text) != width:
            raise RuleboundError(f"the answer {quote(text)} has {len(text)} symbols, but the format gives it {width}.")
        written = text if answer.direction == "left-to-right" else text[::-1]
        return [*map(self.symbol_ids.__getitem__, written), *[BOUNDARY] * answer.closed]

    def decode_answer(self, tokens: Sequence[int], width: int) -> str:
        """The text of what a model wrote. Only the right tokens give the right text."""
        end = tokens.index(BOUNDARY) if BOUNDARY in tokens else len(tokens)
        text = self.answer_text(list(map(self.vocabulary.__getitem__, tokens[:end])))
        return text if end == width and min(tokens[:end]) >= len(self.marks) else text + MALFORMED

    def answer_text(self, written: Sequence[str]) -> str:
        """The natural text of answer symbols that are in writing order."""
        return self.trim("".join(written if self.answer.direction == "left-to-right" else reversed(written)))

    def trim(self, text: str) -> str:
        """Remove an answer's padding, keeping one symbol if there is nothing else."""
        if self.answer.pad is None:
            return text
        return (str.lstrip if self.answer.pad_side == "left" else str.rstrip)(text, self.answer.pad) or text[:1]

    def _clean(self, part: str, field: Field, text: str) -> str:
        part = part.strip(field.spaces)
        if not part:
            raise RuleboundError(f"{quote(text)} has nothing for {field.name}. Inputs have the form {self._form()}.")
        if unknown := set(part).difference(field.symbols):
            place = min(map(part.index, unknown))
            raise RuleboundError(
                f"{quote(text)} has {quote(part[place])} as symbol {place + 1} of {field.name}, "
                f"where only {quote(''.join(field.symbols), 100)} may stand."
            )
        return part

    def _form(self) -> str:
        return self.join([field.name for field in self.fields])


def _padded(part: str, field: Field, length: int) -> str:
    if field.pad is None:
        return part
    return (str.rjust if (field.align == "right") != field.mirrored else str.ljust)(part, length, field.pad)
