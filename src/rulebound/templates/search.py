"""Finding a template for some rows, with a condition if one is needed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from rulebound.templates.pieces import Fitter, Row, field_cost, fields_of
from rulebound.templates.template import MAX_CELL, Branch, Cells, Check, Nth, Part, Template, outline_of, pattern_of

MIN_ROWS, MAX_BRANCHES = 2, 3
_FIRST_ROWS, _MOST_ROWS = 6, 30  # that are searched; the others only check the result, and join if they teach something
_OTHERS = 50  # inputs without answers that help to rank pieces
_MOST_FITS = 300  # sets of rows that the search for a condition tries, which keeps it within a second
_BRANCH_COST, _TEXT_COST, _CHECK_SLACK, _MOST_CHECKS = 2.0, 0.2, 0.15, 8
_LONE_COST = 1.0  # of a branch with one row, which any template fits
_CHECKED_KINDS = ("", "word", "digits", "letters")
_MOST_PATTERNS = 50

Rows = frozenset[Row]
Split = list[tuple[tuple[Check, ...], Rows]]


def find_template(rows: Sequence[Row], others: Sequence[Cells] = (), branches: int = MAX_BRANCHES) -> Template | None:
    """The likeliest template that fits all rows, with its rivals. `others` are inputs that it will have to answer."""
    rows = list(dict.fromkeys(rows))
    if len(rows) < MIN_ROWS or not all(
        row.answer and max(map(len, (*row.cells, row.answer))) <= MAX_CELL for row in rows
    ):
        return None
    fitter, working = Fitter(others[:: len(others) // _OTHERS + 1]), rows[:_FIRST_ROWS]
    start = 0
    while split := _best_split(frozenset(working), fitter, branches):
        template = Template(len(rows[0].cells), tuple(Branch(checks, _ways(fitter, own)) for checks, own in split))
        # A row that the template gets wrong must join the search. So must one on which its rivals differ.
        for step in range(len(rows)):
            row = rows[(start + step) % len(rows)]
            answer, doubt = template.answer(row.cells)
            if row not in working and (answer != row.answer or (doubt and len(working) < _MOST_ROWS // 2)):
                break
        else:
            return _with_evidence(template, rows)
        if len(working) == _MOST_ROWS:
            break
        working.append(row)
        start += step
    return None


def _ways(fitter: Fitter, rows: Rows) -> tuple[tuple[Part, ...], ...]:
    fit = fitter.fit(rows)
    assert fit is not None
    return fit.ways


def _best_split(rows: Rows, fitter: Fitter, branches: int) -> Split | None:
    """A condition is used only if no single template fits."""
    if fitter.fit(rows):
        return [((), rows)]
    if branches < 2:
        return None
    options = _checks(rows)
    tried: set[Rows] = set()

    def cost(own: Rows) -> float | None:
        if own not in tried and len(tried) >= _MOST_FITS:
            return None
        tried.add(own)
        if len(own) == 1 and not _may_stand_alone(min(own), rows):
            return None
        fit = fitter.fit(own)
        return None if fit is None else fit.cost + _BRANCH_COST + _LONE_COST * (len(own) == 1)

    def splits(left: Rows, most: int) -> Iterator[tuple[float, Split]]:
        if (price := cost(left)) is not None:
            yield price, [((), left)]
        elif most > 1:
            picked: dict[Rows, list[tuple[float, Check]]] = defaultdict(list)
            for price, check, passing in options:
                if passing & left and left - passing:
                    picked[passing & left].append((price, check))
            for own, checks in picked.items():
                if (price := cost(own)) is not None:
                    near = tuple(check for one, check in checks[:_MOST_CHECKS] if one <= checks[0][0] + _CHECK_SLACK)
                    for rest, later in splits(left - own, most - 1):
                        yield price + checks[0][0] + rest, [(near, own), *later]

    for most in range(2, branches + 1):
        for _, split in sorted(islice(splits(rows, most), _MOST_FITS), key=lambda found: found[0]):
            if any(len(own) > 1 for _, own in split) or any(
                not isinstance(part, str) for _, own in split for part in _ways(fitter, own)[0]
            ):
                return split
    return None


def _may_stand_alone(row: Row, rows: Rows) -> bool:
    """One row may be a case of its own only if it looks like one. Otherwise any exception could be explained away."""

    def looks(one: Row) -> tuple[str, list[int]]:
        return pattern_of(outline_of(one.cells)), [len(cell.split()) for cell in one.cells]

    return all(looks(other) != looks(row) for other in rows - {row})


def _checks(rows: Rows) -> list[tuple[float, Check, Rows]]:
    """The checks that some rows pass and some do not, the likeliest first, each with the rows that pass."""
    passing: dict[tuple[int, str, int, str | None], set[Row]] = defaultdict(set)
    for row in sorted(rows):
        for column, (cell, outline) in enumerate(zip(row.cells, outline_of(row.cells), strict=True)):
            for kind, count, (low, high) in fields_of(outline, _CHECKED_KINDS):
                if count > 0:
                    passing[column, kind, count, None].add(row)
                if kind in _CHECKED_KINDS:
                    passing[column, kind, count, cell[low:high]].add(row)
    options = []
    for (column, kind, count, text), own in passing.items():
        if len(own) < len(rows) and (text is None or len(own) > 1):
            price = field_cost(kind, count) + _TEXT_COST * (text is not None)
            options.append((price, Check(column, Nth(kind, count), text), frozenset(own)))
            options.append((price + 0.02, Check(column, Nth(kind, count), text, wanted=False), rows - own))
    return sorted(options, key=lambda option: option[0])


def _with_evidence(template: Template, rows: Sequence[Row]) -> Template:
    """Note how many rows each branch has, and their patterns, unless new ones keep coming."""
    patterns: list[Counter[str]] = [Counter() for _ in template.branches]
    known: dict[tuple[str, ...], str] = {}
    for row in rows:
        outline = outline_of(row.cells)
        number = next(
            at for at, one in enumerate(template.branches) if not one.checks or one.checks[0].holds(row.cells, outline)
        )
        patterns[number][known.get(outline) or known.setdefault(outline, pattern_of(outline))] += 1
    branches = []
    for branch, seen in zip(template.branches, patterns, strict=True):
        varies = len(seen) > _MOST_PATTERNS or (len(seen) > 2 and 2 * len(seen) > seen.total())
        marks = "".join(sorted(mark for mark in set(min(seen, default="")) if all(mark in one for one in seen)))
        evidence = seen.total(), () if varies else tuple(sorted(seen)), re.sub("[a9 |]", "", marks)
        branches.append(Branch(branch.checks, branch.ways, *evidence))
    return Template(template.columns, tuple(branches))
