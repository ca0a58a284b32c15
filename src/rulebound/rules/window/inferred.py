"""The certificate of a run from a file that a window explains: against its table, and then any machine."""

import math
from collections.abc import Callable

from rulebound.certificate.certifier import Certificate, Certifier
from rulebound.nn.transformer import Transformer
from rulebound.rules.transducer.transducer import BLANK, END, Pass, Step
from rulebound.rules.window.proof import ONLY_EXAMPLES, TableCertifier, refutation
from rulebound.rules.window.table import WindowTable
from rulebound.rules.window.task import WindowTask
from rulebound.structure.example import Example
from rulebound.structure.format import Format
from rulebound.tasks.machine import Column, Machine


def certify_inferred(
    model: Transformer, task: WindowTask, table: WindowTable, max_contexts: int, is_usual: Callable[[Example], bool]
) -> Certificate:
    """The strongest certificate that holds.

    The machine also answers inputs of forms that no row has, such as with leading zeros. Only a wrong answer to an
    input that `is_usual` refutes the model. Otherwise the table's certificate stands, and says why it is no wider.
    """
    narrow = TableCertifier(task, table, max_contexts).check(model)[0]
    if not narrow.certified or table.machine is None:
        return narrow
    machine = as_machine(table.machine)
    ruled = task.keeping_rows(lambda row: machine.answer(table.format, row.input) == row.output)
    ruled.machine = machine
    if not ruled.excerpt():
        return narrow
    certifier = Certifier(ruled, max_contexts)
    wide, weak = certifier.check(model)
    if wide.certified:
        return wide.model_copy(update={"reason": _covered(table.format, table.machine)})
    if wide.status == "refuted":
        if counterexample := certifier.confirm(model, list(filter(is_usual, weak))):
            return wide.model_copy(update=refutation(counterexample))
        why = f"they differ on inputs of a form that no row has, such as {wide.counterexample}."
    else:
        why = f"that check was {wide.status}. {wide.reason}"
    reason = f"{narrow.reason} A machine that covers more inputs was inferred too, but is not proved: {why}"
    return narrow.model_copy(update={"reason": reason})


def as_machine(data: Pass) -> Machine:
    """Its state is that of the pass, and how many columns it has gone beyond the fields, where `END` writes."""

    def step(state: tuple[int, int], cells: Column) -> tuple[tuple[int, int], str] | None:
        own, beyond = state
        column = tuple(cell or BLANK for cell in cells) if any(cells) else END
        edge = data.edge(own, column)
        if edge is None or beyond >= len(edge.writes):
            return None
        return (edge.target, 0) if column else (own, beyond + 1), Step(edge, column).written[beyond]

    return Machine((0, 0), step, lambda state: data.edge(state[0], END) is not None)


def _covered(format: Format, machine: Pass) -> str:
    ragged = [len(format.fields) > 1 and field.pad is None for field in format.fields]
    columns = math.prod(len(field.symbols) + ends for field, ends in zip(format.fields, ragged, strict=True))
    complete = len(machine.edges) == machine.states * (columns - all(ragged) + 1)
    return (
        f"The weights follow the inferred rule, a machine with {machine.states} state{'s' * (machine.states > 1)} and "
        f"{len(machine.edges):,} edges, on every input of any length{' that it has edges for' * (not complete)}. "
        f"{ONLY_EXAMPLES}"
    )
