"""Whether a symbol at the start of a field, as 0 in a sum, changes none of a machine's answers."""

from collections.abc import Hashable
from itertools import product

from rulebound.certificate.proof import TooManyError
from rulebound.structure.format import Format
from rulebound.tasks.machine import Machine


def ignores_lead(format: Format, machine: Machine, lead: str, limit: int) -> bool:
    """True only where that is proved, for sums and their like, whose leading symbols are read last.

    There the lead must act as a field's padding does, and a last column of leads may only add the answer's padding.
    """
    answer = format.answer
    if (answer.direction, answer.pad_side, answer.width_of) != ("right-to-left", "left", "longest") or not all(
        field.pad_side == "left" and field.pad in (None, lead) and lead in field.symbols for field in format.fields
    ):
        return False
    cells = [field.symbols if field.pad else (*field.symbols, None) for field in format.fields]
    beyond, leads = (None,) * len(cells), (lead,) * len(cells)
    columns = [column for column in product(*cells) if column != beyond]

    def ending(state: Hashable) -> list[str] | None:
        written = []
        for _ in range(answer.extra):
            if (step := machine.step(state, beyond)) is None:
                return None
            state = step[0]
            written.append(step[1])
        return written if machine.accepts(state) else None

    states, reached = [machine.start], set()
    for state in states:  # the list grows while it is read
        for column in columns:
            step = machine.step(state, column)
            if None in column and step != machine.step(state, tuple(cell or lead for cell in column)):
                return False
            if step is not None and step[0] not in reached:
                reached.add(step[0])
                states.append(step[0])
        if len(states) * len(columns) > limit:
            raise TooManyError
    for state in reached:
        step, shorter = machine.step(state, leads), ending(state)
        longer = step and ending(step[0])
        if step and longer is not None and (shorter is None or [step[1], *longer] != [*shorter, answer.pad]):
            return False
    return True
