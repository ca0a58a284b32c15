"""Decoding a transducer's trace in time that is linear and small: each context goes through the weights only once."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from rulebound.decoding.parts import unknown_parts
from rulebound.nn.prior import Prior
from rulebound.nn.transformer import TokenEmbedder, Transformer, evaluating
from rulebound.rules.transducer.trace_layout import Cell, Context, TraceLayout, Written
from rulebound.structure.format import BOUNDARY

_CONTEXTS_PER_BATCH = 4096  # bounds memory; a context is only a few tokens


def why_not_by_contexts(model: Transformer, layout: TraceLayout) -> str | None:
    """Why a model's outputs are not known to depend on a `Context` alone, or None if they are."""
    for path, phrase in unknown_parts(model).items():
        return f"{f'its module `{path}`' if path else 'it'} is {phrase}"
    if len(model.blocks) > 1 or model.positions is not None or not model.settings.causal:
        return "it is not a causal model of one layer without positions"
    if type(model.prior) is not Prior or list(model.prior.relations) != layout.relations():
        return "its prior has other relations than a trace needs"
    if type(model.embedder) is not TokenEmbedder or type(model.readout) is not torch.nn.Linear:
        return "it has another embedder or readout than a table of tokens"
    return None


def context_logits(model: Transformer, layout: TraceLayout, contexts: Sequence[Context]) -> Tensor:
    device = next(model.parameters()).device
    batches = (contexts[start : start + _CONTEXTS_PER_BATCH] for start in range(0, len(contexts), _CONTEXTS_PER_BATCH))
    with evaluating(model):
        return torch.cat([model(layout.cut_out(batch).to(device), last=1)[:, 0] for batch in batches]).cpu()


class TraceDecoder:
    """Gives the step that a model writes greedily after a move and a cell, for `TraceLayout.walk`.

    When a move is first met, the weights are asked about it with all the `cells` of the inputs at once.
    """

    def __init__(self, model: Transformer, layout: TraceLayout, cells: Iterable[Cell]) -> None:
        self.model = model
        self.layout = layout
        self.cells = sorted(cells)
        self._steps: dict[int, dict[Cell, Written]] = {}

    def step(self, move: int, cell: Cell) -> Written:
        if move not in self._steps:
            self._steps[move] = self._decode(move)
        return self._steps[move][cell]

    def _decode(self, move: int) -> dict[Cell, Written]:
        steps: dict[Cell, Written] = dict.fromkeys(self.layout.in_sight(move, self.cells), ())
        while open_cells := [cell for cell, written in steps.items() if not is_whole(self.layout, written)]:
            logits = context_logits(self.model, self.layout, [Context(move, cell, steps[cell]) for cell in open_cells])
            for cell, token in zip(open_cells, logits.argmax(-1).tolist(), strict=True):
                steps[cell] += (token,)
        return steps


def is_whole(layout: TraceLayout, written: Written) -> bool:
    """Whether a step has ended, or is longer than any step of the rule."""
    return bool(written) and (written[-1] == BOUNDARY or written[-1] in layout.moves or len(written) > layout.places)
