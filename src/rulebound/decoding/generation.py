"""Greedy decoding of answers of any length, from prompts of any lengths."""

from collections.abc import Sequence

import torch

from rulebound.decoding.greedy import decode_cached
from rulebound.nn.transformer import Transformer
from rulebound.structure.layout import Layout


def generate(
    model: Transformer, layout: Layout, prompts: Sequence[Sequence[int]], stop: int, limit: int | Sequence[int]
) -> list[list[int]]:
    """The tokens that the model writes after each prompt, up to and including `stop`, and at most `limit`."""
    limits = [limit] * len(prompts) if isinstance(limit, int) else limit
    answers = []
    for prompt, most in zip(prompts, limits, strict=True):
        room = layout.locate(torch.tensor([[*prompt, *[prompt[-1]] * (most - 1)]]))
        answers += decode_cached(model, room, len(prompt), stop, layout=layout)
    return answers
