"""Full masks as pictures, beside the attention at the start and the end of training."""

import base64
import io
from random import Random
from typing import NamedTuple

import torch
from matplotlib.image import imsave
from torch import Tensor

from rulebound.errors import RuleboundError
from rulebound.reporting.internals import MAX_HEADS
from rulebound.runs.run import Run

_ROWS = 8
_MAX_TOKENS = 300


class HeadPictures(NamedTuple):
    layer: int
    head: int
    images: dict[str, str]


@torch.no_grad()
def read_masks(run: Run) -> list[HeadPictures]:
    """Attention is the mean over a few training inputs, and is left out if the run's data is no longer at hand."""
    wanted = run.mask
    if wanted is None or wanted.shape[-1] > _MAX_TOKENS:
        return []
    maps = {"wanted pairs": wanted.float()}
    try:
        inputs = run.task.draw_batch(Random(0), _ROWS).coordinates
        for title, model in (("attention at the start", run.untrained()), ("attention at the end", run.model)):
            maps[title] = model.attention_weights(inputs).mean(1)
    except RuleboundError:
        pass
    heads = [(layer, head) for layer in range(wanted.shape[0]) for head in range(wanted.shape[1])][:MAX_HEADS]
    return [HeadPictures(*place, {title: _picture(one[place]) for title, one in maps.items()}) for place in heads]


def _picture(weights: Tensor) -> str:
    buffer = io.BytesIO()
    imsave(buffer, weights.nan_to_num().sqrt().numpy(), vmin=0, vmax=1, cmap="Blues", format="png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
