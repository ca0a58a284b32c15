"""Builders of full masks: boolean tensors (layers, heads, queries, keys) that are true on the wanted pairs.

They follow four principles of Ma et al. (2026): favour the interactions that a task needs, suppress shortcuts, give
each head an operator of its own, and vary masks by layer. The designs themselves are ours.
"""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, cycle, islice, product
from numbers import Integral

import torch
from torch import Tensor

from rulebound.errors import RuleboundError, RuleboundWarning, quote

Monomial = tuple[int, ...]
Pointers = Mapping[int, Iterable[int]]
"""One head: the keys of some rows. Every other row points at itself."""

_DESIGNS = ("columns", "digits", "places", "products")
_NEIGHBOURS = ((0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, -1), (1, -1), (-1, 1))  # (down, right), nearest first


def pointer_mask(layers: Sequence[Sequence[Pointers]], length: int) -> Tensor:
    mask = torch.eye(length, dtype=torch.bool).repeat(len(layers), max(1, *map(len, layers)), 1, 1)
    for layer, heads in enumerate(layers):
        for head, pointers in enumerate(heads):
            for row, keys in pointers.items():
                mask[layer, head, row] = False
                mask[layer, head, row, list(keys)] = True
    return mask


def slot_mask(groups: Sequence[Sequence[Monomial]], variables: int, *, decoys: bool = True) -> Tensor:
    """For a model without positions that reads the variables, then registers, and sums its output over the registers.

    The monomials of a group have one degree and share a coefficient. The group gets a head for each factor, and each
    monomial a register that reads its variables through them. So the model is a sum of one function for each group.
    *Decoy* registers apply that function to variables in no monomial, where any term of lower degree would be an error.
    """
    if not _is_nested(groups, 3):
        raise _expected("groups", "lists of monomials, such as [[(0, 1)], [(1, 2), (3, 4)]]", groups)
    _check_monomials([monomial for group in groups for monomial in group], variables)
    used = {variable for group in groups for monomial in group for variable in monomial}
    idle = [variable for variable in range(variables) if variable not in used]
    registers: list[dict[int, int]] = []  # head to variable
    heads = 0
    for group in groups:
        degree = len(group[0])
        if any(len(monomial) != degree for monomial in group):
            raise RuleboundError(f"Monomials that share a coefficient must have one degree; got {list(group)}.")
        slots = range(heads, heads + degree)
        heads += degree
        hosts = [*group, *(monomial[::-1] for monomial in group if degree == 2)]
        registers += [dict(zip(slots, monomial, strict=True)) for monomial in hosts]
        pairs = list(combinations(slots, 2))
        if not decoys or not pairs:
            continue
        if len(idle) < degree - 2 + len(pairs):
            if len(group) == 1:
                message = f"Too few idle variables for the decoys of {group[0]}; the model may learn a shortcut."
                warnings.warn(message, RuleboundWarning, stacklevel=2)
            continue
        spare = [idle.pop() for _ in range(degree - 2)]
        for pair in pairs:
            others = (slot for slot in slots if slot not in pair)
            registers.append({**dict.fromkeys(pair, idle.pop()), **dict(zip(others, spare, strict=True))})
        if spare:  # one more register cancels what the decoys leave of the spare variables' product
            registers.append(dict(enumerate(spare, heads)))
            heads += len(spare)
    pointers = [
        {variables + number: [reads[head]] for number, reads in enumerate(registers) if head in reads}
        for head in range(heads)
    ]
    return pointer_mask([pointers], variables + len(registers))


def partner_mask(monomials: Sequence[Monomial], variables: int, heads: int = 3) -> Tensor:
    """For a model without positions that reads a sink, then the variables, and sums its output over the variables.

    A head holds disjoint monomials of one degree, whose members attend to each other. It is lighter than the slot
    rule but approximate: monomials that share a head are taken to share a coefficient.
    """
    _check_monomials(monomials, variables)
    _check_sizes(heads=heads)
    colours: list[list[Monomial]] = []
    for monomial in (one for one in monomials if not any(set(one) < set(other) for other in monomials)):
        free = (
            colour
            for colour in colours
            if all(len(one) == len(monomial) and not {*one} & {*monomial} for one in colour)
        )
        if (colour := next(free, None)) is None:
            colours.append([monomial])
        else:
            colour.append(monomial)
    pointers = []
    for colour in islice(cycle(colours), max(heads, len(colours))):
        rows = {1 + variable: [0] for variable in range(variables) if len(colour[0]) % 2}
        for monomial in colour:
            rows |= {1 + one: [1 + other for other in monomial if other != one] or [1 + one] for one in monomial}
        pointers.append(rows)
    return pointer_mask([pointers], 1 + variables)


def pair_mask(monomials: Sequence[Monomial], variables: int, heads: int = 3) -> Tensor:
    """The obvious mask, for variables and a class token: each variable sees those it interacts with."""
    rows = {one: {other for monomial in monomials if one in monomial for other in monomial} for one in range(variables)}
    pointers: Pointers = {**{one: keys for one, keys in rows.items() if keys}, variables: range(variables + 1)}
    return pointer_mask([[pointers] * heads], variables + 1)


def column_mask(digits: int, width: int, design: str = "columns") -> Tensor:
    """For `$a+b=answer`, with operands of `digits` digits and an answer of `width` that is written units first.

    The row that writes digit k has four heads, and points one at the operator where a digit is missing.
    - `columns`: two heads see both digits of column k, and two those of column k - 1. This needs no positions.
    - `digits`: one head for each of those four digits.
    - `places`: one head for each operand digit of place k or less.
    - `products`: in a first layer each digit of b sees each digit of a; in a second, row k sees b's digits up to k.
    """
    _check_sizes(digits=digits, width=width)
    if design not in _DESIGNS:
        raise _expected("design", f"one of {', '.join(_DESIGNS)}", design)
    operator, first_row = digits + 1, 2 * digits + 2

    def digit(operand: int, place: int) -> int:
        return (operand + 1) * operator - 1 - place if 0 <= place < digits else operator

    def head(operands: Sequence[int], back: int = 0, place: int | None = None) -> Pointers:
        places = [k - back if place is None else place if place <= k else -1 for k in range(width)]
        return {first_row + k: [digit(operand, one) for operand in operands] for k, one in enumerate(places)}

    by_place = [head([operand], place=place) for operand, place in product((1, 0), range(digits))]
    if design == "products":
        pairs: list[Pointers] = [{digit(1, j): [digit(0, i)] for j in range(digits)} for i in range(digits)]
        layers = [pairs * 2, by_place[:digits] * 2]
    else:
        heads = {
            "columns": [head((0, 1), back) for back in (0, 1, 0, 1)],
            "digits": [head([operand], back) for back, operand in product((0, 1), repeat=2)],
            "places": by_place,
        }
        layers = [heads[design]]
    return pointer_mask(layers, first_row + width)


def neighbour_mask(rows: int, columns: int, heads: int = 4, *, radii: Sequence[int] | None = None) -> Tensor:
    """For a grid in reading order. Each head points at one neighbour, clamped at the border.

    With `radii` there is a layer for each, in which all heads see the square of that radius.
    """
    _check_sizes(rows=rows, columns=columns, heads=heads)
    if radii is not None and not (_is_nested(radii, 1) and min(radii) >= 0):
        raise _expected("radii", "a radius of 0 or more for each layer, such as [1, 2]", radii)
    row, column = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).T
    if radii is not None:
        distance = torch.maximum((row[:, None] - row).abs(), (column[:, None] - column).abs())
        return torch.stack([(distance <= radius).expand(heads, -1, -1) for radius in radii])
    targets = [
        (row + down).clamp(0, rows - 1) * columns + (column + right).clamp(0, columns - 1)
        for down, right in islice(cycle(_NEIGHBOURS), heads)
    ]
    return (torch.stack(targets)[..., None] == torch.arange(rows * columns))[None]


def window_mask(length: int, layers: Sequence[Sequence[tuple[int, int]]]) -> Tensor:
    """For text. Each head of each layer sees from `near` to `far` tokens back, or the first token if there are none."""
    _check_sizes(length=length)
    if not _is_nested(layers, 3) or any(
        len(heads) != len(layers[0]) or len(window) != 2 or window[0] > window[1]
        for heads in layers
        for window in heads
    ):
        raise _expected("layers", "equally long lists of (near, far), near <= far, such as [[(1, 1), (0, 7)]]", layers)
    back = torch.arange(length)[:, None] - torch.arange(length)
    mask = torch.stack([torch.stack([(back >= near) & (back <= far) for near, far in heads]) for heads in layers])
    mask[..., 0] |= ~mask.any(-1)
    return mask


def vary_mask(mask: Tensor, variant: str, seed: int) -> Tensor:
    """A control that breaks one principle: `random` keys, `merged-heads` or `same-layers`."""
    if variant == "merged-heads":
        return mask.any(1, keepdim=True).expand_as(mask)
    if variant == "same-layers":
        return mask[:1].expand_as(mask)
    if variant != "random":
        return mask
    # Each row keeps its number of keys. They stay among the earlier tokens if the mask's own do.
    scores = torch.rand(mask.shape, generator=torch.Generator().manual_seed(seed))
    if not mask.triu(1).any():
        scores += torch.ones(mask.shape[2:]).triu(1)
    return scores.argsort(-1).argsort(-1) < mask.sum(-1, keepdim=True)


def draw_mask(mask: Tensor) -> str:
    """A mask as text: a grid for each layer and head, with a row for each query."""
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool or mask.ndim != 4:
        raise RuleboundError("A mask must be a boolean tensor of shape (layers, heads, queries, keys).")
    return "\n\n".join(
        "\n".join([f"layer {layer}, head {head}", *("".join(".#"[wanted] for wanted in row) for row in rows)])
        for layer, heads in enumerate(mask.tolist(), 1)
        for head, rows in enumerate(heads, 1)
    )


def _expected(name: str, wanted: str, actual: object) -> RuleboundError:
    return RuleboundError(f"{name} must be {wanted}; got {quote(str(actual), 80)}.")


def _is_nested(value: object, depth: int) -> bool:
    """Whether these are whole numbers in `depth` levels of lists, none of which is empty."""
    if not depth:
        return isinstance(value, Integral)
    return isinstance(value, Sequence) and len(value) > 0 and all(_is_nested(part, depth - 1) for part in value)


def _check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if not _is_nested(size, 0) or size < 1:
            raise _expected(name, "a whole number of at least 1", size)


def _check_monomials(monomials: Sequence[Monomial], variables: int) -> None:
    _check_sizes(variables=variables)
    if not _is_nested(monomials, 2):
        raise _expected("monomials", "tuples of variables, such as [(0, 1), (2,)]", monomials)
    for monomial in monomials:
        if len(set(monomial)) < len(monomial) or not 0 <= min(monomial) <= max(monomial) < variables:
            raise _expected("A monomial", f"distinct variables from 0 to {variables - 1}", monomial)
