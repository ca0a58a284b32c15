"""What the rows of a machine's file vouch for, besides the machine's edges."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Self

import safetensors.torch

from rulebound.errors import quote
from rulebound.evidence.forms import Forms
from rulebound.settings import Settings
from rulebound.structure.example import Example
from rulebound.structure.format import Symbols
from rulebound.structure.transducer import Tape, Transducer
from rulebound.tasks.bases.discovered import tidied
from rulebound.tasks.task import Task

METADATA_KEY = "machine"
_ROWS_FOR_A_CONSTANT = 10


class Place(Settings):
    """What stood at one place of the inputs of one width: always this `symbol`, or else these sorts of symbol."""

    symbol: str | None
    sorts: tuple[str, ...]


class MachineEvidence(Settings):
    """`templates` has the places of each width, for a single field that had only a few widths, as dates do."""

    tape: Tape
    forms: Forms
    templates: dict[int, tuple[Place, ...]]
    verdict: str = "ok"

    @classmethod
    def gather(cls, rule: Transducer, rows: Sequence[Example], grows: bool) -> Self:
        tape = rule.tape
        inputs = [tape.fields(row.input) for row in rows]
        forms = Forms.of(tape.names, inputs, None, long=0, run=1, sparing=True, nested=rule.store == "stack")
        by_width: dict[int, list[Symbols]] = defaultdict(list)
        for part in (fields[0] for fields in inputs if not grows and not tape.separators):
            by_width[len(part)].append(part)
        templates = {width: tuple(map(_place, zip(*parts, strict=True))) for width, parts in by_width.items()}
        return cls(tape=tape, forms=forms, templates=templates)

    def doubts(self, task: Task, answered: Sequence[Example]) -> list[str | None]:
        """For each input, a form that no row had."""
        general = None if self.verdict == "ok" else f"the verdict on this run is {self.verdict}"
        read = (self.tape.fields(tidied(row.input)) for row in answered)
        return [self.forms.doubt(fields, "") or self._unlike(fields[0]) or general for fields in read]

    def _unlike(self, part: Symbols) -> str | None:
        for number, (place, symbol) in enumerate(zip(self.templates.get(len(part), ()), part, strict=False), 1):
            if place.symbol not in (None, symbol) or _sort(symbol) not in place.sorts:
                return f"in no row is symbol {number} of the input {quote(symbol)}"
        return None

    def to_bytes(self) -> bytes:
        return safetensors.torch.save({}, {METADATA_KEY: self.model_dump_json()})


def _place(symbols: Sequence[str]) -> Place:
    constant = len(symbols) >= _ROWS_FOR_A_CONSTANT and len(set(symbols)) == 1
    return Place(symbol=symbols[0] if constant else None, sorts=tuple(sorted(set(map(_sort, symbols)))))


def _sort(symbol: str) -> str:
    return "digit" if symbol.isdigit() else "letter" if symbol.isalpha() else symbol
