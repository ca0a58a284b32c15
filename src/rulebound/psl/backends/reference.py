"""The plain reference for all back ends: the semantics, cell by cell and pair by pair.

It shares nothing with them but the program's data classes, so that the tests compare two independent readings.
"""

from collections.abc import Iterator

from rulebound.errors import RuleboundError
from rulebound.psl.ir import Loop, Production, Program, Ref, Term

Cell = dict[str, str | None]


def interpret(
    program: Program, prompt: str, max_new_tokens: int, max_rounds: int
) -> Iterator[tuple[list[list[Cell]], str | None]]:
    """For each pass, the cells at its start and after every layer, and the token that it emits."""
    words = prompt.split()
    numerals = {str(number): number for number in range(len(words) + max_new_tokens + 2)}

    def read(value: Ref | str, this: Cell, other: Cell) -> str | None:
        if isinstance(value, str):
            return value
        symbol = (this if value.cell == "N" else other)[value.register]
        if not value.shift:
            return symbol
        moved = str(numerals[symbol] + value.shift) if symbol in numerals else None
        return moved if moved in numerals else None

    def holds(term: Term, this: Cell, other: Cell) -> bool:
        left = read(term.left, this, other)
        right = (read(term.right, this, other),) if isinstance(term.right, Ref) else term.right
        return left is not None and None not in right and (left in right) != term.negated

    def apply(production: Production, cells: list[Cell]) -> list[Cell]:
        updated = []
        for place, this in enumerate(cells):
            candidates = {"true": cells[: place + 1], "reverse": cells[place:]}.get(production.mask or "", cells)
            if production.is_local:
                candidates = [this]
            matches = [other for other in candidates if all(holds(term, this, other) for term in production.terms)]
            updated.append(dict(this))
            for assignment in production.assignments if matches else ():
                value = read(assignment.value, this, matches[-1 if production.rightmost else 0])
                if value is not None:
                    updated[-1][assignment.target] = value
        return updated

    def repeat(loop: Loop, states: list[list[Cell]]) -> None:
        for _ in range(max_rounds):
            before = states[-1]
            for production in loop.body:
                states.append(apply(production, states[-1]))
            stops = loop.until and any(all(holds(term, cell, cell) for term in loop.until) for cell in states[-1])
            if stops or states[-1] == before:
                return
        raise RuleboundError(f"The loop has not settled after {max_rounds} rounds.")

    roles: dict[str, str] = {role: register for role, register in program.roles.items()}  # noqa: C416
    inputs = []
    for place, word in enumerate(words, 1):
        start = {"symbol": word, "position": str(place), "parse": "1"}
        if place == len(words):
            start["eop"] = "EOP"
        inputs.append(dict.fromkeys(program.registers) | {roles[role]: start[role] for role in start if role in roles})
    for _ in range(max_new_tokens):
        states = [list(inputs)]
        for step in program.steps:
            if isinstance(step, Loop):
                repeat(step, states)
            else:
                states.append(apply(step, states[-1]))
        last = states[-1][-1]
        yield states, last[roles["output"]]
        if last[roles["output"]] in (".", None):
            return
        inputs.append(last | ({roles["position"]: str(len(inputs) + 1)} if "position" in roles else {}))
