"""What a program can show a transformer: the cell that each production chose, wherever the answer depends on it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rulebound.psl.backends.engine import Choices
from rulebound.psl.ir import Cell, Loop, Production, Program, Ref


class Step(NamedTuple):
    """One application of a production. Sets of registers are bit masks."""

    production: int  # an index into `program.productions`
    round: int | None  # of the loop that it is in
    attends: bool  # whether it looks at another cell, and so needs a head
    writes: int
    reads_own: int  # in the cell that is being updated
    reads_chosen: int


class Seat(NamedTuple):
    layer: int
    head: int


class Lesson(NamedTuple):
    """In `step`, `cell` looks at `chosen`, or at nothing. Cells count from 0.

    The last cell of a prompt has two parts to play: it holds a symbol, and it `emits` the answer's first token.
    """

    step: Step
    cell: int
    emits: bool
    chosen: int | None


def unrolled(program: Program, rounds: int) -> list[Step]:
    """The program's steps in order, with the first so many rounds of each loop."""
    bits = {register: 1 << number for number, register in enumerate(program.registers)}

    def mask(refs: Iterable[Ref], cell: Cell) -> int:
        return sum({bits[ref.register] for ref in refs if ref.cell == cell})

    def step(number: int, production: Production, round: int | None) -> Step:
        refs = [ref for term in production.terms for ref in term.refs]
        refs += [one.value for one in production.assignments if isinstance(one.value, Ref)]
        writes = sum(bits[one.target] for one in production.assignments)
        if production.is_local:
            return Step(number, round, False, writes, mask(refs, "N") | mask(refs, "n"), 0)
        return Step(number, round, True, writes, mask(refs, "N"), mask(refs, "n"))

    steps, first = [], 0
    for part in program.steps:
        body = part.body if isinstance(part, Loop) else (part,)
        for round in range(1, rounds + 1) if isinstance(part, Loop) else (None,):
            steps += [step(number, production, round) for number, production in enumerate(body, first)]
        first += len(body)
    return steps


def seats(steps: Sequence[Step], heads: int) -> dict[Step, Seat]:
    """A head for each step that attends, in as few layers as a list schedule from the end finds.

    Each comes as late as the steps that read its registers allow, so that it has the most to go on.
    """
    depths: dict[Step, int] = {}  # how many layers come after the step's own
    taken: dict[Step, Seat] = {}
    for step in reversed(steps):
        readers = [later for later in depths if step.writes & (later.reads_own | later.reads_chosen)]
        depth = max((depths[reader] + reader.attends for reader in readers), default=0)
        if step.attends:
            while (head := sum(seat.layer == depth for seat in taken.values())) == heads:
                depth += 1
            taken[step] = Seat(depth, head)
        depths[step] = depth
    last = max((seat.layer for seat in taken.values()), default=0)
    return {step: Seat(last - seat.layer, seat.head) for step, seat in reversed(taken.items())}


def lessons(program: Program, steps: Sequence[Step], choices: Choices, prompt_length: int) -> list[Lesson]:
    """The choices that the emitted tokens depend on: the run's backward slice, in the sense of Weiser (1981).

    The others are left out, since they may be arbitrary. A generated cell, for one, looks up a symbol that it has only
    inherited. So are choices of a later cell, which a causal model cannot see.
    """
    output = 1 << list(program.registers).index(program.roles["output"])
    # For each cell and step, the registers that the cells which choose this one will read after that step.
    needed = [[0] * len(steps) for _ in choices]
    found = []

    def follow(cell: int, live: int, asked: Sequence[int], emits: bool) -> int:
        """Go back through one cell's steps. Returns the registers that it needed from the start."""
        for place in reversed(range(len(steps))):
            step = steps[place]
            live |= asked[place]
            if not step.writes & live:
                continue
            chosen = choices[cell].get((step.production, step.round))
            if chosen is not None:
                live &= ~step.writes
            live |= step.reads_own
            if step.attends and (chosen is None or chosen <= cell):
                found.append(Lesson(step, cell, emits, chosen))
                if chosen is not None and place:
                    needed[chosen][place - 1] |= step.reads_chosen
        return live

    inherited = 0
    for cell in reversed(range(prompt_length, len(choices))):
        inherited = follow(cell, output | inherited, needed[cell], True)
    follow(prompt_length - 1, output | inherited, [0] * len(steps), True)
    for cell in reversed(range(prompt_length)):
        follow(cell, 0, needed[cell], False)
    return found
