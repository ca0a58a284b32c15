"""A model's tensors as a difference from its base: those that are stored, a fingerprint of the rest, and the ties."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rulebound.errors import RuleboundError, quote
from rulebound.pretrained.changes import digest, mark, unchanged_digest
from rulebound.settings import Settings

_SAMPLED = 8  # entries of each base tensor: enough to tell a cast from other weights
_LARGEST_BUFFER = 2**16  # entries; frequencies are far smaller, and a stored mask would swell the adapter
_FAR_SETTINGS = re.compile("window|rope|rotary|position_embed|layer_types|attention_chunk|softcap")
"""Settings that may show only on long inputs, or only a little, and so can escape a probe."""


class Fingerprint(Settings):
    """A base tensor's hash, and a few of its entries, by which it is still known after a cast."""

    sha256: str
    dtype: str
    sample: tuple[float, ...]


class State(NamedTuple):
    """Of tensors that are tied, `stored` and `base` have only the first name."""

    stored: dict[str, Tensor]
    base: dict[str, Fingerprint]
    tied: Sequence[Sequence[str]]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def read_state(model: Any, rewritten: Sequence[Tensor] = ()) -> State:
    """`rewritten` are parameters that had left the checkpoint before they were stamped."""
    tensors, names = model.state_dict(keep_vars=True), defaultdict(list)
    for name, tensor in tensors.items():
        if tensor.is_meta:
            raise RuleboundError(f"{quote(name, 100)} is offloaded. Load the whole model to save an adapter.")
        names[id(tensor)].append(name)
    state = State({}, {}, [group for group in names.values() if len(group) > 1])
    for name, *_ in names.values():
        tensor = tensors[name]
        stays = not tensor.requires_grad and all(tensor is not other for other in rewritten)
        if stays and (known := unchanged_digest(tensor)) is not None:
            state.base[name] = Fingerprint(sha256=known, dtype=dtype_name(tensor.dtype), sample=_sample(tensor))
        else:
            state.stored[name] = tensor
    return state


def set_state(model: Any, state: State, cast: bool) -> None:
    """Give the model these tensors and ties, if its other tensors are the base's, or casts of them.

    No tensor's memory is written to, so a model that shares it is left alone. With `cast` they keep their types.
    """
    tensors = model.state_dict(keep_vars=True)
    groups = {name: [name] for name in (*state.stored, *state.base)} | {group[0]: list(group) for group in state.tied}
    if odd := set(tensors).symmetric_difference(name for group in groups.values() for name in group):
        raise RuleboundError(f"the tensor {quote(min(odd), 100)} does not fit this base model")
    for name, known in state.base.items():
        _check_base(name, tensors[name], known)
    taken = set()
    # The base's own tensors go first, so that where a tie is cut it is the stored side that gets a new parameter.
    for first in (*state.base, *state.stored):
        tensor = tensors[first]
        if id(tensor) in taken:
            tensor = nn.Parameter(tensor.detach().clone(), tensor.requires_grad)
        taken.add(id(tensor))
        if first in state.stored:
            replace_data(first, tensor, state.stored[first], cast)
        for name in groups[first]:
            module, _, attribute = name.rpartition(".")
            if tensors[name] is not tensor:
                setattr(model.get_submodule(module), attribute, tensor)


def replace_data(name: str, tensor: Tensor, new: Tensor, cast: bool) -> None:
    if tensor.shape != new.shape:
        raise RuleboundError(f"the tensor {quote(name, 100)} does not fit this base model")
    tensor.data = new.to(tensor.device, tensor.dtype if cast else new.dtype, copy=True)
    mark(tensor)


def set_named(model: Any, stored: Mapping[str, Tensor]) -> None:
    """Give the model some tensors, of which nothing else is known."""
    tensors = model.state_dict(keep_vars=True)
    for name, new in stored.items():
        if name not in tensors:
            raise RuleboundError(f"the tensor {quote(name, 100)} does not fit this base model")
        replace_data(name, tensors[name], new, cast=True)


def derived_buffers(model: Any) -> dict[str, Tensor]:
    """Small buffers that no checkpoint holds, such as RoPE's frequencies. Casting a model rounds them."""
    kept = model.state_dict().keys()
    return {
        name: buffer
        for name, buffer in model.named_buffers()
        if name not in kept and buffer.is_floating_point() and buffer.numel() <= _LARGEST_BUFFER
    }


def far_settings(model: Any) -> dict[str, Any]:
    settings = json.loads(model.config.get_text_config().to_json_string(use_diff=False))
    return {key: value for key, value in settings.items() if _FAR_SETTINGS.search(key)}


def check_settings(saved: Mapping[str, Any], found: Mapping[str, Any]) -> None:
    """Keys that only one side has come from another version of transformers."""
    for key in saved.keys() & found.keys():
        if isinstance(saved[key], dict) and isinstance(found[key], dict):
            check_settings(saved[key], found[key])
        elif saved[key] != found[key]:
            raise RuleboundError(
                f"it was made with {key} = {str(saved[key])[:80]}, and this base has {str(found[key])[:80]}. Load the "
                f"base with that setting, and pass it"
            )


def _sample(tensor: Tensor) -> tuple[float, ...]:
    places = torch.arange(_SAMPLED, device=tensor.device) * (tensor.numel() - 1) // (_SAMPLED - 1)
    return tuple(tensor.detach().flatten()[places].float().tolist()) if tensor.numel() else ()


def _check_base(name: str, tensor: Tensor, known: Fingerprint) -> None:
    if dtype_name(tensor.dtype) == known.dtype and digest(tensor) == known.sha256:
        return
    found, expected = torch.tensor(_sample(tensor)), torch.tensor(known.sample)
    is_cast = dtype_name(tensor.dtype) != known.dtype and found.shape == expected.shape
    if is_cast and torch.allclose(found, expected, rtol=torch.finfo(torch.bfloat16).eps, atol=1e-7):
        return
    raise RuleboundError(
        f"this is another base model than the adapter was made on: their {quote(name, 100)} differ. Pass the base with "
        f"the weights that it had when it was attached, or name its revision"
    )
