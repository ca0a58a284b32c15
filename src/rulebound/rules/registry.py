"""The kinds of rule by name. Importing this module registers the bundled ones, with their tasks and layouts."""

from typing import TypeVar

from rulebound.errors import RuleboundError, quote
from rulebound.rules.approximate.rule import ApproximateRule
from rulebound.rules.cursors.kind import CursorKind
from rulebound.rules.shared.rule import Rule
from rulebound.rules.template.rule import TemplateRule
from rulebound.rules.transducer.rule import TransducerRule
from rulebound.rules.window.rule import WindowRule
from rulebound.settings import suggest
from rulebound.tasks.registry import FILE_TASKS

Kind = TypeVar("Kind", bound=type[Rule])

KINDS: dict[str, type[Rule]] = {}
"""In the order of registration, in which `discovery.choice` tries those that it has no step of its own for."""


def register_kind(kind: Kind) -> Kind:
    KINDS[kind.kind] = kind
    FILE_TASKS.update(kind.tasks)
    return kind


def most_columns() -> int:
    """How many input columns some kind takes."""
    return max(kind.max_columns for kind in KINDS.values())


def kind_named(name: str, place: str) -> type[Rule]:
    if name not in KINDS:
        raise RuleboundError(f"{place}: there is no kind of rule named {quote(name)}.{suggest(name, KINDS)}")
    return KINDS[name]


register_kind(WindowRule)
register_kind(TransducerRule)
register_kind(ApproximateRule)
register_kind(TemplateRule)
register_kind(CursorKind)
