"""A look inside a model: its gates, and its attention on one short example."""

from contextlib import suppress
from dataclasses import dataclass

import torch

from rulebound.analysis.inspection import token_names
from rulebound.errors import RuleboundError
from rulebound.nn.prior import Prior
from rulebound.nn.transformer import Transformer
from rulebound.structure.coordinates import POSITION, Coordinates
from rulebound.structure.example import Example
from rulebound.tasks.task import Task

MAX_HEADS = 32


@dataclass(frozen=True)
class HeadGates:
    """The sigmoid of each relation's gate, or None where the gate was removed."""

    layer: int
    head: int
    values: list[float | None]


@dataclass(frozen=True)
class Token:
    """`ids` are the rows it reads from the position table; in a model without one they are its `levels`."""

    text: str
    segment: str
    ids: list[int]
    levels: list[int]


@dataclass(frozen=True)
class HeadWeights:
    """A row of weights per query, and what is left of each row for the sink."""

    layer: int
    head: int
    rows: list[list[float]]
    sink: list[float]


@dataclass(frozen=True)
class AttentionExample:
    example: Example
    tokens: list[Token]
    id_names: tuple[str, ...]
    level_names: tuple[str, ...]
    heads: list[HeadWeights]
    heads_left_out: int


def read_gates(prior: Prior) -> list[HeadGates]:
    values = prior.gates.detach().sigmoid().tolist()
    is_open = prior.open.tolist()
    return [
        HeadGates(layer, head, [value if is_open[layer][head][index] else None for index, value in enumerate(row)])
        for layer, rows in enumerate(values)
        for head, row in enumerate(rows)
    ]


def read_attention(model: Transformer, task: Task) -> AttentionExample | None:
    """Attention on a short test problem with its right answer, or None if the position table is too small for any."""
    for example in task.short_examples():
        with suppress(RuleboundError):
            return _attend(model, task, example)
    return None


@torch.no_grad()
def _attend(model: Transformer, task: Task, example: Example) -> AttentionExample:
    coordinates = task.locate([example]).to(next(model.parameters()).device)
    coordinates = model.hints.insert(coordinates)[0]
    weights = model.attention_weights(coordinates)[:, 0].flatten(0, 1).float().nan_to_num()
    heads = [
        HeadWeights(*divmod(index, model.settings.heads), rows.tolist(), (1 - rows.sum(1)).clamp(min=0).tolist())
        for index, rows in enumerate(weights[:MAX_HEADS])
    ]
    absolute = model.positions is not None and not model.positions.reads_levels
    id_names = (
        (POSITION,)
        if absolute
        else coordinates.level_names[: None if model.positions is None else coordinates.id_levels]
    )
    tokens = _tokens(model, task, coordinates)
    return AttentionExample(example, tokens, id_names, coordinates.level_names, heads, len(weights) - len(heads))


def _tokens(model: Transformer, task: Task, coordinates: Coordinates) -> list[Token]:
    read = coordinates.levels if model.positions is None else model.positions.ids(coordinates)
    columns = (values[0].tolist() for values in (coordinates.segments, read, coordinates.levels))
    return [
        Token(text, coordinates.segment_names[segment], ids, levels)
        for text, segment, ids, levels in zip(token_names(task, coordinates), *columns, strict=True)
    ]
