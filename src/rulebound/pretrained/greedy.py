"""Greedy decoding with a cache, whatever generation settings a model has stored."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from transformers import GenerationConfig, StoppingCriteriaList

from rulebound.nn.transformer import evaluating
from rulebound.pretrained.sources import quietly, unwrapped
from rulebound.tasks.bases.padding import flush_right


def write_greedily(
    model: Any, prompts: Sequence[Sequence[int]], room: int, is_done: Callable[[int, list[int]], bool]
) -> list[list[int]]:
    """What the model writes after each prompt, until `is_done` says so of its number and those tokens."""
    padded = flush_right(prompts, -1).to(model.device)
    written: list[list[int] | None] = [None] * len(prompts)

    def ends(tokens: Tensor, *_: Any, **__: Any) -> Tensor:
        for number, row in enumerate(tokens[:, padded.shape[1] :].tolist()):
            if written[number] is None and (len(row) == room or is_done(number, row)):
                written[number] = row
        return tokens.new_tensor([row is not None for row in written]).bool()

    base = unwrapped(model)
    # `generate` fills every setting that its caller leaves out from the stored ones, so those are put aside.
    stored, base.generation_config = base.generation_config, GenerationConfig()
    try:
        with evaluating(model), quietly():
            base.generate(
                input_ids=padded.clamp(min=0),
                attention_mask=(padded >= 0).long(),
                generation_config=GenerationConfig(max_new_tokens=room, use_cache=True),
                stopping_criteria=StoppingCriteriaList([ends]),
            )
    finally:
        base.generation_config = stored
    return [row or [] for row in written]
