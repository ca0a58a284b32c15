"""Greedy decoding along hardened cursors, in linear time and memory: each context goes through the weights once."""

from collections.abc import Sequence

import torch

from rulebound.decoding.parts import unknown_parts
from rulebound.nn.cursors import GRID
from rulebound.nn.transformer import Transformer
from rulebound.rules.cursors.reading import best_tokens, prior_of
from rulebound.rules.cursors.walker import Cursor, Walk
from rulebound.structure.format import BOUNDARY

_ROWS_AT_ONCE = 1024  # they share each call of the model; more would only take memory
_LARGEST_SCORE = 2**20  # in units of 1 / GRID; a sum of seven such is still exact in float32

Context = tuple[int, ...]


def why_not_walked(model: Transformer) -> str | None:
    """Why `Walk` and the model's contexts are not known to give what its forward pass gives, or None if they are."""
    for path, phrase in unknown_parts(model).items():
        return f"{f'its module `{path}`' if path else 'it'} is {phrase}"
    settings, cursors = model.settings, prior_of(model).cursors
    if len(model.blocks) > 1 or model.positions is not None or settings.embed_segments or not settings.causal:
        return "it is not a causal model of one layer, without positions or segments"
    if not cursors.hardened:
        return "its cursors are not hardened"
    for table in (cursors.around, cursors.bias, cursors.written, cursors.places):
        scores = table.detach() * GRID
        if (
            torch.finfo(table.dtype).bits < 32
            or not ((scores == scores.round()) & (scores.abs() < _LARGEST_SCORE)).all()
        ):
            return "its cursors' scores are not those that hardening leaves"
    return None


def open_cursors(model: Transformer) -> dict[int, Cursor]:
    """The cursors that some head reads, by their number."""
    prior = prior_of(model)
    tables = prior.cursors.around, prior.cursors.bias, prior.cursors.written, prior.cursors.places
    cursors = {}
    for number, heads in enumerate(prior.open.view(prior.cursors.count, -1).tolist()):
        if any(heads):
            around, bias, written, places = ((table[..., number] * GRID).round().long().tolist() for table in tables)
            cursors[number] = Cursor(around, bias, written, places, heads)
    return cursors


def open_heads(model: Transformer) -> list[int]:
    """All heads of the open cursors, in the order of a walk's context."""
    each = prior_of(model).cursors.states + 1
    is_open = prior_of(model).open.view(-1, each).any(1).repeat_interleave(each)
    return is_open.nonzero()[:, 0].tolist()


def widened(model: Transformer, contexts: Sequence[Context]) -> torch.Tensor:
    """A walk's contexts as the model takes them, with the heads of closed cursors too."""
    rows = torch.full((len(contexts), model.settings.heads + 1), -1)
    rows[:, [*open_heads(model), -1]] = torch.tensor(contexts)
    return rows


def write(model: Transformer, prompts: Sequence[Sequence[int]], limits: Sequence[int]) -> list[list[int]]:
    """The tokens after each prompt, up to and including the closing one, or up to its limit."""
    cursors = list(open_cursors(model).values())
    known: dict[Context, int] = {}
    answers: list[list[int]] = [[] for _ in prompts]
    for start in range(0, len(prompts), _ROWS_AT_ONCE):
        walks = {row: Walk(cursors, prompts[row]) for row in range(start, min(start + _ROWS_AT_ONCE, len(prompts)))}
        while walks:
            waiting = {row: _go_on(walk, answers[row], limits[row], known) for row, walk in walks.items()}
            walks = {row: walk for row, walk in walks.items() if waiting[row]}
            if new := list(dict.fromkeys(filter(None, waiting.values()))):
                known.update(zip(new, best_tokens(model, widened(model, new)).tolist(), strict=True))
    return answers


def _go_on(walk: Walk, answer: list[int], limit: int, known: dict[Context, int]) -> Context | None:
    """Write until the answer ends, or else return the first context that the model has not been asked about."""
    while len(answer) < limit:
        if (token := known.get(context := walk.context())) is None:
            return context
        answer.append(token)
        if token == BOUNDARY:
            break
        walk.advance(token)
    return None
