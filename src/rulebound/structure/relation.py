"""Relations: named conditions on a query token and a key token, with no length in them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import and_, or_
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import torch
from jaxtyping import Bool
from pydantic import Field, PlainSerializer, PlainValidator, model_validator
from torch import Tensor

from rulebound.errors import RuleboundError
from rulebound.plugins import Registry, register
from rulebound.settings import Settings
from rulebound.structure.coordinates import POSITION, TOKEN, Coordinates, Points
from rulebound.structure.drawing import Svg, draw_relation
from rulebound.structure.stored import UNREGISTERED, from_data, to_data

_MAX_LISTED_OFFSETS = 256  # each takes a look-up of its own, so a wider range is tested on all keys


@dataclass(frozen=True)
class Probe:
    """One way to look keys up: exact level offsets to join on, and conditions on the key or the query alone.

    A relation's probes find every key that it holds for, and perhaps more. The empty probe finds all keys.
    """

    joins: tuple[tuple[str, str, int], ...] = ()  # query level, key level, key minus query
    filters: tuple["KeyIn | KeyAt | QueryIn", ...] = ()


class Relation(Settings, ABC):
    """A condition on a query and a key. Combine relations with `&`, `|` and `~`, and name them with `named`.

    Fast paths rest on two promises, `probes` and `reads`. A subclass inherits neither, since it may change what holds:
    until it makes them itself, it takes the plain paths. Name a subclass with `register`, and a run stores it as data.
    """

    name: str | None = None

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        for promise in ("probes", "reads"):
            if promise not in vars(cls):
                setattr(cls, promise, vars(Relation)[promise])

    @abstractmethod
    def holds(self, query: Points, key: Points) -> Tensor:
        """Test pairs of tokens. The result broadcasts to (batch, queries, keys)."""

    @abstractmethod
    def describe(self) -> str:
        """The condition in words."""

    def probes(self) -> list[Probe]:
        return [Probe()]

    @property
    def reads(self) -> frozenset[str] | None:
        """The levels that decide the relation, besides the two tokens' segments; None if that is not known.

        `token` stands for the symbols, and `position` for places in the sequence. Naming them also promises that
        nothing after the later of the two tokens is read.
        """
        return None

    @property
    def reads_layout_only(self) -> bool:
        """Whether the relation is known to hold for the same pairs whichever symbols are written."""
        return self.reads is not None and TOKEN not in self.reads

    def atoms(self) -> Iterator["Relation"]:
        """The simple relations that this one is made of."""
        yield self

    @property
    def label(self) -> str:
        return self.name or self.describe()

    def named(self, name: str) -> Self:
        return self.model_copy(update={"name": name})

    def matrix(self, coordinates: Coordinates) -> Bool[Tensor, "batch queries keys"]:
        """The relation on every pair of tokens, with no causal or padding mask. This is the plain reference."""
        positions = coordinates.positions()
        holds = self.holds(Points(coordinates, positions[None, :, None]), Points(coordinates, positions[None, None]))
        return holds.expand(*coordinates.tokens.shape, coordinates.length)

    def draw(self, coordinates: Coordinates | None = None, vocabulary: Sequence[str] = ()) -> Svg:
        """The pairs for which this holds, as SVG text: on the first row of `coordinates`, or on a made-up one."""
        segments = [name for atom in self.atoms() if isinstance(atom, _InSegments) for name in atom.segments]
        levels = [name for atom in self.atoms() for name in sorted(atom.reads or ())]
        return draw_relation(self.matrix, self.label, segments, levels, coordinates, vocabulary)

    def _repr_svg_(self) -> str | None:
        try:
            return str(self.draw())
        except Exception:  # a user's relation may need what the made-up row lacks, and a notebook then shows `repr`
            return None

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        return (
            (name, value) for name, value in super().__repr_args__() if repr(value) != repr(defaults.get(name or ""))
        )

    def __and__(self, other: "Relation") -> "Relation":
        return AllOf.model_validate({"parts": (self, other)})

    def __or__(self, other: "Relation") -> "Relation":
        return AnyOf.model_validate({"parts": (self, other)})

    def __invert__(self) -> "Relation":
        return Not.model_validate({"part": self})


RELATIONS = Registry("relation", Relation)

StoredRelation = Annotated[
    Relation,
    PlainValidator(lambda content: from_data(RELATIONS, content)),
    PlainSerializer(lambda relation, info: to_data(RELATIONS, relation, info)),
]
"""The type of a relation inside stored data, or inside another relation."""


@register("offset")
class Offset(Relation):
    """The key's level minus the query's lies from `low` to `high`; None leaves that end open.

    `Offset(1)` is exactly one above. `level="position"` compares places in the sequence. With a `key_level` of its own
    the relation crosses levels: `level="from_start", key_level="from_end"` mirrors a field.
    """

    kind: Literal["offset"] = "offset"
    low: int | None = Field(default=None, ge=-(2**31), le=2**31)
    high: int | None = Field(default=None, ge=-(2**31), le=2**31)
    level: str = "column"
    key_level: str | None = None

    def __init__(self, exactly: int | None = None, /, **fields: Any) -> None:
        bounds: dict[str, Any] = {} if exactly is None else {"low": exactly, "high": exactly}
        super().__init__(**bounds, **fields)

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low is None and self.high is None:
            raise ValueError("an offset needs a value, or a low or a high bound")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ValueError(f"the low bound {self.low} is above the high bound {self.high}")
        return self

    def holds(self, query: Points, key: Points) -> Tensor:
        theirs, own = key.level(self.key_level or self.level), query.level(self.level)
        if self.low is not None and self.low == self.high:
            return theirs == own + self.low
        above = [] if self.low is None else [theirs >= own + self.low]
        return reduce(and_, above if self.high is None else [*above, theirs <= own + self.high])

    def probes(self) -> list[Probe]:
        if self.low is None or self.high is None or self.high - self.low >= _MAX_LISTED_OFFSETS:
            return [Probe()]
        levels = (self.level, self.key_level or self.level)
        return [Probe(joins=((*levels, offset),)) for offset in range(self.low, self.high + 1)]

    @property
    def reads(self) -> frozenset[str] | None:
        return frozenset((self.level, self.key_level or self.level))

    def describe(self) -> str:
        levels = self.level if self.key_level is None else f"{self.level} against {self.key_level}"
        if self.low is None:
            return f"{levels} {self.high:+} or less"
        if self.high is None:
            return f"{levels} {self.low:+} or more"
        return f"{levels} {self.low:+}" if self.low == self.high else f"{levels} {self.low:+} to {self.high:+}"


class _InSegments(Relation):
    segments: tuple[str, ...] = Field(min_length=1)

    def __init__(self, *segments: str, **fields: Any) -> None:
        listed: dict[str, Any] = {"segments": segments} if segments else {}
        super().__init__(**listed, **fields)


@register("key_in")
class KeyIn(_InSegments):
    """The key belongs to one of these segments."""

    kind: Literal["key_in"] = "key_in"
    reads: ClassVar[frozenset[str] | None] = frozenset()

    if TYPE_CHECKING:  # type checkers would otherwise derive a signature from the fields

        def __init__(self, *segments: str, **fields: Any) -> None: ...

    def holds(self, query: Points, key: Points) -> Tensor:
        return key.in_segments(self.segments)

    def probes(self) -> list[Probe]:
        return [Probe(filters=(self,))]

    def describe(self) -> str:
        return f"key in {' or '.join(self.segments)}"


@register("query_in")
class QueryIn(_InSegments):
    """The query belongs to one of these segments."""

    kind: Literal["query_in"] = "query_in"
    reads: ClassVar[frozenset[str] | None] = frozenset()

    if TYPE_CHECKING:

        def __init__(self, *segments: str, **fields: Any) -> None: ...

    def holds(self, query: Points, key: Points) -> Tensor:
        return query.in_segments(self.segments)

    def probes(self) -> list[Probe]:
        return [Probe(filters=(self,))]

    def describe(self) -> str:
        return f"query in {' or '.join(self.segments)}"


@register("key_at")
class KeyAt(Relation):
    """The key has this value on a level, wherever the query is: `from_start` 1 is a first symbol."""

    kind: Literal["key_at"] = "key_at"
    level: str
    value: int = Field(ge=-(2**31), le=2**31)

    def holds(self, query: Points, key: Points) -> Tensor:
        return key.level(self.level) == self.value

    def probes(self) -> list[Probe]:
        return [Probe(filters=(self,))]

    @property
    def reads(self) -> frozenset[str] | None:
        return frozenset((self.level,))

    def describe(self) -> str:
        return f"key at {self.level} {self.value}"


@register("same_symbol")
class SameSymbol(Relation):
    """The key is the same token as the query."""

    kind: Literal["same_symbol"] = "same_symbol"
    reads: ClassVar[frozenset[str] | None] = frozenset((TOKEN,))

    def holds(self, query: Points, key: Points) -> Tensor:
        return key.tokens == query.tokens

    def probes(self) -> list[Probe]:
        return [Probe(joins=((TOKEN, TOKEN, 0),))]

    def describe(self) -> str:
        return "same symbol"


@register("after_same_symbol")
class AfterSameSymbol(Relation):
    """The token just before the key is the same as the query: what an induction head looks for."""

    kind: Literal["after_same_symbol"] = "after_same_symbol"
    reads: ClassVar[frozenset[str] | None] = frozenset((TOKEN, POSITION))

    def holds(self, query: Points, key: Points) -> Tensor:
        before = Points(key.coordinates, (key.positions - 1).clamp(min=0))
        return (before.tokens == query.tokens) & (key.positions > 0)

    def describe(self) -> str:
        return "after the same symbol"


@register("other")
class Other(Relation):
    """Every pair. Listed last, it takes the keys that would otherwise be masked."""

    kind: Literal["other"] = "other"
    reads: ClassVar[frozenset[str] | None] = frozenset()

    def holds(self, query: Points, key: Points) -> Tensor:
        return torch.ones_like(key.positions, dtype=torch.bool)

    def describe(self) -> str:
        return "other"


class _Combination(Relation):
    parts: tuple[StoredRelation, ...] = Field(min_length=1)

    def atoms(self) -> Iterator[Relation]:
        for part in self.parts:
            yield from part.atoms()


@register("all_of")
class AllOf(_Combination):
    kind: Literal["all_of"] = "all_of"

    def holds(self, query: Points, key: Points) -> Tensor:
        return reduce(and_, (part.holds(query, key) for part in self.parts))

    def probes(self) -> list[Probe]:
        return [
            Probe(sum((probe.joins for probe in choice), ()), sum((probe.filters for probe in choice), ()))
            for choice in product(*(part.probes() for part in self.parts))
        ]

    @property
    def reads(self) -> frozenset[str] | None:
        return _read_by_any(self.parts)

    def describe(self) -> str:
        return ", ".join(part.label for part in self.parts)


@register("any_of")
class AnyOf(_Combination):
    kind: Literal["any_of"] = "any_of"

    def holds(self, query: Points, key: Points) -> Tensor:
        return reduce(or_, (part.holds(query, key) for part in self.parts))

    def probes(self) -> list[Probe]:
        return [probe for part in self.parts for probe in part.probes()]

    @property
    def reads(self) -> frozenset[str] | None:
        return _read_by_any(self.parts)

    def describe(self) -> str:
        return f"({' or '.join(part.label for part in self.parts)})"


@register("not")
class Not(Relation):
    kind: Literal["not"] = "not"
    part: StoredRelation

    def holds(self, query: Points, key: Points) -> Tensor:
        return ~self.part.holds(query, key)

    def atoms(self) -> Iterator[Relation]:
        return self.part.atoms()

    @property
    def reads(self) -> frozenset[str] | None:
        return self.part.reads

    def describe(self) -> str:
        return f"not ({self.part.label})"


@register(UNREGISTERED)
class UnregisteredRelation(Relation):
    """What is stored of a relation whose class has no name. Only the task that made it can supply it again."""

    of_class: str
    content: dict[str, Any]

    def holds(self, query: Points, key: Points) -> Tensor:
        raise RuleboundError(f"The relation {self.of_class} was stored without a name. Give it one with `register`.")

    def describe(self) -> str:
        return self.of_class


def _read_by_any(parts: tuple[Relation, ...]) -> frozenset[str] | None:
    known = [levels for part in parts if (levels := part.reads) is not None]
    return frozenset().union(*known) if len(known) == len(parts) else None
