"""Which cells of a problem an output can depend on, worked out from the prior's open relations.

It expects only what `coverage.py` lists. The result may include cells that an output does not really see. That
costs time, never soundness.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from rulebound.certificate.proof import UnsupportedError
from rulebound.errors import quote
from rulebound.nn.prior import Prior
from rulebound.structure.format import ANSWER_SEGMENT
from rulebound.structure.layouts.columns import ColumnLayout
from rulebound.structure.relation import KeyAt, KeyIn, Offset, Probe, QueryIn, Relation

MARKS = ("opening", "separator", "equals")
"""Segments whose tokens are the same in every problem. They lie in the two columns before the answer's first."""


class Anchor(NamedTuple):
    """Something about a field that is seen from every column.

    It is the `place`-th symbol from the field's `first` or `last` column, or its `length`, counted up to `place`.
    """

    field: int
    place: int
    kind: Literal["first", "last", "length"]


@dataclass(frozen=True)
class Window:
    """`cells` are (segment, column offset from the query). Within `radius`, where fields begin and end matters too."""

    cells: frozenset[tuple[str, int]]
    anchors: tuple[Anchor, ...]
    radius: int


def find_window(prior: Prior, layout: ColumnLayout) -> Window:
    """Follow the open relations from an answer's query down through all layers."""
    fields = [field.name for field in layout.format.fields]
    segments = {*fields, ANSWER_SEGMENT, *MARKS}
    # An offset of None is a token that is seen from any distance.
    cells: set[tuple[str, int | None]] = {(ANSWER_SEGMENT, 0), ("equals", 0)}
    anchors: set[Anchor] = set()
    radius = 0
    layers = len(prior.gates)
    for layer in reversed(range(layers)):
        queries = set(cells)
        for index, is_open in enumerate(prior.open_relations(layer)):
            if not is_open:
                continue
            relation = prior.relations[index]
            # Earlier relations take their keys first, so their conditions shape the context even when closed.
            atoms = [atom for earlier in prior.relations[: index + 1] for atom in earlier.atoms()]
            _check_local(atoms, prior, segments)
            depends_on_edges = any(isinstance(atom, KeyAt) for atom in atoms)
            for probe in relation.probes():
                keys = _allowed(probe, KeyIn, segments)
                askers = [cell for cell in queries if cell[0] in _allowed(probe, QueryIn, segments)]
                if askers and not probe.joins:
                    anchors.update(_anchors(probe, keys.difference(MARKS), layout, relation, atoms))
                    cells.update((segment, None) for segment in keys)
                    depends_on_edges |= any(isinstance(atom, Offset) for atom in atoms)
                elif askers:
                    level, _, step = probe.joins[0]
                    cells.update(_reached(askers, keys, -step if level == "descending" else step))
            if depends_on_edges:
                radius = max(radius, _edge_radius(atoms))
        if layer < layers - 1:
            _check_anchors_are_leaves(queries, prior, layer, segments)
    near = frozenset((segment, offset) for segment, offset in cells if offset is not None)
    spread = max(abs(offset) for _, offset in near)
    return Window(near, tuple(sorted(anchors)), radius and radius + spread)


def _check_local(atoms: list[Relation], prior: Prior, segments: set[str]) -> None:
    local = [{"column"}]
    # Descending IDs mirror the columns for every token but the opening one.
    if not any("opening" in _allowed(probe, KeyIn, segments) for one in prior.relations for probe in one.probes()):
        local.append({"descending"})
    for atom in atoms:
        if isinstance(atom, Offset) and {atom.level, atom.key_level or atom.level} not in local:
            raise UnsupportedError(
                f"the condition {quote(atom.label)} compares levels other than the column, so its keys do not lie in "
                f"a fixed window (to mirror a field, set `mirrored` in the format)"
            )


def _allowed(probe: Probe, kind: type[KeyIn | QueryIn], segments: set[str]) -> set[str]:
    return segments.intersection(*(condition.segments for condition in probe.filters if isinstance(condition, kind)))


def _reached(askers: list[tuple[str, int | None]], keys: set[str], step: int) -> set[tuple[str, int]]:
    """The cells `step` columns from the askers. Only the answer sees the answer, and only its past."""
    return {
        (key, offset + step)
        for segment, offset in askers
        if offset is not None
        for key in keys
        if key != ANSWER_SEGMENT or (segment == ANSWER_SEGMENT and step <= 0)
    }


def _anchors(
    probe: Probe, keys: set[str], layout: ColumnLayout, relation: Relation, atoms: list[Relation]
) -> set[Anchor]:
    """The symbols that a probe without an offset finds. Unless it pins them to a place, there are too many."""
    place = next((condition for condition in probe.filters if isinstance(condition, KeyAt)), None)
    if keys and (place is None or place.value < 1):
        raise UnsupportedError(f"its open relation {quote(relation.label)} matches more keys the longer the input is")
    if place is None:
        return set()
    if ANSWER_SEGMENT in keys:
        raise UnsupportedError(f"its open relation {quote(relation.label)} reads a fixed place in the answer")
    format = layout.format
    # A place that is counted from the other end falls on the same symbol at one length of the field only.
    opposite = [atom.value for atom in atoms if isinstance(atom, KeyAt) and atom.level != place.level]
    anchors = set()
    for index, field in enumerate(format.fields):
        if field.name in keys:
            from_first = (place.level == "from_start") == format.runs_with_answer(field)
            anchors.add(Anchor(index, place.value, "first" if from_first else "last"))
            if opposite:
                anchors.add(Anchor(index, place.value + max(1, *opposite), "length"))
    return anchors


def _check_anchors_are_leaves(
    queries: set[tuple[str, int | None]], prior: Prior, layer: int, segments: set[str]
) -> None:
    """A token seen from any distance must itself see the same thing wherever it stands.

    So it may see only the opening token, which has no neighbours because it is first. And a field's symbol, whose
    column varies, must not see it through an offset: neither one of that relation, nor one of an earlier relation that
    could take the opening token first.
    """
    distant = {segment for segment, offset in queries if offset is None} - {"opening"}
    sees_by_offset: set[str] = set()
    for relation, is_open in zip(prior.relations, prior.open_relations(layer), strict=True):
        has_offset = any(isinstance(atom, Offset) for atom in relation.atoms())
        for probe in relation.probes():
            askers, keys = distant & _allowed(probe, QueryIn, segments), _allowed(probe, KeyIn, segments)
            if has_offset and "opening" in keys:
                sees_by_offset |= askers.difference(MARKS)
            if is_open and askers and (keys != {"opening"} or askers & sees_by_offset):
                raise UnsupportedError(
                    f"a token that is seen from every column itself looks around through {quote(relation.label)}, "
                    f"which makes a second window"
                )


def _edge_radius(atoms: list[Relation]) -> int:
    """How far from a cell a field's end, or the answer's, can change which of these conditions hold."""
    bounds = [bound for atom in atoms if isinstance(atom, Offset) for bound in (atom.low, atom.high) if bound]
    places = [atom.value for atom in atoms if isinstance(atom, KeyAt)]
    return max(map(abs, bounds), default=0) + max(map(abs, places), default=0) + 2
