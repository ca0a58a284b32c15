"""Gathering the shapes and the rivals of a file's rows."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rulebound.rules.shared.forms import MAX_NOVELTY, NESTED_N_GRAM, gather_texts
from rulebound.rules.shared.portable.forms import End, Texts
from rulebound.rules.shared.portable.scope import Label, Scope
from rulebound.rules.shared.rival_conditions import ROWS_OF_A_LABEL, find_conditions
from rulebound.rules.shared.rival_edits import find_edits
from rulebound.rules.shared.shapes import LONGEST_PART, gather_shapes
from rulebound.structure.example import Example
from rulebound.templates.pieces import Row
from rulebound.templates.search import find_template
from rulebound.templates.template import Branch, Template

BLIND_SPOT = (
    "It cannot notice an exception that no row shows, if the input looks like the rows and no simple rival rule "
    "answers otherwise."
)

_NEW_SHAPES = 0.0125
"""The share of ordinary inputs that may be doubted for their shape. It is the largest, as shapes catch the most."""

_NEW_AT_THE_EDITED_END = 0.02  # about the share of a few hundred English words whose last letter no other has
_KEPT_SHARE = 0.9  # the rest may be too short to keep two symbols
_FEW_LABELS = 16  # more answers than this are computed, and are no labels
_FEW_PARTS = 7  # as for a date with its marks; more spell out one length of input
_LABEL_END = 4  # as long as a file's extension with its dot; longer ends of nested inputs grow with their depth


def gather_scope(rows: Sequence[Example], nested: bool = False) -> Scope:
    """Inputs that are `nested` keep bringing new long parts as they get deeper, so only short ones count."""
    longest_part = NESTED_N_GRAM if nested else LONGEST_PART
    inputs: dict[str, list[str]] = defaultdict(list)
    for text, output in rows:
        inputs[output].append(text)
    is_labelled = 1 < len(inputs) <= _FEW_LABELS
    by_label = dict(sorted(inputs.items())) if is_labelled else {}
    labels = {
        label: Label(
            gather_shapes("the input", texts, MAX_NOVELTY, longest_part),
            gather_texts("the input", texts, inside=longest_part - 1, ends=min(_LABEL_END, longest_part), least=0),
        )
        for label, texts in by_label.items()
        if len(texts) >= ROWS_OF_A_LABEL
    }
    return Scope(
        gather_shapes("the input", [row.input for row in rows], _NEW_SHAPES, longest_part),
        gather_shapes("the answer", [row.output for row in rows], MAX_NOVELTY, longest_part),
        labels,
        find_edits(rows),
        *find_conditions(by_label),
        _edited_end(rows),
        _rival_template(rows),
    )


def _rival_template(rows: Sequence[Example]) -> Template | None:
    """Only one that is no more complex than any other kind of rule: a few parts, and no condition."""
    found = find_template([Row((row.input,), row.output) for row in rows], branches=1)
    if found is None or len(way := found.branches[0].ways[0]) > _FEW_PARTS:
        return None
    return Template(1, (Branch((), (tuple(part if isinstance(part, str) else part[:1] for part in way),)),))


def _edited_end(rows: Sequence[Example]) -> Texts | None:
    """If the rule changes only one end of its inputs, as a plural does, its exceptions lie there."""
    first, last = (_is_kept(rows, step) for step in (1, -1))
    if first == last:
        return None
    outermost = Counter(row.input[-1:] if first else row.input[:1] for row in rows)
    if sum(count == 1 for count in outermost.values()) > _NEW_AT_THE_EDITED_END * len(rows):
        return None
    edited = End(1, 1, tuple(sorted(map(tuple, outermost))), dict.fromkeys(sorted(outermost), 1))
    free = End(0, 1, ((),), {})
    return Texts("the input", False, *((free, edited) if first else (edited, free)), size=0, inside=(), longest_run=0)


def _is_kept(rows: Sequence[Example], step: int) -> bool:
    """Whether most outputs have their input's two outermost symbols at this end."""
    return sum(text[::step][:2] == output[::step][:2] for text, output in rows) >= _KEPT_SHARE * len(rows)
