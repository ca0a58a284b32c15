"""A look inside a model: its gates, its masks, and its attention on one short example."""

from contextlib import suppress
from random import Random
from typing import NamedTuple

import torch

from rulebound.analysis.inspection import token_names
from rulebound.blocks import Cell, Code, Heatmap, Table
from rulebound.errors import RuleboundError
from rulebound.nn.prior import Prior
from rulebound.nn.transformer import Transformer
from rulebound.runs.run import Run
from rulebound.structure.coordinates import POSITION
from rulebound.structure.example import Example
from rulebound.tasks.task import Task

_MAX_HEADS = 32  # each is a table or three pictures, and the page must stay small
_LEAST_WEIGHT = 0.005  # a smaller one would read 0.00
_MASK_INPUTS = 8  # enough to average out what is particular to one input, in one small batch
_MAX_MASK_TOKENS = 300  # a larger mask has more pairs than its picture has pixels


class Attention(NamedTuple):
    example: Example
    tokens: Table
    heads: list[Table]  # of the first `_MAX_HEADS`
    all_heads: int


def gates(prior: Prior, caption: str) -> Table:
    """The sigmoid of each relation's gate."""
    rows = []
    for layer, heads in enumerate(prior.gates.detach().sigmoid().tolist()):
        for head, values in enumerate(heads):
            cells = [
                Cell(f"{value:.3f}", value, shade=value) if is_open else Cell("removed", style="removed")
                for value, is_open in zip(values, prior.open[layer, head].tolist(), strict=True)
            ]
            rows.append([layer + 1, head + 1, *cells])
    return Table("", ["Layer", "Head", *prior.labels], rows, name="gates", caption=caption, style="gates")


def attention(model: Transformer, task: Task) -> Attention | None:
    """Attention on a short test problem with its right answer, or None if the position table is too small for any."""
    for example in task.short_examples():
        with suppress(RuleboundError):
            return _attend(model, task, example)
    return None


@torch.no_grad()
def _attend(model: Transformer, task: Task, example: Example) -> Attention:
    coordinates = model.hints.insert(task.locate([example]).to(next(model.parameters()).device))[0]
    weights = model.attention_weights(coordinates)[:, 0].flatten(0, 1).float().nan_to_num()
    texts, levels = list(map(Code, token_names(task, coordinates))), coordinates.levels[0]
    # A token's IDs are the rows that it reads from the position table. In a model without one they are its levels.
    ids, names = levels, coordinates.level_names
    if model.positions is not None:
        ids = model.positions.ids(coordinates)[0]
        names = names[: coordinates.id_levels] if model.positions.reads_levels else (POSITION,)
    rows = [["Segment", *(coordinates.segment_names[segment] for segment in coordinates.segments[0].tolist())]]
    rows += [[f"Position ID ({name})", *ids[:, level].tolist()] for level, name in enumerate(names)]
    if model.prior is not None and names != coordinates.level_names:
        for level, name in enumerate(coordinates.level_names):
            rows.append([f"Level for relations ({name})", *levels[:, level].tolist()])
    caption = "The tokens on which attention is shown"
    tokens = Table("", ["Token", *texts], rows, name="tokens", caption=caption, style="tokens", form="sideways")
    labels = [
        Cell(text, notes={"ID": Cell(",".join(map(str, own)))}) for text, own in zip(texts, ids.tolist(), strict=True)
    ]
    heads = [_head(*divmod(index, model.settings.heads), own, labels) for index, own in enumerate(weights[:_MAX_HEADS])]
    return Attention(example, tokens, heads, len(weights))


def _head(layer: int, head: int, weights: torch.Tensor, labels: list[Cell]) -> Table:
    """What is left of a row's weight falls on the sink."""
    columns, sink = [Cell(), *labels], (1 - weights.sum(1, keepdim=True)).clamp(min=0)
    if sink.max().item() >= _LEAST_WEIGHT:
        columns.append(Cell(notes={"note": Cell("sink")}))
        weights = torch.cat([weights, sink], dim=1)
    rows = [[label, *map(_weight, row)] for label, row in zip(labels, weights.tolist(), strict=True)]
    place = f"layer {layer + 1}, head {head + 1}"
    caption = f"Attention of {place}. Rows are queries and columns keys; weights under {_LEAST_WEIGHT} are left out."
    return Table(place.capitalize(), columns, rows, name=f"attention {place}", caption=caption, style="attention")


def _weight(value: float) -> Cell:
    return Cell(f"{round(value, 4):.2f}", round(value, 4), shade=value) if value >= _LEAST_WEIGHT else Cell()


@torch.no_grad()
def masks(run: Run) -> dict[str, list[Heatmap]]:
    """For each head its wanted pairs and, if the run's data is still at hand, its mean attention on training inputs."""
    wanted = run.mask
    if wanted is None or wanted.shape[-1] > _MAX_MASK_TOKENS:
        return {}
    maps = {"wanted pairs": wanted.float()}
    with suppress(RuleboundError):
        inputs = run.task.draw_batch(Random(0), _MASK_INPUTS).coordinates
        for title, model in (("attention at the start", run.untrained()), ("attention at the end", run.model)):
            maps[title] = model.attention_weights(inputs).mean(1)
    heads: dict[str, list[Heatmap]] = {}
    for index in range(min(_MAX_HEADS, wanted.shape[0] * wanted.shape[1])):
        layer, head = divmod(index, wanted.shape[1])
        place = f"Layer {layer + 1}, head {head + 1}"
        for title, weights in maps.items():
            values = weights[layer, head].nan_to_num().sqrt().tolist()
            heatmap = Heatmap(title, values, f"{title} {place}", f"{place}: {title}, on a square-root scale")
            heads.setdefault(place, []).append(heatmap)
    return heads
