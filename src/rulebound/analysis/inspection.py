"""A model's attention and activations on one input, by layer and head."""

import reprlib
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import cast

import torch
from jaxtyping import Float
from torch import Tensor

from rulebound.errors import InputError, RuleboundError, quote
from rulebound.nn.ensemble import members_of
from rulebound.nn.transformer import Block, Transformer, evaluating
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.drawing import Svg, check_drawable, draw_grid
from rulebound.tasks.abilities import Codec, EnsembleTask
from rulebound.tasks.task import Task

MAX_WEIGHTS = 2**25
"""The most attention weights, over all layers and heads, that are held at once: 128 MiB."""


@dataclass(frozen=True, repr=False, eq=False)
class Inspection:
    """What a model computes on one input and its `answer`, as `Run.inspect` returns it.

    `tokens` and `segments` name the positions, and each position predicts the token after it. Layers and heads count
    from 0.

    - `attention` has a row of weights for each query. A row sums to 1 less what falls on the sink.
    - `head_outputs` is what each head read from the values, before the output projection. It is None for a class of
      attention that does not use that projection.
    - `residual` is the stream that enters the first layer, and then the stream that leaves each layer.

    ```python
    seen = run.inspect("653+49")
    seen.tokens[seen.attention[0, 1, -1].argmax()]  # where head 1 of layer 0 looks from the last token
    ```
    """

    answer: str
    tokens: list[str]
    segments: list[str]
    attention: Float[Tensor, "layers heads tokens tokens"]
    head_outputs: Float[Tensor, "layers heads tokens head_width"] | None
    residual: Float[Tensor, "stages tokens width"]

    def __repr__(self) -> str:
        layers, heads, tokens, _ = self.attention.shape
        return f"Inspection(answer={quote(self.answer)}, layers={layers}, heads={heads}, tokens={tokens})"

    def draw(self, layer: int = 0, head: int = 0) -> Svg:
        """One head's attention as the text of an SVG file, which a notebook shows as a picture."""
        _check_index("layer", layer, self.attention.shape[0])
        _check_index("head", head, self.attention.shape[1])
        check_drawable(len(self.tokens))
        weights, note = self.attention[layer, head].tolist(), "Rows are queries, and columns keys."
        return draw_grid(weights, self.tokens, self.segments, f"attention[{layer}, {head}]", note)


def inspect_model(model: Transformer, task: Task, text: str, answer: str | None, member: int) -> Inspection:
    if not isinstance(text, str) or not isinstance(answer, str | None):
        wrong = answer if isinstance(text, str) else text
        raise RuleboundError(f"inspect takes one input and at most one answer, as text; got {type(wrong).__name__}.")
    _check_index("member", member, len(members_of(model)))
    model = members_of(model)[member]
    task = task.member(member) if isinstance(task, EnsembleTask) else task
    with evaluating(model):
        _check_size(model, _prompt_length(task, text))  # before a long answer is decoded in vain
        try:
            coordinates, answer, names = task.row_read(model, text, answer)
        except InputError as error:
            raise RuleboundError(error.reason) from None
        coordinates = model.hints.insert(coordinates.to(model.device))[0]
        _check_size(model, coordinates.length)
        attention, head_outputs, residual = _record(model, coordinates)
    tokens = zip(coordinates.tokens[0].tolist(), token_names(task, coordinates), strict=True)
    segments = [coordinates.segment_names[segment] for segment in coordinates.segments[0].tolist()]
    return Inspection(answer, [names.get(*token) for token in tokens], segments, attention, head_outputs, residual)


def token_names(task: Task, coordinates: Coordinates) -> list[str]:
    """The names of the first row's tokens. Those beyond the vocabulary are index hints."""
    words = task.vocabulary
    return [words[one] if one < len(words) else f"h{one - len(words) + 1}" for one in coordinates.tokens[0].tolist()]


def _record(model: Transformer, coordinates: Coordinates) -> tuple[Tensor, Tensor | None, Tensor]:
    """One dense pass. A hardened model's sparse path skips only keys whose weight here is exactly 0."""
    streams: list[Tensor] = []
    mixed: list[Tensor] = []
    with ExitStack() as hooks:
        hooks.enter_context(model.blocks[0].register_forward_pre_hook(lambda _, given: streams.append(given[0][0])))
        for block in cast(list[Block], model.blocks):
            hooks.enter_context(block.register_forward_hook(lambda _, given, made: streams.append(made[0])))
            output = block.attention.output
            hooks.enter_context(output.register_forward_pre_hook(lambda _, given: mixed.append(given[0][0])))
        attention = model.attention_weights(coordinates)[:, 0]
    if len(mixed) != len(model.blocks):
        return attention, None, torch.stack(streams)
    return attention, torch.stack(mixed).unflatten(-1, (model.settings.heads, -1)).transpose(1, 2), torch.stack(streams)


def _prompt_length(task: Task, text: str) -> int:
    """0 if that is not known. What is wrong with a bad input is said when it is answered."""
    with suppress(RuleboundError):
        if isinstance(task, Codec):
            return len(task.encode(text)[0])
    return 0


def _count_heads(model: Transformer) -> int:
    return model.settings.layers * model.settings.heads


def _check_size(model: Transformer, tokens: int) -> None:
    if _count_heads(model) * tokens**2 > MAX_WEIGHTS:
        most = int((MAX_WEIGHTS / _count_heads(model)) ** 0.5)
        raise RuleboundError(
            f"inspect holds every pair of tokens for each of this model's {_count_heads(model)} heads, so it takes up "
            f"to {most:,} tokens with the answer, and this input has {tokens:,} or more. Use a shorter one."
        )


def _check_index(what: str, index: int, count: int) -> None:
    if not isinstance(index, int) or not 0 <= index < count:
        raise RuleboundError(f"{what} must be from 0 to {count - 1} for this model, not {reprlib.repr(index)}.")
