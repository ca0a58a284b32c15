"""A plan: a format, and the symbols that each answer symbol depends on. It is what discovery finds and users edit."""

from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
import tomli_w

from rulebound.errors import RuleboundError, quote
from rulebound.files import read_toml
from rulebound.structure.format import ANSWER_SEGMENT, Answer, Field, Format
from rulebound.structure.layouts.columns import ColumnLayout, column_relation
from rulebound.structure.relation import AllOf, KeyAt, KeyIn, Relation

PLAN_VERSION = 1  # of layout.toml; it rises when older releases would misread the file
Offsets = tuple[Annotated[int, pydantic.Field(ge=-64, le=64)], ...]
_END_LEVELS = {"first": "from_start", "last": "from_end"}
_GUIDE = """\
# Edit this file and pass it back: rulebound train FILE --layout layout.toml
# Write the answer down, and lay each field over it, flush with its `align` end.
# `offsets` are the columns that an answer symbol depends on: 0 is its own, 1 the next to the right.
# `ends` may hold "first" and "last": symbols of the field that every column sees.
"""


class PlannedField(Field):
    offsets: Offsets = ()
    ends: tuple[Literal["first", "last"], ...] = ()


class PlannedAnswer(Answer):
    offsets: Offsets = ()
    closed: bool = False


class Plan(Format):
    fields: tuple[PlannedField, ...] = pydantic.Field(min_length=1)
    answer: PlannedAnswer

    @pydantic.model_validator(mode="after")
    def _check_taps(self) -> Self:
        if any(offset * self._step >= 0 for offset in self.answer.offsets):
            side = "negative" if self._step > 0 else "positive"
            raise ValueError(f"an answer written {self.answer.direction} sees its own symbols at {side} offsets only")
        lists = [self.answer.offsets, *(taps for field in self.fields for taps in (field.offsets, field.ends))]
        if not any(lists) or any(len(set(taps)) < len(taps) for taps in lists):
            raise ValueError("list at least one offset or end, and none twice")
        if self.answer.closed:
            raise ValueError("closed must be false: the answer's end is computed from the input")
        return self

    @property
    def _step(self) -> int:
        return 1 if self.answer.direction == "left-to-right" else -1

    @property
    def span(self) -> int:
        """The window's width in columns, with the one being written."""
        offsets = [0, *self.answer.offsets, *(offset for field in self.fields for offset in field.offsets)]
        return max(offsets) - min(offsets) + 1

    def layout(self) -> ColumnLayout:
        taps = {"offsets", "ends"}
        format = Format.model_validate(self.model_dump(exclude={"fields": {"__all__": taps}, "answer": taps}))
        if any(field.ends for field in self.fields):
            return ColumnLayout(format=format, levels=("column", "from_start", "from_end"))
        return ColumnLayout(format=format)

    def relations(self) -> list[Relation]:
        return [relation for relation, _ in self._relations()]

    def aims(self, shared: bool) -> list[list[str]]:
        """The relations of each head. A head reads one symbol, or if `shared`, all fields' symbols in one column."""
        heads = defaultdict(list)
        for relation, taps in self._relations():
            for segment, tap in taps:
                pooled = shared and segment != ANSWER_SEGMENT and isinstance(tap, int)
                heads[tap if pooled else (segment, tap)].append(relation.label)
        return list(heads.values())

    def _relations(self) -> list[tuple[Relation, list[tuple[str, int | str]]]]:
        """A key takes one relation only, so a symbol that is both an end and in the window needs one of its own."""
        listed = []
        parts = [(field.name, field.offsets, field.ends) for field in self.fields]
        for segment, offsets, ends in (*parts, (ANSWER_SEGMENT, self.answer.offsets, ())):
            choices: list[list[Any]] = [[*offsets, None], *([end, None] for end in ends)]
            for choice in product(*choices):
                if taps := [tap for tap in choice if tap is not None]:
                    name = " and ".join(f"{tap:+}" if isinstance(tap, int) else tap for tap in taps)
                    conditions = [self._condition(segment, tap) for tap in taps]
                    relation = conditions[0] if len(taps) == 1 else AllOf.model_validate({"parts": conditions})
                    listed.append((relation.named(f"{segment} {name}"), [(segment, tap) for tap in taps]))
        return sorted(listed, key=lambda entry: -len(entry[1]))

    def _condition(self, segment: str, tap: int | str) -> Relation:
        if isinstance(tap, int):
            return column_relation(segment, tap * self._step)
        return KeyIn(segment) & KeyAt(level=_END_LEVELS[tap], value=1)

    def describe(self) -> list[str]:
        """The plan in plain words."""
        answer = self.answer
        unit = "words" if self.spaced else "characters"
        measure = answer.width_of if len(self.fields) > 1 else self.fields[0].name
        measure = f"the {measure} field" if measure in ("longest", "shortest") else measure
        size = f"as wide as {measure}"
        if answer.extra:
            size = f"{abs(answer.extra)} {'wider' if answer.extra > 0 else 'narrower'} than {measure}"
        padding = "" if answer.pad is None else f", with any {quote(answer.pad)} stripped on the {answer.pad_side},"
        lines = [
            f"Inputs have the form {quote(self.form)}, and their symbols are {unit}.",
            f"The answer is {size}{padding} and is written {answer.direction.replace('-', ' ')}.",
        ]
        for field in self.fields:
            seen = [*map(_column, field.offsets), *(f"its {end} symbol" for end in field.ends)]
            lies = f"lies flush {field.align}"
            if field.mirrored:
                lies += ", back to front"
            if field.pad is not None:
                lies += f", filled up with {quote(field.pad)}"
            if field.offsets:
                lines.append(f"{field.name} {lies}; an answer symbol depends on {_listed(seen)}.")
            else:
                lines.append(f"Of {field.name}, an answer symbol depends on {_listed(seen) or 'nothing'}.")
        if answer.offsets:
            lines.append(f"Of the answer itself, it depends on {_listed(list(map(_column, answer.offsets)))}.")
        return lines

    def to_toml(self) -> str:
        content = self.model_dump(exclude_none=True, exclude={"answer": {"closed"}})
        return f"{_GUIDE}\n{tomli_w.dumps({'format_version': PLAN_VERSION, **content})}"


def read_plan(path: Path) -> Plan:
    content = read_toml(path, "layout")
    if content.pop("format_version", PLAN_VERSION) != PLAN_VERSION:
        raise RuleboundError(f"{path}: this release reads layouts of format_version {PLAN_VERSION}. Upgrade rulebound.")
    return Plan.parse(content, str(path))


def _column(offset: int) -> str:
    return f"the symbol {abs(offset)} to the {'right' if offset > 0 else 'left'}" if offset else "the symbol above it"


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))
