"""Cursors in words and in pictures."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import torch

from rulebound.blocks import Block, Cell, Code, Panels, Table, Text
from rulebound.errors import quote
from rulebound.nn.cursors import REACH, STEPS, Cursors
from rulebound.nn.transformer import Transformer
from rulebound.rules.cursors.decoding import open_cursors
from rulebound.rules.cursors.packed import Row
from rulebound.rules.cursors.reading import prior_of
from rulebound.rules.cursors.task import CursorTask
from rulebound.rules.cursors.walker import Cursor, Walk
from rulebound.structure.example import Example
from rulebound.structure.format import BOUNDARY, EQUALS

GIVES_AWAY = (
    "The model is given no layout. Its cursors begin with a lean to start beside a mark and to step away from it, and "
    "the direction of writing is the better of the two. Gradient descent learns the rest."
)
MOVE_COLUMNS = ("Cursor", "State", "Around it", "Next state", "Move", "Steps")

_ROWS = 300  # along which the cursors are watched; enough to meet each mark in each state
_MOST_EXCEPTIONS = 6  # in words; the table has them all
_LEAST_SHOWN = 0.005  # a smaller probability would read 0.00
_SYMBOL = "\N{MIDDLE DOT}"
_OTHERWISE = "some symbols, read or written, make it move otherwise"

Around = tuple[str, ...]  # the marks in a window, with a dot for any other symbol and nothing beyond the prompt
Move = tuple[int, str]  # the next state, and the step in words
Moves = Mapping[int, Mapping[Around, Counter[Move]]]  # by state


def in_words(
    model: Transformer, task: CursorTask, rows: Sequence[Row], separators: Collection[int]
) -> tuple[list[str], list[list[str | int]]]:
    """Sentences, and the rows of a table of moves: what the cursors do along these rows."""
    marks = {token: task.vocabulary[token] for token in (BOUNDARY, EQUALS, *separators)}
    order = "from its last symbol to its first" if task.backwards else "from its first symbol to its last"
    words = [f"The model reads the input between '$' and '=', and writes the answer {order}."]
    table: list[list[str | int]] = []
    for number, cursor in enumerate(open_cursors(model).values(), 1):
        start, moves = _watched(cursor, task, rows[:_ROWS], marks)
        reads = "the symbol under it" + (", now and one step before" if cursor.heads[-1] else "")
        sentences = [f"Cursor {number} starts {start}. The model sees {reads}."]
        by_symbol = _watched(cursor, task, rows[:_ROWS], dict(enumerate(task.vocabulary)))[1]
        for state, seen in sorted(moves.items()):
            ways = [_of_state(state, own, is_alone=len(moves) == 1) for own in (seen, by_symbol[state])]
            sentences.append(min(ways, key=lambda sentence: _OTHERWISE in sentence))
            table += [
                [number, state + 1, " ".join(filter(None, _bracketed(around))), following + 1, move, count]
                for around, made in sorted(seen.items())
                for (following, move), count in made.most_common()
            ]
        words.append(" ".join(sentences))
    return words, table


def _bracketed(around: Around) -> Around:
    return (*around[:REACH], f"[{around[REACH]}]", *around[REACH + 1 :])


def _watched(cursor: Cursor, task: CursorTask, rows: Sequence[Row], marks: Mapping[int, str]) -> tuple[str, Moves]:
    moves: dict[int, dict[Around, Counter[Move]]] = defaultdict(lambda: defaultdict(Counter))
    starts: Counter[str] = Counter()
    jumps: list[tuple[int, Around, int]] = []
    landings: Counter[str] = Counter()
    for prompt, answer in rows:
        walk = Walk([cursor], prompt)
        starts.update(_whereabouts(prompt, walk.places[0], marks))
        for token in answer[:: -1 if task.backwards else 1]:
            place, state = walk.places[0], walk.states[0]
            window = walk.tape[place : place + len(STEPS)]
            around = tuple("" if one < 0 else marks.get(one, _SYMBOL) for one in window)
            step = cursor.decide(cursor.window(window), state, token)[1]
            walk.advance(token)
            if step is None and walk.places[0] != place:
                jumps.append((state, around, walk.states[0]))
                landings.update(_whereabouts(prompt, walk.places[0], marks))
            else:
                gone = walk.places[0] - place
                move = f"steps {abs(gone)} {'right' if gone > 0 else 'left'}" if gone else "stays"
                moves[state][around][walk.states[0], move] += 1
    for state, around, following in jumps:
        moves[state][around][following, f"jumps to stand {_usual(landings, len(jumps))}"] += 1
    return _usual(starts, len(rows)), moves


def _whereabouts(prompt: Sequence[int], place: int, marks: Mapping[int, str]) -> list[str]:
    """Each way to say where a position is."""
    near = (offset for offset in sorted(STEPS, key=abs) if 0 <= place + offset < len(prompt))
    return [_beside(offset, marks[prompt[place + offset]]) for offset in near if prompt[place + offset] in marks]


def _beside(offset: int, mark: str) -> str:
    if not offset:
        return f"on {quote(mark)}"
    return (
        f"{'just' if abs(offset) == 1 else f'{abs(offset)} places'} {'before' if offset > 0 else 'after'} {quote(mark)}"
    )


def _usual(places: Counter[str], total: int) -> str:
    if not places:
        return "at a symbol that it looks for"
    ((place, count),) = places.most_common(1)
    return place if count == total else f"{place} in {count / total:.0%} of rows"


def _of_state(state: int, seen: Mapping[Around, Counter[Move]], is_alone: bool) -> str:
    """Its usual move, and the marks near which it does something else."""

    def action(move: Move) -> str:
        return move[1] + ("" if move[0] == state else f" and takes state {move[0] + 1}")

    usual = sum(seen.values(), Counter[Move]()).most_common(1)[0][0]
    sentence = f"{'It' if is_alone else f'In state {state + 1} it'} {action(usual)}"
    left = dict(seen)
    exceptions = []
    conditions = sorted({(abs(at), at, around[at + REACH]) for around in seen for at in STEPS})
    for _, offset, mark in (condition for condition in conditions if condition[2] not in ("", _SYMBOL)):
        meeting = [around for around in left if around[offset + REACH] == mark]
        made = {move for around in meeting for move in left[around]}
        if len(made) == 1:
            left = {around: own for around, own in left.items() if around not in meeting}
            if usual not in made:
                exceptions.append(f"{_beside(offset, mark)} it {action(made.pop())}")
    if len(exceptions) > _MOST_EXCEPTIONS or any(set(own) != {usual} for own in left.values()):
        exceptions[_MOST_EXCEPTIONS:] = [_OTHERWISE]
    return sentence + (f", but {'; '.join(exceptions)}." if exceptions else ".")


@torch.no_grad()
def draw_paths(model: Transformer, task: CursorTask, example: Example, snapshots: Sequence[Cursors]) -> list[Block]:
    """For each cursor its distribution at each step of the example: twice while it was soft, and hardened."""
    prompt, length = task.encode(example.input)
    answer = task.target(example, length)
    stages = dict(zip(("at the start", "while soft"), snapshots, strict=False)) | {"hardened": prior_of(model).cursors}
    tokens = torch.tensor([prompt]), torch.tensor([answer[:-1]], dtype=torch.long)
    paths = {stage: cursors(*tokens)[0].exp() for stage, cursors in stages.items()}
    columns = [Cell("Writes"), *(Code(task.vocabulary[token]) for token in prompt)]
    note = ": each row is a step, and shows where a cursor stands while the model writes that symbol."
    blocks: list[Block] = [
        Text("The cursors' paths, and how they sharpened", "heading"),
        Text(["On ", Code(example.input), note]),
    ]
    for shown, number in enumerate(open_cursors(model), 1):
        tables = []
        for stage, path in paths.items():
            rows = [
                [Code(task.vocabulary[token]), *map(_shaded, row)]
                for token, row in zip(answer, path[min(number, len(path) - 1)].tolist(), strict=True)
            ]
            title = f"Cursor {shown}, {stage}"
            tables.append(Table(title, columns, rows, name=f"cursor {shown} {stage}", style="attention"))
        blocks.append(Panels(tables))
    return blocks


def _shaded(chance: float) -> Cell:
    return Cell(f"{chance:.2f}", round(chance, 4), shade=min(chance, 1.0)) if chance >= _LEAST_SHOWN else Cell()
