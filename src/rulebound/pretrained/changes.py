"""Which of a model's parameters are no longer those of its checkpoint."""

import hashlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

_STAMP = "rulebound_checksum"


def stamp(model: Any) -> None:
    """Take every parameter as it is now for the checkpoint's, unless it is marked or PEFT has made it."""
    for name, parameter in model.named_parameters():
        if not hasattr(parameter, _STAMP):
            setattr(parameter, _STAMP, None if is_pefts(name, model) else digest(parameter))


def mark(parameter: Tensor) -> None:
    setattr(parameter, _STAMP, None)


def is_marked(parameter: Tensor) -> bool:
    return getattr(parameter, _STAMP, "") is None


def unchanged_digest(tensor: Tensor) -> str | None:
    """None if the tensor may have changed. A copy or a cast counts as changed, which only makes an adapter larger."""
    stamped = getattr(tensor, _STAMP, None)
    return stamped if stamped is not None and stamped == digest(tensor) else None


def digest(tensor: Tensor) -> str:
    if tensor.is_meta:
        return ""
    return hashlib.sha256(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data).hexdigest()[:32]


def is_pefts(name: str, model: Any) -> bool:
    """PEFT keeps each of its tensors under the name of its adapter."""
    return not set(getattr(model, "peft_config", ())).isdisjoint(name.split("."))


def stored_form(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies on the CPU, since safetensors refuses tensors that share memory."""
    return {name: one.detach().to("cpu", copy=True).contiguous() for name, one in tensors.items()}
