"""The proof of a window's model against the transducer that was inferred too, which covers more than the table."""

import math
from collections.abc import Callable

from rulebound.certificate.columns import ColumnProof
from rulebound.certificate.proof import ONLY_EXAMPLES
from rulebound.rules.transducer.transducer import BLANK, END, Pass, Step
from rulebound.rules.window.proof import TableProof
from rulebound.rules.window.task import WindowTask
from rulebound.structure.example import Example
from rulebound.tasks.machine import Column, Machine


class InferredProof(ColumnProof):
    """The task keeps only the rows that the transducer explains."""

    task: WindowTask
    refutation = TableProof.refutation

    def __init__(self, task: WindowTask, transducer: Pass, is_usual: Callable[[Example], bool]) -> None:
        machine, format = as_machine(transducer), task.layout.format
        super().__init__(task.keeping_rows(lambda row: machine.answer(format, row.input) == row.output), machine)
        self._transducer, self._is_usual = transducer, is_usual

    def is_usual(self, example: Example) -> bool:
        return self._is_usual(example)

    @property
    def claim(self) -> str:
        fields, states, edges = self.format.fields, self._transducer.states, len(self._transducer.edges)
        ragged = [len(fields) > 1 and field.pad is None for field in fields]
        columns = math.prod(len(field.symbols) + ends for field, ends in zip(fields, ragged, strict=True))
        proviso = "" if edges == states * (columns - all(ragged) + 1) else " that it has edges for"
        return (
            f"The weights follow the inferred rule, a machine with {states} {'states' if states > 1 else 'state'} and "
            f"{edges:,} edges, on every input of any length{proviso}. {ONLY_EXAMPLES}"
        )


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
