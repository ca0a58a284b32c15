"""A task's problems in a pretrained model's tokens: one token for each symbol, so that columns exist."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pydantic
import torch
from jaxtyping import Int
from torch import Tensor

from rulebound.errors import RuleboundError, quote
from rulebound.pretrained.greedy import write_greedily
from rulebound.structure.coordinates import NO_TARGET, Coordinates
from rulebound.structure.example import Example
from rulebound.structure.format import BOUNDARY, EQUALS
from rulebound.structure.layout import Layout
from rulebound.structure.layouts.columns import ColumnLayout
from rulebound.structure.layouts.piecewise import ProductsLayout, SumsLayout
from rulebound.tasks.abilities import Codec
from rulebound.tasks.bases.padding import flush_right
from rulebound.tasks.registry import task_type
from rulebound.tasks.task import Task, blaming

_ROWS_PER_BATCH = 32  # decoded at once; more would be faster, with a larger key-value cache


class TokenLayout(Layout):
    """A task's layout over another vocabulary: the task's token i has the id `ids[i]` there."""

    kind: Literal["tokens"] = "tokens"
    inner: ColumnLayout | SumsLayout | ProductsLayout = pydantic.Field(discriminator="kind")
    ids: tuple[int, ...] = pydantic.Field(min_length=3)

    @property
    def segment_names(self) -> tuple[str, ...]:
        return self.inner.segment_names

    @property
    def level_names(self) -> tuple[str, ...]:
        return self.inner.level_names

    def locate(self, tokens: Int[Tensor, "batch length"]) -> Coordinates:
        known, own = (tokens[..., None] == tokens.new_tensor(self.ids)).max(-1)
        in_prompt = (own == EQUALS).cumsum(1) == 0
        if (foreign := in_prompt & ~known).any():
            row, place = foreign.nonzero()[0].tolist()
            raise RuleboundError(
                f"Token {place + 1} of row {row + 1} has the id {int(tokens[row, place])}, which is none of the task's "
                f"symbols. A tokenizer may merge digits, so encode problems with the Collator."
            )
        if in_prompt[:, -1].any() or (own[:, 0] != BOUNDARY).any():
            raise RuleboundError(
                "A row must start with $ and have a whole prompt, up to =. Encode it with the Collator."
            )
        # Whatever else a model writes takes a symbol's place.
        return self.inner.locate(own.masked_fill(~known, len(self.ids) - 1))

    def check_one_problem(self, tokens: Tensor, ignored: Tensor) -> None:
        """Refuse a row that holds another prompt among the tokens after its answer, which would be `ignored`."""
        opened = (ignored & (tokens == self.ids[BOUNDARY])).cumsum(1) > 0
        if (rows := (ignored & opened & (tokens == self.ids[EQUALS])).any(1)).any():
            raise RuleboundError(
                f"Row {int(rows.int().argmax()) + 1} holds several problems. Pass position_ids that start from 0 at "
                f"each, as DataCollatorWithFlattening makes them."
            )


class Collator:
    """Writes a task's problems in a pretrained model's tokens, one token for each symbol, and reads its answers.

    Pass it to a `Trainer` as `data_collator`, with rows that have an `input` and an `output`.

    Args:
        task: A bundled task's name, or a task object. Its tokens must stand in columns, as a `ColumnTask`'s do.
        tokenizer: The model's tokenizer. It needs a single token for each of the task's symbols.

    Attributes:
        layout: The task's layout over the tokenizer's ids, to give to `attach`. `layout.ids` are the ids that it uses.
        stop: The id of the token that ends an answer.
    """

    def __init__(self, task: str | Task, tokenizer: Any) -> None:
        made = task_type(task)() if isinstance(task, str) else task
        if not isinstance(made, Codec) or not isinstance(made.layout, ColumnLayout | SumsLayout | ProductsLayout):
            raise RuleboundError("A Collator needs a task whose tokens show its columns, such as a ColumnTask.")
        self.task = made
        ids = [_single_token(tokenizer, symbol) for symbol in made.vocabulary]
        if twice := [symbol for symbol, token in zip(made.vocabulary, ids, strict=True) if ids.count(token) > 1]:
            raise RuleboundError(f"The tokenizer gives {quote(twice[0])} and {quote(twice[1])} one id.")
        self.layout = TokenLayout(inner=made.layout, ids=tuple(ids))
        self.stop = ids[BOUNDARY]

    def __call__(self, rows: Sequence[Example | Mapping[str, str]]) -> dict[str, Tensor]:
        """`input_ids`, `attention_mask` and `labels`, with a loss on the answers only."""
        prompts, answers = [], []
        for index, row in enumerate(rows):
            with blaming(index):
                example = _example(row)
                prompt, shape = self.task.encode(example.input)
                prompts.append(prompt)
                answers.append(self.task.target(example, shape))
        batch = self._padded([prompt + answer for prompt, answer in zip(prompts, answers, strict=True)])
        labels = flush_right([[self.layout.ids[token] for token in answer] for answer in answers], NO_TARGET)
        missing = batch["input_ids"].shape[1] - labels.shape[1]
        return {**batch, "labels": torch.nn.functional.pad(labels, (missing, 0), value=NO_TARGET)}

    def prompts(self, inputs: Sequence[str]) -> dict[str, Tensor]:
        """Left-padded `input_ids` and `attention_mask` for `generate`, which should end at the id `stop`."""
        return self._padded([prompt for prompt, _ in self._encoded(inputs)])

    def predict(self, model: Any, inputs: Sequence[str]) -> list[str]:
        """Greedy answers over the model's whole vocabulary, as natural text. Stored generation settings are ignored."""
        if isinstance(inputs, str):
            raise RuleboundError("Give a list of inputs.")
        encoded, own = self._encoded(inputs), {token: index for index, token in enumerate(self.layout.ids)}
        # Only rows of one size share a batch. Otherwise a short one would have to write on, beyond its layout's end.
        alike: dict[tuple[int, int], list[int]] = defaultdict(list)
        for index, (prompt, shape) in enumerate(encoded):
            alike[len(prompt), self.task.room(shape)].append(index)
        answers = [""] * len(encoded)
        for (_, room), indices in alike.items():
            for start in range(0, len(indices), _ROWS_PER_BATCH):
                batch = indices[start : start + _ROWS_PER_BATCH]
                rows = [[self.layout.ids[token] for token in encoded[index][0]] for index in batch]
                written = write_greedily(model, rows, room, lambda _, tokens: tokens[-1] == self.stop)
                for index, row in zip(batch, written, strict=True):
                    answers[index] = self.task.read([own.get(token, EQUALS) for token in row], encoded[index][1])
        return answers

    def _encoded(self, inputs: Sequence[str]) -> list[tuple[list[int], Any]]:
        encoded = []
        for index, text in enumerate(inputs):
            with blaming(index):
                encoded.append(self.task.encode(text))
        return encoded

    def _padded(self, rows: Sequence[Sequence[int]]) -> dict[str, Tensor]:
        tokens = flush_right(rows, -1)
        return {"input_ids": torch.tensor(self.layout.ids)[tokens.clamp(min=0)], "attention_mask": (tokens >= 0).long()}


def _example(row: Example | Mapping[str, str]) -> Example:
    if not isinstance(row, Mapping):
        return Example(*row)
    if not {"input", "output"} <= row.keys():
        raise RuleboundError("a row needs an input and an output. In a Trainer, set remove_unused_columns=False.")
    return Example(str(row["input"]), str(row["output"]))


def _single_token(tokenizer: Any, symbol: str) -> int:
    token = tokenizer.convert_tokens_to_ids(symbol)
    ids = tokenizer.encode(symbol, add_special_tokens=False) if token in (None, tokenizer.unk_token_id) else [token]
    if len(ids) != 1 or ids[0] == tokenizer.unk_token_id:
        raise RuleboundError(f"The tokenizer has no single token for {quote(symbol)}. Add one with add_symbols.")
    return int(ids[0])
