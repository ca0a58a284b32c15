"""The row that a model reads when it answers one input, for each way of answering."""

from collections.abc import Sequence
from functools import singledispatch
from typing import Any, NamedTuple

from rulebound.decoding.beam import search
from rulebound.errors import RuleboundError, quote
from rulebound.nn.readouts import Pointer
from rulebound.nn.transformer import Transformer
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.example import Example
from rulebound.tasks.bases.approximate import Approximate
from rulebound.tasks.bases.discovered import tidied
from rulebound.tasks.bases.generative import GenerativeTask
from rulebound.tasks.logic.proving import LogicTask
from rulebound.tasks.strings.text import Text
from rulebound.tasks.task import Task

_BEAM_MARGIN = 6.0


class Reading(NamedTuple):
    """One row, the text of its answer, and names for those tokens that the vocabulary does not name rightly."""

    coordinates: Coordinates
    answer: str
    names: dict[int, str]


@singledispatch
def reading(task: Task, model: Transformer, text: str, answer: str | None) -> Reading:
    """The row for an input and the given `answer`, or else the model's own. Its last token is never read."""
    answer = task.predict(model, [text])[0] if answer is None else answer
    return Reading(task.locate([Example(text, answer)])[:1, :], answer, {})


@reading.register
def _written(task: GenerativeTask, model: Transformer, text: str, answer: str | None) -> Reading:
    text = tidied(text) if task.from_file else text
    prompt, shape = task.encode(text)
    return _row(task, prompt, _answer_tokens(task, model, text, shape, answer), shape)


@reading.register
def _searched(task: Approximate, model: Transformer, text: str, answer: str | None) -> Reading:
    prompt, shape = task.encode(text)
    if answer is not None:
        if task.aligned(Example(text, answer)) is None:
            raise RuleboundError(f"the answer {quote(answer)} has a symbol that this model cannot write.")
        return _row(task, prompt, _answer_tokens(task, model, text, shape, answer), shape)
    layout, room, width = task.layout, task.room(shape), task.settings.beam
    [beams] = search(
        model, layout, [prompt], task.closing_token, [room], layout.allowed, width=width, margin=_BEAM_MARGIN
    )
    return _row(task, prompt, beams[0].tokens, shape)


@reading.register
def _proved(task: LogicTask, model: Transformer, text: str, answer: str | None) -> Reading:
    prompt, shape = task.encode(text, limited=not isinstance(model.readout, Pointer))
    row = _row(task, prompt, _answer_tokens(task, model, text, shape, answer), shape)
    return row._replace(names=dict(zip(shape.rows, shape.names, strict=True)))


@reading.register
def _continued(task: Text, model: Transformer, text: str, answer: str | None) -> Reading:
    written = _answer_tokens(task, model, text, None, answer)
    window = [*task.encode(text)[0], *written[:-1]][-task.settings.context :]
    return Reading(task._locate_rows([window], [None]), task.read(written, None), {})


def _answer_tokens(task: GenerativeTask, model: Transformer, text: str, shape: Any, answer: str | None) -> list[int]:
    if answer is None:
        return next(iter(task.write(model, [text])))[1]
    example = Example(text, answer)
    written = task.target(example, shape)
    if not task.matches(own := task.read(written, shape), example):
        raise RuleboundError(
            f"this task writes out its steps, which for {quote(text)} lead to {quote(own)}, not to {quote(answer)}. "
            f"Give that answer, or none."
        )
    return written


def _row(task: GenerativeTask, prompt: list[int], written: Sequence[int], shape: Any) -> Reading:
    return Reading(task._locate_rows([[*prompt, *written[:-1]]], [shape]), task.read(list(written), shape), {})
