"""The layout in which a model writes an answer as actions along a pointer, and the way between symbols and actions.

An action writes an output symbol, or copies the input symbol under the pointer. It may then step on to the next input
symbol, and one action only steps. With the pointer on the input's end, the model may write more and then close.
This is the hard monotonic attention of Aharoni and Goldberg (2017) and Makarov and Clematide (2018), as a layout and a
prior whose gates never close. The pointer never goes back, so what moves far is learned less well.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np
import pydantic
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from rulebound.plugins import register
from rulebound.rules.approximate.spelling import Spelling
from rulebound.rules.approximate.tags import Tags
from rulebound.structure.coordinates import PADDING, POSITION, Coordinates
from rulebound.structure.format import BOUNDARY, Symbols
from rulebound.structure.layouts.pointer import FIELD_END, TURN, PointerLayout, PointerState
from rulebound.structure.relation import KeyIn, Offset, QueryIn, Relation

UNKNOWN = 3
"""The token for an input symbol that no row had."""

_MARKS = ("$", "|", "=", "<unknown>")
_STEP = "\N{RIGHTWARDS ARROW}"
_PROMPT, _ANSWER = ("opening", "input", "end mark"), ("move", "answer 1")
_REACH = 4  # input symbols this far from the pointer, and farther, share a gate; most spelling rules look less far
_BACK = 4  # so many of the latest actions have a gate each
_COUNTED = 4  # syllables on each side; stress is seldom fixed farther from an end
_SURROUNDINGS = ("symbol", "last vowel", "next vowel", "syllables before", "syllables after")

Surroundings = tuple[tuple[int, ...], ...]
Chunks = list[list[str]]
"""What each input symbol writes, and last what the input's end does."""


@register("actions")
class ActionLayout(PointerLayout):
    """Rows of the form `$ input | = actions $`. Make one with `of`.

    Unless it `points`, no action steps or copies, and the answer is plainly its symbols. With `surroundings`, the
    position IDs say what lies about the pointer beyond any window: see `_surroundings`. Otherwise the ID is the
    pointer. With `tags`, a token for each of their slots follows the `$`, and is a further ID of every token.
    """

    input: Spelling
    output: Spelling
    points: bool = True
    surroundings: bool = True
    tags: Tags = Tags()

    __hash__ = PointerLayout.__hash__

    @classmethod
    def of(
        cls, input: Spelling, output: Spelling, points: bool = True, surroundings: bool = True, tags: Tags | None = None
    ) -> Self:
        derived = _pointer(input, output, points, tags or Tags())
        derived["tags"] = tags or Tags()
        return cls(input=input, output=output, points=points, surroundings=surroundings and points, **derived)

    @pydantic.model_validator(mode="after")
    def _check_symbols(self) -> Self:
        derived = _pointer(self.input, self.output, self.points, self.tags)
        if any(getattr(self, key) != value for key, value in derived.items()):
            raise ValueError("the fields, the vocabulary and the moves must be those that follow from the symbols")
        return self

    @property
    def level_names(self) -> tuple[str, ...]:
        slots = (f"tag {number + 1}" for number in range(self.lead))
        return (*_SURROUNDINGS, *slots, "pointer", "step") if self.surroundings else ("pointer", "step")

    @property
    def id_levels(self) -> int:
        return len(_SURROUNDINGS) + self.lead if self.surroundings else int(self.points)

    @property
    def lead(self) -> int:
        """How many tokens stand between the `$` and the input."""
        return len(self.tags.slots)

    def symbols_of(self, text: str) -> Symbols:
        return self.input.cut(self.tags.split(text)[0])

    @property
    def largest_id(self) -> int:
        """Of the surroundings."""
        return max(self._first_writing, _COUNTED + 1)

    def locate(self, tokens: Int[Tensor, "batch length"]) -> Coordinates:
        return self.surrounded(self.pointed(tokens))

    def pointed(self, tokens: Int[Tensor, "batch length"]) -> Coordinates:
        """The segments, the pointer and the step. They do not depend on which symbols the input has."""
        located = self._plain.locate(tokens[:, self.lead :].index_fill(1, tokens.new_zeros(1), BOUNDARY))
        if self.lead:  # the tags stand where the opening token does
            places = (torch.arange(tokens.shape[1], device=tokens.device) - self.lead).clamp(min=0)
            located = replace(located.mapped(lambda part: part[:, places]), tokens=tokens)
        return located

    def surrounded(self, pointed: Coordinates) -> Coordinates:
        """With the levels of `_surroundings`, worked out for all rows at once."""
        levels = pointed.levels
        if self.surroundings:
            tokens, own = pointed.tokens.cpu().numpy(), levels.cpu().numpy()
            rows, places = np.ogrid[: len(tokens), : tokens.shape[1] - self.lead]
            symbols = tokens[:, self.lead :]
            vowel = self._is_vowel.take(symbols, mode="clip") & ((symbols == FIELD_END).cumsum(1) == 0)
            heard = np.where(vowel, symbols, 0)
            last = np.maximum.accumulate(places * vowel, 1)
            coming = np.minimum.accumulate(np.where(vowel, places, places.size)[:, ::-1], 1)[:, ::-1]
            around = np.zeros((*symbols.shape, len(_SURROUNDINGS) + self.lead), np.int64)
            begun = (vowel[:, 1:] > vowel[:, :-1]).cumsum(1)
            around[:, 1:, 0] = symbols[:, 1:]
            around[:, 1:, 1] = heard[rows, last[:, :-1]]
            around[:, 1:-1, 2] = heard[rows, coming[:, 2:] % places.size]
            around[:, 1:, 3] = 1 + np.minimum(begun, _COUNTED)
            around[:, 1:, 4] = 1 + np.minimum(begun[:, -1:] - begun, _COUNTED)
            around[..., len(_SURROUNDINGS) :] = tokens[:, None, 1 : 1 + self.lead]
            levels = torch.from_numpy(np.concatenate([around[rows, own[..., 0]], own], 2)).to(levels.device)
        return replace(pointed, levels=levels, level_names=self.level_names, id_levels=self.id_levels)

    def prompt_state(self, prompt: Sequence[int]) -> tuple[PointerState, Surroundings]:  # type: ignore[override]
        plain = self._plain.prompt_state([BOUNDARY, *prompt[1 + self.lead :]])
        return plain, self._surroundings(prompt) if self.surroundings else ()

    def locate_next(  # type: ignore[override]
        self, state: tuple[PointerState, Surroundings], token: int
    ) -> tuple[tuple[PointerState, Surroundings], int, tuple[int, ...]]:
        pointer, segment, levels = self._plain.locate_next(state[0], token)
        return (pointer, state[1]), segment, (*state[1][levels[0]], *levels) if self.surroundings else levels

    @cached_property
    def _plain(self) -> PointerLayout:
        return PointerLayout(fields=self.fields, vocabulary=self.vocabulary, moves=self.moves)

    def _surroundings(self, row: Sequence[int]) -> Surroundings:
        """For each place of the pointer: its symbol, the nearest vowel on each side, and the syllables on each side.

        Stress and vowel harmony depend on these, however many consonants lie between. A run of vowels is a syllable.
        """
        tags, tokens = tuple(row[1 : 1 + self.lead]), [*row[1 + self.lead : row.index(FIELD_END)], FIELD_END]
        vowel = [token in self._vowels for token in tokens]
        begun = list(accumulate(own and not before for own, before in zip(vowel, [False, *vowel], strict=False)))
        heard = [token if own else 0 for token, own in zip(tokens, vowel, strict=True)]
        before = [1 + min(count, _COUNTED) for count in begun]
        after = [1 + min(begun[-1] - count, _COUNTED) for count in begun]
        places = zip(tokens, _latest_before(heard), _latest_before(heard[::-1])[::-1], before, after, strict=True)
        return tuple(place + tags for place in ((0,) * len(_SURROUNDINGS), *places))

    def relations(self) -> list[Relation]:
        """The input at each offset from the pointer, and the latest actions. Farther ones share a relation."""
        near = {f"{offset:+}": Offset(offset, level="pointer") for offset in range(1 - _REACH, _REACH)}
        before = {f"-{_REACH} or less": Offset(high=-_REACH, level="pointer")}
        after = {f"+{_REACH} or more": Offset(low=_REACH, level="pointer")}
        own = {name: offset for name, offset in (before | near).items() if offset.high is not None and offset.high <= 0}
        recent = {f"-{back}": Offset(-back, level=POSITION) for back in range(_BACK)}
        return [
            *((KeyIn(*_ANSWER) & offset).named(f"action {name}") for name, offset in recent.items()),
            KeyIn(*_ANSWER).named("earlier actions"),
            *((QueryIn(*_PROMPT) & offset).named(f"within input {name}") for name, offset in own.items()),
            *(offset.named(f"input {name}") for name, offset in (before | near | after).items()),
        ]

    @cached_property
    def _input_ids(self) -> dict[str, int]:
        return {symbol: token for token, symbol in enumerate(self.input.symbols, len(_MARKS))}

    @cached_property
    def _vowels(self) -> frozenset[int]:
        return frozenset(self._input_ids[symbol] for symbol in self.input.vowels)

    @property
    def _is_vowel(self) -> np.ndarray:
        """For each token, and last for any beyond the vocabulary."""
        is_vowel = np.zeros(len(self.vocabulary) + 1, bool)
        is_vowel[list(self._vowels)] = True
        return is_vowel

    @cached_property
    def _first_writing(self) -> int:
        return len(_MARKS) + len(self.input.symbols) + len(self.tags.slot_of)

    @cached_property
    def _feature_ids(self) -> dict[str, int]:
        return {
            feature: token for token, feature in enumerate(self.tags.slot_of, len(_MARKS) + len(self.input.symbols))
        }

    @cached_property
    def _actions(self) -> dict[tuple[str | None, bool], int]:
        return {action: token for token, action in enumerate(_actions(self.output, self.points), self._first_writing)}

    @cached_property
    def _meanings(self) -> dict[int, tuple[str | None, bool]]:
        return {token: action for action, token in self._actions.items()}

    def prompt(self, symbols: Sequence[str], features: Sequence[str] = ()) -> list[int]:
        """An empty slot holds the unknown token, and a feature that no row had is left out."""
        slots = [UNKNOWN] * self.lead
        for feature in sorted(self._feature_ids.keys() & features):
            slots[self.tags.slot_of[feature]] = self._feature_ids[feature]
        return [BOUNDARY, *slots, *(self._input_ids.get(symbol, UNKNOWN) for symbol in symbols), FIELD_END, TURN]

    def actions(self, symbols: Sequence[str], output: Sequence[str], sizes: Sequence[int]) -> list[int]:
        """The tokens that write an output, of which each input symbol, and then the end, has a chunk of its size."""
        tokens, start = [], 0
        for symbol, size in zip(symbols, sizes, strict=False) if self.points else ():
            chunk = [None if written == symbol else written for written in output[start : start + size]] or [""]
            tokens += [self._actions[written, place == len(chunk)] for place, written in enumerate(chunk, 1)]
            start += size
        return [*tokens, *(self._actions[written, False] for written in output[start:]), BOUNDARY]

    def chunks(self, symbols: Sequence[str], tokens: Sequence[int]) -> Chunks:
        """What these tokens write at each place of the pointer. Those that are no action there write nothing."""
        chunks: Chunks = [[] for _ in range(len(symbols) + 1)]
        place = 0 if self.points else len(symbols)
        for written, steps in (self._meanings[token] for token in tokens if token in self._meanings):
            if written != "":
                chunks[place] += symbols[place : place + 1] if written is None else [written]
            place = min(place + steps, len(symbols))
        return chunks

    def allowed(self, so_far: Coordinates) -> Bool[Tensor, "batch vocabulary"]:
        """Which tokens may come next. At the input's end nothing copies or steps, and only there may a row close."""
        pointer = so_far.levels[..., -2].masked_fill(so_far.segments == PADDING, 0)
        token = torch.arange(len(self.vocabulary), device=pointer.device)
        plain = (token >= self._first_writing) & (token < self._first_writing + len(self.output.symbols))
        at_end = (pointer[:, -1] == pointer.amax(1)) | (not self.points)
        return torch.where(at_end[:, None], (token == BOUNDARY) | plain, token >= self._first_writing)


def _latest_before(values: Sequence[int]) -> list[int]:
    """For each place, the nearest earlier value that is not 0."""
    return list(accumulate(values[:-1], lambda latest, value: value or latest, initial=0))


def _actions(output: Spelling, points: bool) -> Iterator[tuple[str | None, bool]]:
    """What each action writes, with None for a copy, and whether it steps."""
    yield from ((symbol, False) for symbol in output.symbols)
    if points:
        yield from ((None, False), (None, True), ("", True), *((symbol, True) for symbol in output.symbols))


def _pointer(input: Spelling, output: Spelling, points: bool, tags: Tags) -> dict[str, Any]:
    actions = list(_actions(output, points))
    names = [f"{'<copy>' if written is None else written}{_STEP if steps else ''}" for written, steps in actions]
    first = len(_MARKS) + len(input.symbols) + len(tags.slot_of)
    moves = {token: "right" for token, (_, steps) in enumerate(actions, first) if steps}
    return {
        "fields": ("input",),
        "vocabulary": (*_MARKS, *input.symbols, *tags.slot_of, *names),
        "moves": moves,
        "places": 1,
    }
