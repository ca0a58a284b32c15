"""A hardened cursor in plain Python, for decoding and the certificate. An exported module holds this class too."""

from collections.abc import Sequence
from functools import cache

Window = tuple[int, ...]
"""The five tokens around a position, with -1 beyond the prompt."""


class Cursor:
    """Whole-number scores: around[slot][token][state][choice], bias[state][choice], written[token][state][next state]
    and places[slot][token][0 for the start, 1 for the landing place].

    The choices are the next states, then the steps -2 to +2, then the jump. Of equal scores the first counts.
    `heads` says whether the model reads the cursor in each of its states, and last whether one step before.
    """

    def __init__(self, around: list, bias: list, written: list, places: list, heads: list) -> None:  # type: ignore[type-arg]
        self.around, self.bias, self.written, self.places, self.heads = around, bias, written, places, heads
        self.states = len(bias)
        self.decide = cache(self._decide)
        self.reads = cache(self._reads)
        # Tokens that a slot scores alike are of one class, named by the first of them. It keeps the caches small.
        self._classes = [[*map(slot.index, slot), -1] for slot in around]
        self._place_scores = [[[*(own[end] for own in slot), 0] for slot in places] for end in range(2)]
        self.written_classes = list(map(written.index, written))

    def window(self, tokens: Sequence[int]) -> Window:
        first, second, third, fourth, fifth = self._classes
        return first[tokens[0]], second[tokens[1]], third[tokens[2]], fourth[tokens[3]], fifth[tokens[4]]

    def best_place(self, tape: Sequence[int], end: int) -> int:
        """The first place with the highest score, in a prompt that has two -1 on each side."""
        slots = (map(scores.__getitem__, tape[slot:]) for slot, scores in enumerate(self._place_scores[end]))
        totals = list(map(sum, zip(*slots, strict=False)))
        return totals.index(max(totals))

    def _decide(self, window: Window, state: int, written: int) -> tuple[int, int | None]:
        """The next state, and the step, which is None for the jump."""
        tables = [self.bias, *(slot[token] for slot, token in zip(self.around, window, strict=True) if token >= 0)]
        turns = [sum(table[state][new] for table in [*tables, self.written[written]]) for new in range(self.states)]
        state = turns.index(max(turns))
        moves = [sum(table[state][self.states + move] for table in tables) for move in range(6)]
        return state, (-2, -1, 0, 1, 2, None)[moves.index(max(moves))]

    def _reads(self, symbol: int, state: int, before: int) -> tuple[int, ...]:
        """The symbol that each of its heads reads, or -1."""
        symbols = [symbol if own == state else -1 for own in range(self.states)]
        return tuple(one if is_open else -1 for one, is_open in zip([*symbols, before], self.heads, strict=True))


class Walk:
    """Where cursors are in one prompt. Each step takes the same time at any length."""

    def __init__(self, cursors: Sequence[Cursor], prompt: Sequence[int]) -> None:
        self.cursors, self.tape, self.last = cursors, [-1, -1, *prompt, -1, -1], len(prompt) - 1
        self.places = [cursor.best_place(self.tape, 0) for cursor in cursors]
        self.states, self.before, self.previous = [0] * len(cursors), [-1] * len(cursors), prompt[-1]
        self._landings: dict[int, int] = {}

    def context(self) -> tuple[int, ...]:
        """All that the model sees: what each head reads, and the token written last."""
        seen: tuple[int, ...] = ()
        for cursor, place, state, before in zip(self.cursors, self.places, self.states, self.before, strict=True):
            seen += cursor.reads(self.tape[place + 2], state, before)
        return (*seen, self.previous)

    def advance(self, token: int) -> None:
        self.previous = token
        for number, cursor in enumerate(self.cursors):
            place = self.places[number]
            window = cursor.window(self.tape[place : place + 5])
            self.states[number], step = cursor.decide(window, self.states[number], cursor.written_classes[token])
            self.before[number] = self.tape[place + 2]
            if step is None and number not in self._landings:
                self._landings[number] = cursor.best_place(self.tape, 1)
            place = self._landings[number] if step is None else place + step
            self.places[number] = 0 if place < 0 else self.last if place > self.last else place
