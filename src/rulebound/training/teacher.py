"""A PSL program as the teacher of an ordinary transformer. It plays no part once training is over.

Each production that looks at another cell gets a head, which is trained to look where the production did. ALTA (Shaw et
al., arXiv 2410.18077) supervises the residual stream with a program's trace; this supervises only the pointing.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from random import Random
from typing import Any, cast

import torch
from torch import Tensor

from rulebound import psl
from rulebound.errors import RuleboundError, quote
from rulebound.nn.attention import Attention
from rulebound.nn.transformer import Block, Transformer
from rulebound.psl.backends.engine import Engine
from rulebound.psl.ir import STOP
from rulebound.psl.lessons import lessons, seats, unrolled
from rulebound.structure.coordinates import NO_TARGET, PADDING
from rulebound.tasks.task import Batch, Task
from rulebound.training.recipe import Recipe

_MARKS = 2  # the tokens below this one open, close and pad a row in every layout, and are no cells
_TRIED = 50  # problems on which a program is tried before training; enough to meet each kind of row
_LEAST_SOLVED = 0.5  # a program that fails on most problems was written for another task


class Teacher:
    """Gives a batch's choices of keys, and the loss on them. While it `guides`, heads read the chosen keys."""

    def __init__(self, recipe: Recipe, task: Task) -> None:
        _check_settings(recipe, task)
        self.settings = recipe.teacher
        self.engine = cast(Engine, psl.compile(self.settings.program))
        self.steps = unrolled(self.engine.program, self.settings.rounds)
        self.seats = seats(self.steps, recipe.model.heads)
        self.names = task.vocabulary
        self.shape = (recipe.model.layers, recipe.model.heads)
        self.guides = False
        if not self.seats:
            raise RuleboundError("teacher.program: no production looks at another cell, so there is nothing to teach.")
        if (needed := 1 + max(seat.layer for seat in self.seats.values())) > recipe.model.layers:
            raise RuleboundError(
                f"teacher.program: with model.heads = {recipe.model.heads}, this program needs {needed} layers. "
                f"Set model.layers to at least that."
            )
        self._check_answers(task)

    def _check_answers(self, task: Task) -> None:
        examples = [task.sample(Random(f"teacher/{number}"), 1)[0] for number in range(_TRIED)]
        taught = (self.keys(task.batch(examples)) != NO_TARGET).movedim(1, 0).flatten(1).any(1).tolist()
        if sum(taught) >= _LEAST_SOLVED * _TRIED:
            return
        missed = examples[taught.index(False)]
        hint = "`rulebound psl run` shows what it writes."
        if cut := next((one for one in examples if STOP in one.output.rstrip()[:-1]), None):
            hint = f"No program can write a '{STOP}' inside an answer, as in {quote(cut.output)}."
        raise RuleboundError(
            f"teacher.program: {self.settings.program} gives the task's answer to {sum(taught)} of {_TRIED} problems. "
            f"For {quote(missed.input, 200)} it should write {quote(missed.output, 200)}, a symbol at a time, and end "
            f"with '{STOP}'. {hint}"
        )

    def keys(self, batch: Batch) -> Tensor:
        """The key that each head should choose: (layers, rows, heads, queries). One past the last is the sink.

        A row whose answer is not the program's gets no lessons. The program's '.' may stand for the closing token.
        """
        tokens, targets = batch.coordinates.tokens.tolist(), batch.targets.tolist()
        present = (batch.coordinates.segments != PADDING).tolist()
        length = batch.coordinates.length
        prompts, answers, places = [], [], []
        for row, shown, wanted in zip(tokens, present, targets, strict=True):
            emitting = [place for place, token in enumerate(wanted, length - len(wanted)) if token != NO_TARGET]
            holding = [place for place in range(emitting[0] + 1) if shown[place] and row[place] >= _MARKS]
            prompts.append([self.names[row[place]] for place in holding])
            answers.append([self.names[token] if token >= _MARKS else STOP for token in wanted if token != NO_TARGET])
            places.append((holding + emitting[1:], emitting))
        found = []
        for row, (written, choices) in enumerate(self.engine.choices(prompts, max(map(len, answers)))):
            if written != answers[row]:
                continue
            holding, emitting = places[row]
            for step, cell, emits, chosen in lessons(self.engine.program, self.steps, choices, len(prompts[row])):
                query = emitting[cell - len(prompts[row]) + 1] if emits else holding[cell]
                layer, head = self.seats[step]
                found.append((layer, row, head, query, length if chosen is None else holding[chosen]))
        keys = torch.full((self.shape[0], len(tokens), self.shape[1], length), NO_TARGET)
        *where, key = torch.tensor(found, dtype=torch.long).view(-1, 5).T
        return keys.index_put_(tuple(where), key).to(batch.targets.device)

    @contextmanager
    def watching(self, model: Transformer, batch: Batch) -> Iterator[list[Tensor]]:
        """While the model reads the batch, collect each taught layer's loss."""
        losses: list[Tensor] = []
        with ExitStack() as hooks:
            for block, keys in zip(model.blocks, self.keys(batch), strict=True):
                watch = partial(self._watch, keys, losses)
                hooks.enter_context(cast(Block, block).attention.register_forward_pre_hook(watch, with_kwargs=True))
            yield losses

    def _watch(
        self, keys: Tensor, losses: list[Tensor], attention: Attention, given: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        hidden, bias, *rest = given
        keys = keys[..., -named["queries"].shape[1] :]
        taught = keys != NO_TARGET
        scores = attention.scores(hidden, bias, named["queries"], named["angles"])
        total = torch.nn.functional.cross_entropy(scores[taught], keys[taught], reduction="sum")
        losses.append(self.settings.weight * total / taught.sum().clamp(min=1))
        if self.guides:
            others = keys[..., None] != torch.arange(hidden.shape[1], device=keys.device)
            bias = torch.where(taught[..., None] & others, -torch.inf, bias)
        return (hidden, bias, *rest), named


def _check_settings(recipe: Recipe, task: Task) -> None:
    """A lesson names a key by its place in the row, so every row must be read whole, as it was drawn."""
    model, training = recipe.model, recipe.training
    if task.from_file or training.rule or not task.has_token_loss():
        raise RuleboundError(
            "teacher.program needs a task that draws its problems and writes its answers token by token, such as a "
            "TextTask. It cannot teach a file of examples."
        )
    needs = {
        "model.null_key = true, which a head chooses where its production finds no cell": model.null_key,
        'model.attention = "softmax" and a model.sharpness above 0': model.attention == "softmax" and model.sharpness,
        "prior.enabled = false": not recipe.prior.enabled,
        "no decoys and no index hints": not (recipe.positions.decoys or recipe.positions.kind.hinted),
        'training.draw = "host" and training.compile = false': training.draw == "host" and not training.compile,
    }
    if missing := [need for need, holds in needs.items() if not holds]:
        advice = " Start from a recipe without a prior, such as vanilla." if recipe.prior.enabled else ""
        raise RuleboundError(f"teacher.program needs {'; and '.join(missing)}.{advice}")
