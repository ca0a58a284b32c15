"""What the rows of a machine's file vouch for, besides the machine's edges."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import safetensors.torch

from rulebound.errors import RuleboundError
from rulebound.evidence.forms import gather_forms
from rulebound.evidence.portable.forms import Forms, Place, misplaced, symbol_class
from rulebound.evidence.portable.rivals import disagreement
from rulebound.evidence.portable.scope import Scope
from rulebound.evidence.scope import gather_scope
from rulebound.settings import Settings
from rulebound.structure.example import Example
from rulebound.structure.format import Symbols
from rulebound.structure.transducer import Tape, Transducer
from rulebound.tasks.bases.discovered import tidied

METADATA_KEY = "machine"
_ROWS_FOR_A_CONSTANT = 10  # fewer rows share a symbol by chance


class MachineEvidence(Settings):
    """`templates` has the places of each width, for a single field that had only a few widths, as dates do.

    The `rivals` need a store or parts, and fit the rows too. Runs of format 2 have neither them nor a `scope`.
    """

    tape: Tape
    forms: Forms
    templates: dict[int, tuple[Place, ...]]
    scope: Scope | None = None
    rivals: tuple[Transducer, ...] = ()
    verdict: str = "ok"

    @classmethod
    def gather(cls, rule: Transducer, rows: Sequence[Example], grows: bool) -> Self:
        tape, nested = rule.tape, rule.store is not None
        inputs = [tape.fields(row.input) for row in rows]
        forms = gather_forms(tape.names, inputs, None, long=0, run=1, nested=rule.store == "stack")
        by_width: dict[int, list[Symbols]] = defaultdict(list)
        for part in (fields[0] for fields in inputs if not grows and not tape.separators):
            by_width[len(part)].append(part)
        templates = {width: tuple(map(_place, zip(*parts, strict=True))) for width, parts in by_width.items()}
        return cls(tape=tape, forms=forms, templates=templates, scope=gather_scope(rows, nested))

    def doubt(self, text: str, answer: str, weak_step: str | None) -> str | None:
        """Why the rows do not decide an input. `weak_step` is the first of the model's trace that they leave open."""
        text, scope = tidied(text), self.scope
        fields = self.tape.fields(text)
        return (
            (scope and scope.doubt(text, answer))
            or (None if scope and scope.confirms(text, answer) else weak_step)
            or self.forms.doubt(fields, "")
            or misplaced(self.templates, fields[0])
            or self._contested(text, answer)
            or doubt_of_verdict(self.verdict)
        )

    def _contested(self, text: str, answer: str) -> str | None:
        for rival in self.rivals:
            with suppress(RuleboundError):  # an input that it cannot read
                if (theirs := rival.answer(text)) not in (None, answer):
                    return disagreement(f"it needs {rival.needs}", str(theirs))
        return None

    def to_bytes(self) -> bytes:
        return safetensors.torch.save({}, {METADATA_KEY: self.model_dump_json()})


def doubt_of_verdict(verdict: str) -> str | None:
    return None if verdict == "ok" else f"the verdict on this run is {verdict}"


def _place(symbols: Sequence[str]) -> Place:
    constant = len(symbols) >= _ROWS_FOR_A_CONSTANT and len(set(symbols)) == 1
    return Place(symbols[0] if constant else None, tuple(sorted(set(map(symbol_class, symbols)))))
