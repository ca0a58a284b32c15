"""The base of tasks with plain text in and plain text out."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import torch

from rulebound.errors import RuleboundError, RuleboundWarning, quote
from rulebound.nn.transformer import Transformer
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.example import Example
from rulebound.structure.format import BOUNDARY, EQUALS, MALFORMED, MAX_TOKENS, symbols_of, text_of
from rulebound.structure.layout import Layout
from rulebound.structure.layouts.text import TextLayout
from rulebound.tasks.bases.generative import GenerativeTask
from rulebound.tasks.bases.lengths import DrawnByLength

_MARKS = ("$", "=")
STRAY_MARK = "\N{REPLACEMENT CHARACTER}"


class TextTask(DrawnByLength, GenerativeTask):
    """A subclass gives its `symbols` and `draw`. An answer may have any length up to `limit`, and may be empty.

    The model reads `$`, the input and `=`, and writes the answer and `$`. Those marks are the tokens 0 and 1, and
    the symbols follow in their order. A `layout` with levels opens coupled positions to the task, and `relations`
    open priors.
    """

    symbols: Sequence[str]
    """All that may stand in an input or an answer: characters, or if `spaced`, words."""

    spaced: ClassVar[bool] = False
    """Whether symbols are words with spaces between them."""

    layout: Layout = TextLayout()
    general_recipes = "custom-text"
    takes_cursors = True

    def sets_baseline(self, key: str, name: str) -> bool:
        # The recipes without a prior differ in their scheme alone, and so stay comparable.
        return not key.startswith("prior.") and (key != "positions.scheme" or name == "default")

    def limit(self, length: int) -> int:
        """The most symbols that the answer to an input of `length` symbols can have. Decoding gives up after them."""
        return 4 * length + 16

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return (*_MARKS, *self.symbols)

    @cached_property
    def _symbol_ids(self) -> dict[str, int]:
        return {symbol: token for token, symbol in enumerate(self.symbols, len(_MARKS))}

    def _tokens_of(self, text: str, what: str) -> list[int]:
        symbols = symbols_of(text, self.spaced)
        if unknown := set(symbols).difference(self._symbol_ids):
            place = min(map(symbols.index, unknown))
            raise RuleboundError(
                f"the {what} {quote(text)} has {quote(symbols[place])} as symbol {place + 1}, but the task's symbols "
                f"are {quote(text_of(self.symbols, self.spaced), 100)}."
            )
        return [self._symbol_ids[symbol] for symbol in symbols]

    def encode(self, text: str) -> tuple[list[int], int]:
        tokens = self._tokens_of(text, "input")
        limit = self.limit(len(tokens))
        if not isinstance(limit, int) or not 0 <= limit <= MAX_TOKENS:
            raise RuleboundError(f"limit({len(tokens)}) must be an int from 0 to {MAX_TOKENS:,}, not {limit!r}.")
        return [BOUNDARY, *tokens, EQUALS], len(tokens)

    def room(self, shape: int) -> int:
        return self.limit(shape) + 1

    def target(self, example: Example, shape: int) -> list[int]:
        if fault := self._beyond_limit(example):
            raise RuleboundError(fault)
        return [*self._tokens_of(example.output, "answer"), BOUNDARY]

    def _beyond_limit(self, example: Example) -> str | None:
        length, needed = (len(symbols_of(text, self.spaced)) for text in example)
        if needed <= self.limit(length):
            return None
        return (
            f"the answer to {quote(example.input)} has {needed:,} symbols, but decoding gives up after "
            f"{self.limit(length):,}. Give the task a method limit(length) that allows more."
        )

    def read(self, written: list[int], shape: int) -> str:
        closed = written[-1:] == [BOUNDARY]
        names = (STRAY_MARK, STRAY_MARK, *self.symbols)
        text = text_of([names[token] for token in written[: len(written) - closed]], self.spaced)
        return text if closed else text + MALFORMED

    def answers(self, model: Transformer, inputs: Sequence[str]) -> list[tuple[str, str | None]]:
        """Doubt an answer that was not closed or holds a mark. The text cannot show that if `?` is a symbol too."""

        def doubt(text: str, answer: str) -> str | None:
            if not answer.endswith(MALFORMED) and STRAY_MARK not in answer:
                return None
            ((_, written, _),) = self.write(model, [text])
            is_whole = written[-1:] == [BOUNDARY] and EQUALS not in written
            return None if is_whole else "the model's answer is malformed"

        return [(answer, doubt(text, answer)) for text, answer in zip(inputs, self.predict(model, inputs), strict=True)]

    def matches(self, answer: str, example: Example) -> bool:
        return symbols_of(answer, self.spaced) == symbols_of(example.output, self.spaced)

    def score(self, model: Transformer, examples: Sequence[Example]) -> dict[str, float]:
        if fault := next(filter(None, map(self._beyond_limit, examples)), None):
            warnings.warn(f"No model can get every problem right: {fault}", RuleboundWarning, stacklevel=1)
        return super().score(model, examples)

    def farthest_coordinates(self, examples: Sequence[Example]) -> Coordinates:
        """The first example, with its answer drawn out to the limit, since a model need not stop where it should."""
        prompt, length = self.encode(examples[0].input)
        answer = self.target(examples[0], length)[:-1]
        filling = (answer[-1:] or [len(_MARKS)]) * (self.limit(length) - len(answer))
        return self.layout.locate(torch.tensor([prompt + answer + filling]))

    def check_definition(self, name: str) -> None:
        symbols = getattr(self, "symbols", None)
        if not (isinstance(symbols, Sequence) and symbols and all(isinstance(symbol, str) for symbol in symbols)):
            raise RuleboundError(f"{name} must define symbols as a string, or as a tuple of strings.")
        if len(set(symbols)) < len(symbols) or any(list(symbols_of(one, self.spaced)) != [one] for one in symbols):
            raise RuleboundError(f"{name}: symbols must be distinct characters, or with spaced = True distinct words.")
        super().check_definition(name)
        for example in self._first_examples():
            try:
                self._check_layout(self.locate([example]))
            except RuleboundError as error:
                raise RuleboundError(f"{name}: {getattr(error, 'reason', error)}") from None

    def _check_layout(self, whole: Coordinates) -> None:
        """A layout that looks ahead would give the answer away in training, and then fail in decoding."""
        prompt_length = whole.tokens[0].tolist().index(EQUALS) + 1
        for length in {prompt_length, (prompt_length + whole.length) // 2}:
            begun, known = self.layout.locate(whole.tokens[:, :length]), whole[:, :length]
            if not (begun.segments.equal(known.segments) and begun.levels.equal(known.levels)):
                raise RuleboundError(
                    "its layout changes a token's coordinates when more of the answer is written. They may depend on "
                    "the input, and on the answer up to that token."
                )
