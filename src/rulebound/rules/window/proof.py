"""The proof of a model against the table of a window's rule.

If the model gives the table's symbol in each of its contexts, wherever that can lie, then column by column it writes
the table's answer to any input whose contexts are all in the table. A second check uses the plain forward pass.
"""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice, product
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from rulebound.certificate.columns import ContextRows, RowProof
from rulebound.certificate.coverage import check_parts
from rulebound.certificate.proof import (
    INFERRED_REFUTATION,
    MAX_CONTEXTS,
    ONLY_EXAMPLES,
    Checked,
    TooManyError,
    UncheckedError,
    UnsupportedError,
)
from rulebound.certificate.record import Certificate
from rulebound.certificate.trials import as_trials, trial_shapes
from rulebound.decoding.contexts import row_bytes
from rulebound.nn.transformer import Transformer
from rulebound.rules.window.placements import Placement, Site, find_placements, is_blind
from rulebound.rules.window.table import Cell, WindowTable
from rulebound.rules.window.table_inputs import InputSearch
from rulebound.rules.window.task import WindowTask
from rulebound.structure.example import Example
from rulebound.structure.format import Answer, Field

_MAX_SHAPES = 20_000  # combinations of the fields' lengths; each is laid out on its own, which takes the time
_QUICK_CONTEXTS, _QUICK_SHAPES = 50_000, 100  # training checks a table only if that takes a fraction of a second
_INPUTS_PER_SHAPE = 4  # for the second check; each costs a search
_AIMED_AT, _SITES_TRIED = 100, 12  # the worst cases, and the sites of each; more find rarer counterexamples, slowly
_FURTHER_COLUMNS = (2, 5)  # by which an input grows where none as short as its site has the case
_UNCHECKED = "Training did not check the weights against the inferred rule. Run `rulebound certify` for that."


class _Filled(NamedTuple):
    """The tokens in a placement's cells, (cases, cells), and the token that must follow in each case."""

    sites: list[Site]
    tokens: Tensor
    targets: Tensor


class TableProof(RowProof[_Filled]):
    """Against the `table` of a file's rows. Training does not check one that they have not `vouched` for."""

    task: WindowTask
    refutation = f"{INFERRED_REFUTATION} {ONLY_EXAMPLES}"
    too_many = "The window is too wide, or its table too long, for {limit:,} contexts."
    untried = "The second check found no input that is short enough to try."

    def __init__(self, task: WindowTask, table: WindowTable, vouched: bool = True) -> None:
        self.task, self.table, self.vouched = task, table, vouched

    @property
    def claim(self) -> str:
        claim = (
            f"The weights follow the inferred rule, a table of the {len(self.table.entries):,} contexts that the rows "
            f"show, on every input of any length all of whose contexts are in that table. {ONLY_EXAMPLES}"
        )
        if self.quick and self.table.machine is not None:
            claim += " `rulebound certify` also checks a machine that covers more inputs."
        return claim

    def check_covered(self, model: Transformer) -> None:
        if self.quick and (not self.vouched or len(self.table.entries) > _QUICK_CONTEXTS):
            raise UncheckedError(_UNCHECKED)
        with self._declining():
            check_parts(model, self.task)
            if self.format.answer.closed:
                raise UnsupportedError("its table does not say where an answer ends")
            self.window(model)

    def cases(self, model: Transformer, limit: int = MAX_CONTEXTS) -> ContextRows[_Filled]:
        """Their sources are numbered through all the filled placements."""
        limit, max_shapes = (_QUICK_CONTEXTS, _QUICK_SHAPES) if self.quick else (limit, _MAX_SHAPES)
        with self._declining():
            placements, widths = find_placements(model, self.task.layout, self.table, self.window(model), max_shapes)
            filled = _fill(self.table, placements, limit)
        rows = torch.cat([_rows(placement, own.tokens) for placement, own in filled.items()])
        targets = torch.cat([own.targets for own in filled.values()])
        firsts: dict[bytes, int] = {}
        for number, key in enumerate(row_bytes(torch.cat([rows, targets[:, None]], 1))):
            firsts.setdefault(key, number)
        sources, origins = torch.tensor(list(firsts.values())), list(filled.values())
        return ContextRows(
            targets=targets[sources],
            count=len(sources),
            rows=rows[sources],
            widths=widths,
            sources=sources,
            origins=origins,
        )

    @contextmanager
    def _declining(self) -> Iterator[None]:
        """Whatever stops a quick check is left for the full one to name."""
        try:
            yield
        except (UnsupportedError, TooManyError):
            if self.quick:
                raise UncheckedError(_UNCHECKED) from None
            raise

    def witnesses(self, cases: ContextRows[_Filled], failing: Sequence[int]) -> list[Example]:
        worst = cases.sources[list(failing[:_AIMED_AT])].tolist()
        aimed = _aimed(InputSearch(self.table, Random("table")), self.table, cases.origins, worst)
        answers = {text: self.table.answer(text) for text in (*(row.input for row in self.task.excerpt()), *aimed)}
        return [Example(text, answer) for text, answer in answers.items() if answer is not None]

    def second_check(self, model: Transformer, cases: ContextRows[_Filled], tolerance: float) -> Checked:
        shapes = trial_shapes(self.format, Random("trials")) * _INPUTS_PER_SHAPE
        texts = [row.input for row in self.task.excerpt()]
        texts += filter(None, map(InputSearch(self.table, Random("table")).find, shapes))
        trials = as_trials(self.task, texts, lambda text: self.table.written(self.format.split(text)))
        return self.compare(model, cases, trials, tolerance, is_blind(model))

    def fingerprint(self, certificate: Certificate) -> str | None:
        return table_fingerprint(self.table) if certificate.contexts else None

    def why_stale(self, stored: Certificate) -> str | None:
        if (stored.machine_sha256 or stored.certified) and stored.machine_sha256 != table_fingerprint(self.table):
            return "the table of the inferred rule has changed"
        return None


def _fill(table: WindowTable, placements: Mapping[Placement, list[Site]], limit: int) -> dict[Placement, _Filled]:
    """Each placement with every entry that fits it, and with every symbol in the cells that no tap reads."""
    ids = table.format.symbol_ids
    parts: list[Field | Answer] = [*table.format.fields, table.format.answer]
    alphabets = [[ids[symbol] for symbol in part.symbols] for part in parts]
    readings = torch.tensor([[0 if symbol is None else ids[symbol] for symbol in read] for read in table.entries])
    targets = torch.tensor([ids[entry.writes] for entry in table.entries.values()])
    filled = {}
    for placement, sites in placements.items():
        taps = placement.taps
        tapped = len(set(taps) - {None})
        reads_nothing = torch.tensor([number is None for number in taps])
        fits = ((readings == 0) == reads_nothing) & (readings == readings[:, list(map(taps.index, taps))])
        chosen = fits.all(1).nonzero()[:, 0]
        unread = [alphabets[part] for part in placement.parts[tapped:]]
        if (limit := limit - len(chosen) * math.prod(map(len, unread))) < 0:
            raise TooManyError
        if len(chosen):
            others = torch.tensor(list(product(*unread)), dtype=torch.long).repeat(len(chosen), 1)
            chosen = chosen.repeat_interleave(len(others) // len(chosen))
            tokens = torch.cat([readings[chosen][:, list(map(taps.index, range(tapped)))], others], 1)
            filled[placement] = _Filled(sites, tokens, targets[chosen])
    if not filled:
        raise UnsupportedError("its table has no context that an input can have")
    return filled


def _rows(placement: Placement, tokens: Tensor) -> Tensor:
    with_none = torch.nn.functional.pad(tokens, (0, 1))
    return torch.tensor(placement.frame) + with_none[:, [-1 if cell is None else cell for cell in placement.entries]]


def _aimed(search: InputSearch, table: WindowTable, filled: Sequence[_Filled], cases: Sequence[int]) -> Iterator[str]:
    """For each of these cases, numbered through all placements, a short input that has it, if one is found."""
    for number in cases:
        for own in filled:
            if number < len(own.targets):
                break
            number -= len(own.targets)
        symbols = [table.format.vocabulary[token] for token in own.tokens[number].tolist()]
        attempts = (search.find(*place) for place in _places(table, own.sites[:_SITES_TRIED], symbols))
        yield from islice(filter(None, attempts), 1)


def _places(
    table: WindowTable, sites: Sequence[Site], symbols: Sequence[str]
) -> Iterator[tuple[Sequence[int], int, dict[Cell, str]]]:
    """Lengths, a column and pinned symbols: at the sites, and then in longer inputs, which leave more ways to go on."""
    for site in sites:
        yield site.lengths, site.column, dict(zip(site.cells, symbols, strict=True))
    site = sites[0]
    read = [cell and symbols[site.cells.index(cell)] for cell in table.cells(site.lengths, site.column)]
    for more in _FURTHER_COLUMNS:
        lengths = [field.size or length + more for field, length in zip(table.format.fields, site.lengths, strict=True)]
        for column in range(table.format.width(lengths))[site.column : site.column + more + 1]:
            pairs = list(zip(table.cells(lengths, column), read, strict=True))
            if all((cell is None) == (symbol is None) for cell, symbol in pairs):
                yield lengths, column, {cell: symbol for cell, symbol in pairs if cell and symbol}


def table_fingerprint(table: WindowTable) -> str:
    """A hash of what the table reads and writes. The numbers of rows play no part."""
    lines = sorted(json.dumps([reading, entry.writes]) for reading, entry in table.entries.items())
    return hashlib.sha256(json.dumps([table.taps, lines]).encode()).hexdigest()
