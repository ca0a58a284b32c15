"""Running a model on a few fixed tokens, to see whether two models, or two states of one, give the same logits."""

from typing import Any

import torch
from torch import Tensor

from rulebound.nn.transformer import evaluating
from rulebound.pretrained.hooks import COORDINATES, NAME
from rulebound.structure.coordinates import Coordinates

_TOKENS, _LOGITS = 8, 32  # places, and about so many logits at each; few, since an adapter stores them all


def probe(model: Any, stride: int = 1) -> Tensor:
    """Some logits at each of a few tokens, whose position IDs are `stride` apart. No layout has to read them."""
    structure = getattr(model, NAME, None)
    length = min(_TOKENS, getattr(getattr(structure, "prior", None), "length", _TOKENS))
    places = torch.arange(length, device=model.device)[None]
    tokens = (7 * places + 3) % model.config.get_text_config().vocab_size
    more = {}
    if structure is not None:
        names, levels = structure.layout.segment_names, structure.layout.level_names
        ids = stride * places[..., None]
        more[COORDINATES] = Coordinates(tokens, 0 * places, ids.expand(-1, -1, len(levels)), names, levels, ids)
    # After a Trainer with mixed precision, accelerate's autocast stays wrapped around `forward`.
    forward = vars(model).get("_original_forward", model)
    with evaluating(model), torch.autocast("cuda" if places.is_cuda else "cpu", enabled=False):
        logits = forward(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=False, **more).logits[0]
    return logits[:, :: max(1, logits.shape[1] // _LOGITS)].float().cpu()


def agree(found: Tensor, expected: Tensor, dtype: torch.dtype) -> bool:
    """Whether they differ by no more than rounding in this type can explain."""
    share = 0.1 if dtype.itemsize < 4 else 0.002
    return found.shape == expected.shape and bool((found - expected).abs().max() <= share * expected.abs().max())
