"""A coded task or a file as cursors meet it: plain text, unpadded, with no layout."""

import copy
import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from random import Random
from typing import ClassVar, Self

import pydantic

from rulebound.decoding.greedy import decode_plain
from rulebound.errors import RuleboundError, quote
from rulebound.nn.transformer import Transformer
from rulebound.rules.cursors import decoding
from rulebound.rules.cursors.packed import Row
from rulebound.rules.cursors.reading import prior_of
from rulebound.rules.shared.file_task import FileSettings, FileTask, tidied
from rulebound.structure.example import Example
from rulebound.structure.format import BOUNDARY, EQUALS, MALFORMED, MAX_TOKENS, Form, Symbols, symbols_of, text_of
from rulebound.structure.layouts.text import TextLayout
from rulebound.tasks.bases.columns import ColumnTask
from rulebound.tasks.bases.generative import GenerativeTask, Written
from rulebound.tasks.bases.text import STRAY_MARK, TextTask
from rulebound.tasks.task import DenseDecoding, Split, Task, for_each

CURSOR_TASK = "cursors"
MAX_VOCABULARY = 256  # the tables of each cursor grow with its square
SLACK = 16  # symbols that an answer may have beyond its share of the input's length
MALFORMED_DOUBT = "the model's answer is malformed"


class CursorTask(GenerativeTask):
    """The model reads `$`, the input and `=`. It writes the answer, from its end if `backwards`, and `$`."""

    layout = TextLayout()
    dense_decoding: ClassVar[DenseDecoding] = "never"
    backwards = False

    symbol_ids: Mapping[str, int]
    separator_ids: Sequence[int]  # the token after each field but the last
    spaced_answer = False
    stretch: int
    """The most symbols of the answer for each of the input, but for `SLACK`."""

    @property
    @abstractmethod
    def form(self) -> Form: ...

    @abstractmethod
    def fields(self, text: str) -> list[Symbols]:
        """An input's fields. A bad input raises `RuleboundError`."""

    def for_model(self, model: Transformer) -> Self:
        """The task in the direction in which this model writes."""
        turned = copy.copy(self)
        turned.backwards = bool(prior_of(model).backwards)
        return turned

    def has_token_loss(self) -> bool:
        return False  # so that nothing trains it by whole rows

    def tokens_of(self, symbols: Symbols, text: str) -> list[int]:
        try:
            return list(map(self.symbol_ids.__getitem__, symbols))
        except KeyError as error:
            raise RuleboundError(f"{quote(text)} has {quote(error.args[0])}, which no example has.") from None

    def encode(self, text: str) -> tuple[list[int], int]:
        tokens = [BOUNDARY]
        for part, end in zip(self.fields(text), (*self.separator_ids, EQUALS), strict=True):
            tokens += [*self.tokens_of(part, text), end]
        if len(tokens) + self.room(len(tokens)) > MAX_TOKENS:
            raise RuleboundError(f"{quote(text)} and its answer may exceed the limit of {MAX_TOKENS:,} symbols.")
        return tokens, len(tokens)

    def room(self, shape: int) -> int:
        return self.stretch * shape + SLACK

    def answer_tokens(self, output: str) -> list[int]:
        return self.tokens_of(symbols_of(output, self.spaced_answer), output)

    def row(self, example: Example) -> Row:
        return self.encode(example.input)[0], self.answer_tokens(example.output)

    def target(self, example: Example, shape: int) -> list[int]:
        return [*self.answer_tokens(example.output)[:: -1 if self.backwards else 1], BOUNDARY]

    @cached_property
    def names(self) -> list[str]:
        """How each token stands in an answer."""
        symbols = {token: symbol for symbol, token in self.symbol_ids.items()}
        return [symbols.get(token, STRAY_MARK) for token in range(len(self.vocabulary))]

    def read(self, written: list[int], shape: int) -> str:
        closed = written[-1:] == [BOUNDARY]
        symbols = list(map(self.names.__getitem__, written[: len(written) - closed]))
        text = text_of(symbols[:: -1 if self.backwards else 1], self.spaced_answer)
        return text if closed else text + MALFORMED

    def write(self, model: Transformer, inputs: Sequence[str]) -> Iterator[Written]:
        prompts = [prompt for prompt, _ in for_each(self.encode, inputs)]
        limits = [self.room(len(prompt)) for prompt in prompts]
        if decoding.why_not_walked(model) is None:
            answers = decoding.write(model, prompts, limits)
        else:
            answers = [self.write_plainly(model, prompt) for prompt in prompts]
        return ((index, answers[index], len(prompt)) for index, prompt in enumerate(prompts))

    def write_plainly(self, model: Transformer, prompt: list[int]) -> list[int]:
        """The reference: a whole forward pass for each token."""
        coordinates = self._locate_rows([prompt], [None]).padded(len(prompt) + self.room(len(prompt)) - 1, "right")
        return decode_plain(model, coordinates, len(prompt), BOUNDARY, locate=self.layout.locate)[0]

    def answers(self, model: Transformer, inputs: Sequence[str]) -> list[tuple[str, str | None]]:
        answers = []
        for _, written, shape in self.write(model, inputs):
            is_whole = written[-1:] == [BOUNDARY] and STRAY_MARK not in map(self.names.__getitem__, written[:-1])
            answers.append((self.read(written, shape), None if is_whole else MALFORMED_DOUBT))
        return answers


class CodedCursorTask(CursorTask):
    """The problems, the splits and the tokens of a text task or a task in columns, and none of its structure."""

    def __init__(self, coded: Task) -> None:
        if not isinstance(coded, TextTask | ColumnTask):
            raise RuleboundError("training.rule: cursors learn a TextTask, a ColumnTask or a file of examples.")
        super().__init__(coded.settings)
        self.coded, self.machine = coded, coded.machine
        if isinstance(coded, TextTask):
            self.symbol_ids = {symbol: token for token, symbol in enumerate(coded.symbols, EQUALS + 1)}
            self.separator_ids, self.spaced_answer = (), coded.spaced
            self.stretch = max(math.ceil(coded.limit(length) / length) for length in (1, 10, 100))
        else:
            format = coded.layout.format
            self.symbol_ids, self.spaced_answer = format.symbol_ids, format.answer.spaced
            self.separator_ids = [format.marks.index(mark, EQUALS + 1) for mark in format.separators]
            self.stretch = 1
        check_vocabulary(self.vocabulary)

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return self.coded.vocabulary

    @property
    def form(self) -> Form:
        return Form(spaced=self.coded.spaced) if isinstance(self.coded, TextTask) else self.coded.layout.format

    @property
    def ignored_lead(self) -> str | None:
        return self.coded.ignored_lead if isinstance(self.coded, ColumnTask) else None

    def fields(self, text: str) -> list[Symbols]:
        if isinstance(self.coded, TextTask):
            self.coded.encode(text)
            return [symbols_of(text, self.coded.spaced)]
        fields, lead = self.coded.layout.format.read(text), self.ignored_lead
        return fields if lead is None else ["".join(part).lstrip(lead) or part[:1] for part in fields]

    def answer_tokens(self, output: str) -> list[int]:
        return super().answer_tokens(
            output if isinstance(self.coded, TextTask) else self.coded.layout.format.trim(output)
        )

    def matches(self, answer: str, example: Example) -> bool:
        return self.coded.matches(answer, example)

    def sample(self, random: Random, count: int) -> list[Example]:
        return self.coded.sample(random, count)

    def splits(self, lengths: Sequence[int]) -> list[Split]:
        return self.coded.splits(lengths)


class CursorFileSettings(FileSettings):
    symbols: str = ""
    separators: str = ""
    stretch: int = pydantic.Field(default=1, ge=1, le=10_000)


class FileCursorTask(CursorTask, FileTask):
    """Each character of the rows is a symbol."""

    settings_type = CursorFileSettings
    settings: CursorFileSettings
    allows_empty_outputs = True
    takes_cursors = True

    def __init__(self, settings: CursorFileSettings | None = None) -> None:
        super().__init__(settings)
        self.symbol_ids = {symbol: token for token, symbol in enumerate(self.settings.symbols, EQUALS + 1)}
        self.separator_ids = self.tokens_of(self.settings.separators, self.settings.separators)
        self.stretch = self.settings.stretch

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return ("$", "=", *self.settings.symbols)

    @cached_property
    def form(self) -> Form:
        return Form(separators=tuple(self.settings.separators))

    def fields(self, text: str) -> list[Symbols]:
        parts = self.form.cut(tidied(text))
        if len(parts) <= len(self.separator_ids):
            raise RuleboundError(f"{quote(text)} lacks {quote(self.settings.separators[len(parts) - 1])}.")
        return list(parts)

    def sample(self, random: Random, count: int) -> list[Example]:
        return random.choices(self.rows, k=count)


def check_vocabulary(vocabulary: Sequence[str]) -> None:
    if len(vocabulary) > MAX_VOCABULARY:
        raise RuleboundError(
            f"Cursors take up to {MAX_VOCABULARY} tokens, and these problems have {len(vocabulary):,}."
        )
