"""Which of a model's parameters are no longer those of its checkpoint."""

import torch
from torch import Tensor, nn

_STAMP = "rulebound_checksum"
_ENTRIES_PER_CHUNK = 2**22


def stamp(model: nn.Module) -> None:
    """Take every parameter as it is now for the checkpoint's, unless it is marked."""
    for parameter in model.parameters():
        if not hasattr(parameter, _STAMP):
            setattr(parameter, _STAMP, _checksum(parameter))


def mark(parameter: Tensor) -> None:
    setattr(parameter, _STAMP, None)


def has_changed(parameter: Tensor) -> bool:
    """A copy or a cast counts as changed, which only makes an adapter larger."""
    return getattr(parameter, _STAMP, None) != _checksum(parameter)


def _checksum(parameter: Tensor) -> int:
    if parameter.is_meta:
        return 0
    bits = parameter.detach().flatten().view(torch.int16 if parameter.element_size() > 1 else torch.uint8)
    return sum(int(part.sum()) for part in bits.split(_ENTRIES_PER_CHUNK))
