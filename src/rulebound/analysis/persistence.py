"""How much attention lies on the keys that a mask wants. It is the attention that is measured, not the gates."""

import torch
from torch import Tensor

from rulebound.nn.transformer import Transformer, evaluating
from rulebound.structure.coordinates import Coordinates


def wanted_mass(
    model: Transformer, coordinates: Coordinates, wanted: Tensor, layers: int | None = None
) -> dict[str, float]:
    """The mean over a batch and the constrained rows, and the worst such row: runs fail with a high mean.

    A row is constrained unless it wants only itself, or every key that it can see.
    """
    length = coordinates.length
    wanted = wanted[:layers, :, :length, :length].to(coordinates.tokens.device)
    own = torch.eye(length, dtype=torch.bool, device=wanted.device)
    visible = torch.ones_like(own).tril() if model.settings.causal else torch.ones_like(own)
    constrained = (wanted != own).any(-1) & (visible & ~wanted).any(-1)
    if not constrained.any():
        return {}
    with evaluating(model):
        mass = (model.attention_weights(coordinates)[:layers].mean(1) * wanted).sum(-1)[constrained]
    return {"wanted_mass": float(mass.mean()), "worst_row_mass": float(mass.min())}
