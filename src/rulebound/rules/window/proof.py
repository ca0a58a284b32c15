"""The certificate of a model against the table of a window's rule.

If the model gives the table's symbol in each of its contexts, wherever that can lie, then column by column it writes
the table's answer to any input whose contexts are all in the table. A second check uses the plain forward pass.
"""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rulebound.certificate.certifier import Cases, Certificate, Certifier, bounded_window, margins_in
from rulebound.certificate.coverage import UnsupportedError, check_parts, check_readout
from rulebound.certificate.dense_check import Enumerated, compare_with_dense
from rulebound.certificate.margins import required_margin
from rulebound.certificate.problem_graph import TooManyError
from rulebound.certificate.receptive_field import Window
from rulebound.certificate.trials import as_trials, trial_shapes
from rulebound.decoding.contexts import Contexts, row_bytes
from rulebound.errors import quote
from rulebound.nn.transformer import Transformer
from rulebound.rules.window.placements import Placement, Site, find_placements, is_blind
from rulebound.rules.window.table import Cell, WindowTable
from rulebound.rules.window.table_inputs import InputSearch
from rulebound.rules.window.task import WindowTask
from rulebound.structure.example import Example
from rulebound.structure.format import Answer, Field
from rulebound.tasks.abilities import in_columns
from rulebound.tasks.task import Task

ONLY_EXAMPLES = "Only the examples vouch for that rule."
_MAX_SHAPES = 20_000
_INPUTS_PER_SHAPE = 4
_AIMED_AT = 100
_SITES_TRIED = 12
_FURTHER_COLUMNS = (2, 5)


class _Filled(NamedTuple):
    """The tokens in a placement's cells, (cases, cells), and the token that must follow in each case."""

    sites: list[Site]
    tokens: Tensor
    targets: Tensor


class TableCertifier(Certifier):
    """Certifies models of a file's task against the `table` of its rows.

    Its time goes on the contexts and on the shapes, which are the combinations of the fields' lengths that it tries.
    """

    task: WindowTask

    def __init__(self, task: WindowTask, table: WindowTable, max_contexts: int, max_shapes: int = _MAX_SHAPES) -> None:
        super().__init__(task, max_contexts)
        self.table = table
        self.max_shapes = max_shapes

    def cases(self, model: Transformer) -> tuple[Cases, list[_Filled]]:
        """The model's distinct contexts with their targets, and the filled placements that are their sources."""
        window = table_window(model, self.task)
        placements, widths = find_placements(
            model, in_columns(self.task).column_layout(), self.table, window, self.max_shapes
        )
        filled = _fill(self.table, placements, self.max_contexts)
        rows = torch.cat([_rows(placement, own.tokens) for placement, own in filled.items()])
        targets = torch.cat([own.targets for own in filled.values()])
        keys = row_bytes(torch.cat([rows, targets[:, None]], 1))
        fillings: dict[bytes, int] = {}
        for number, key in enumerate(keys):
            fillings.setdefault(key, number)
        sources = torch.tensor(list(fillings.values()))
        return Cases(rows[sources], targets[sources], sources, widths), list(filled.values())

    def _examine(self, model: Transformer) -> tuple[dict[str, Any], list[Example]]:
        layout, table = in_columns(self.task).column_layout(), self.table
        cases, filled = self.cases(model)
        margins, rounding = margins_in(model, layout.segment_names, cases)
        required = required_margin(rounding)
        failing = int((margins < required).sum())
        found = {
            "contexts": len(cases.rows),
            "failing_contexts": failing,
            "min_margin": float(margins.min()),
            "required_margin": required,
            "rounding_error": rounding,
            "machine_sha256": table_fingerprint(table),
        }
        search = InputSearch(table, Random("table"))
        texts = [row.input for row in self.task.excerpt()]
        if failing:
            doubt = f"No wrong answer was found, but in {failing:,} contexts the margin is below {required:.3g}."
            worst = cases.sources[margins.argsort(stable=True)[: min(_AIMED_AT, failing)]]
            weak = self._answered([*texts, *_aimed(search, table, filled, worst.tolist())])
        else:
            texts += filter(None, map(search.find, trial_shapes(layout.format, Random("trials")) * _INPUTS_PER_SHAPE))
            found["trials"], doubt, weak = self.check_inputs(model, cases, texts, required / 4)
        if counterexample := self.confirm(model, weak):
            return refutation(counterexample) | found, weak
        if doubt:
            return {"status": "inconclusive", "reason": doubt, **found}, weak
        reason = (
            f"The weights follow the inferred rule, a table of the {len(table.entries):,} contexts that the rows show, "
            f"on every input of any length all of whose contexts are in that table. {ONLY_EXAMPLES}"
        )
        return {"status": "certified", "reason": reason, **found}, []

    def _answered(self, texts: Sequence[str]) -> list[Example]:
        answers = {text: self.table.answer(text) for text in texts}
        return [Example(text, answer) for text, answer in answers.items() if answer is not None]

    def check_inputs(
        self, model: Transformer, cases: Cases, texts: Sequence[str], tolerance: float
    ) -> tuple[int, str, list[Example]]:
        """The second check: how many inputs passed, and if it failed, why and on which."""
        logits = Contexts(model, self.task.layout.segment_names, cases.widths).logits
        enumerated = Enumerated(cases.rows, cases.targets, cases.widths, logits, is_blind(model))
        trials = as_trials(self.task, texts, lambda text: self.table.written(self.table.format.split(text)))
        agreed, disagreement = compare_with_dense(model, enumerated, trials, tolerance)
        if disagreement is None:
            return agreed, "" if agreed else "The second check found no input that is short enough to try.", []
        example, fault = disagreement
        reason = f"The second check failed: in the plain forward pass, {quote(example.input)} {fault}."
        return agreed, reason, [example]

    def _too_many(self) -> str:
        return f"The window is too wide, or its table too long, for {self.max_contexts:,} contexts."


def table_window(model: Transformer, task: Task) -> Window:
    """What an output of the model can see. Raises `UnsupportedError` unless the argument above is known to hold."""
    check_parts(model, task)
    if in_columns(task).column_layout().format.answer.closed:
        raise UnsupportedError("its table does not say where an answer ends")
    return bounded_window(model, task)


def refutation(counterexample: Mapping[str, Any]) -> dict[str, Any]:
    """The findings when a model differs from a rule that was inferred, where either may be the one that is wrong."""
    reason = "The model answers {counterexample} with {predicted}, and the inferred rule with {expected}."
    return {**counterexample, "status": "refuted", "reason": f"{reason.format(**counterexample)} {ONLY_EXAMPLES}"}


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


def changed_table(certificate: Certificate, model: Transformer, task: Task, table: WindowTable) -> str | None:
    if certificate.machine_sha256 != table_fingerprint(table):
        return "the table of the inferred rule has changed"
    try:
        if certificate.certified:
            table_window(model, task)
            check_readout(model)
    except UnsupportedError as error:
        return str(error)
    return None
