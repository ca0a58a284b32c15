"""Coupled positions and a prior's gates on a Hugging Face causal model.

A hook on the decoder locates the tokens and sends the result down to a registered attention function. Nothing is kept
between calls, so caches, beams and copies of the model need no care.
"""

import inspect
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface, Cache, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from rulebound.errors import RuleboundError
from rulebound.nn.attention import normalise
from rulebound.nn.prior import Prior
from rulebound.pretrained.changes import stamp
from rulebound.pretrained.sources import quietly
from rulebound.structure.coordinates import PADDING, Coordinates
from rulebound.structure.layout import Layout
from rulebound.structure.pattern import Pattern
from rulebound.structure.relation import Other

NAME = "rulebound"
_COORDINATES, _VIEW, _ATTACHED = "rulebound_coordinates", "rulebound_view", "rulebound_attached"


@dataclass(frozen=True)
class _View:
    """What one forward pass may see: its queries against the whole sequence."""

    prior: Prior
    pattern: Pattern


class Structure(nn.Module):
    """What `attach` adds to a model, as `model.rulebound`."""

    def __init__(self, layout: Layout, prior: Prior, coupled: bool, random_start: int, limit: int | None) -> None:
        super().__init__()
        self.layout, self.prior = layout, prior
        self.coupled, self.random_start, self.limit = coupled, random_start, limit

    def locate(self, tokens: Tensor, mask: Tensor | None) -> Coordinates:
        """The layout sees each row from its first token on, however the batch is padded."""
        mask = torch.ones_like(tokens) if mask is None else mask
        if not isinstance(mask, Tensor) or mask.shape != tokens.shape:
            raise RuleboundError(
                "A layout needs all tokens so far and a 2-D attention mask of their shape. So it cannot be used with "
                "a 4-D mask, with prefill_chunk_size, or with a cache outside generate()."
            )
        position = torch.arange(tokens.shape[1], device=tokens.device)
        leading = (mask.cumsum(1) == 0).sum(1, keepdim=True)
        located = self.layout.locate((tokens * (mask != 0)).gather(1, (position + leading) % len(position)))
        back = (position - leading) % len(position)
        levels = located.levels.gather(1, back[..., None].expand_as(located.levels)) * (mask != 0)[..., None]
        segments = located.segments.gather(1, back).masked_fill(mask == 0, PADDING)
        ids = levels[..., 0] if self.coupled else (mask.long().cumsum(1) - 1).clamp(min=0)
        return replace(located, tokens=tokens, segments=segments, levels=levels, position_ids=ids[..., None])

    def before_decoder(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tokens = _tokens(args[0] if args else kwargs.get("input_ids"), kwargs)
        coordinates = kwargs.pop(_COORDINATES, None) or self.locate(tokens, kwargs.get("attention_mask"))
        # The cache's keyword differs between releases, so it is found by its type.
        cached = sum(int(value.get_seq_length()) for value in kwargs.values() if isinstance(value, Cache))
        if cached + tokens.shape[1] != coordinates.length:
            raise RuleboundError(
                "A layout needs all tokens so far, and some are only in the cache. Use generate(), with the whole "
                "prompt and without prefill_chunk_size."
            )
        assert coordinates.position_ids is not None
        ids = coordinates.position_ids[:, cached:, 0]
        if self.training and self.random_start and not cached:
            ids = ids + torch.randint(self.random_start + 1, (len(ids), 1), device=ids.device) * (ids > 0)
        if self.coupled and (ids.min() < 0 or (self.limit is not None and ids.max() >= self.limit)):
            raise RuleboundError(
                f"This input needs position IDs from {int(ids.min())} to {int(ids.max())}, and the model takes 0 to "
                f"{(self.limit or 2**63) - 1}."
            )
        if kwargs.get("attention_mask") is None:
            # Without a mask, a repeated position ID would be taken for the start of another, packed sequence.
            kwargs["attention_mask"] = torch.ones_like(coordinates.tokens)
        pattern = self.prior.pattern(coordinates, coordinates.positions(cached), True)
        return args, {**kwargs, "position_ids": ids, _VIEW: _View(self.prior, pattern)}


def _tokens(tokens: Tensor | None, kwargs: dict[str, Any]) -> Tensor:
    if tokens is None or kwargs.get("inputs_embeds") is not None:
        raise RuleboundError("A layout reads tokens, so give input_ids and not inputs_embeds.")
    return tokens


class _Preparer:
    """Stands in for `prepare_inputs_for_generation`, which alone sees all tokens. Unlike a closure, it copies."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(type(self.model).prepare_inputs_for_generation.__get__(self.model))

    def __call__(self, input_ids: Tensor, *args: Any, **kwargs: Any) -> dict[str, Any]:
        coordinates = self.model.rulebound.locate(_tokens(input_ids, kwargs), kwargs.get("attention_mask"))
        inputs = type(self.model).prepare_inputs_for_generation(self.model, input_ids, *args, **kwargs)
        return {**inputs, _COORDINATES: coordinates.to(self.model.device)}


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, Tensor | None]:
    view: _View | None = kwargs.pop(_VIEW, None)
    if view is None and not getattr(module, _ATTACHED, False):
        # Another model that was built from the same config object.
        return sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)
    if view is None:
        raise RuleboundError(f"{type(module).__name__} is not given the layout, so this architecture is unsupported.")
    bias = view.prior.bias(view.pattern, module.layer_idx % len(view.prior.gates)).to(query)
    # A sliding window keeps the last keys, and a static cache has empty room after them.
    spare = key.shape[2] - bias.shape[3]
    bias = functional.pad(bias, (0, spare), value=-torch.inf) if spare > 0 else bias[..., -spare:]
    if attention_mask is not None:
        allowed = attention_mask if attention_mask.dtype == torch.bool else attention_mask == 0
        bias = torch.where(allowed, bias, -torch.inf)
    cap = kwargs.get("softcap")
    if not (bias.requires_grad or cap or kwargs.get("output_attentions")):
        return sdpa_attention_forward(module, query, key, value, bias, **kwargs)
    # The fused kernel gives no weights and no cap, and on CUDA it has crashed when only the bias needs a gradient.
    key, value = (part.repeat_interleave(query.shape[1] // part.shape[1], 1) for part in (key, value))
    scores = query @ key.mT * (kwargs.get("scaling") or query.shape[3] ** -0.5)
    scores = (scores / cap).tanh() * cap if cap else scores
    weights = normalise((scores + bias).float(), None).to(value.dtype)
    return (functional.dropout(weights, kwargs.get("dropout", 0.0)) @ value).transpose(1, 2).contiguous(), weights


def unwrapped(model: Any) -> Any:
    """The transformers model inside a PEFT one."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def attach(
    model: Any, layout: Layout, prior: Prior | None = None, *, coupled: bool = True, random_start: int = 0
) -> Any:
    """Give a causal model a layout over its token ids, and gates. It is changed in place, and returned.

    If `coupled`, the layout's first level replaces the positions. In training, a row's IDs above 0 move up by at most
    `random_start`. The prior has the model's numbers of layers and of query heads, or 1 of either to share the gates.
    """
    base = unwrapped(model)
    _check_model(base)
    if not isinstance(layout, Layout) or not isinstance(prior, Prior | None) or random_start < 0:
        raise RuleboundError("attach takes a model, a rulebound.Layout, a Prior or None, and no negative random_start.")
    config = base.config.get_text_config()
    prior = Prior([Other()], heads=1).requires_grad_(False) if prior is None else prior
    layers, heads = prior.gates.shape[:2]
    if layers not in (1, config.num_hidden_layers) or heads not in (1, config.num_attention_heads):
        raise RuleboundError(
            f"The prior has gates for (layers, heads) = {(layers, heads)}, but the model has "
            f"{(config.num_hidden_layers, config.num_attention_heads)}."
        )
    AttentionInterface.register(NAME, _attend)
    AttentionMaskInterface.register(NAME, sdpa_mask)
    with quietly():
        base.set_attn_implementation(NAME)
    if base.config._attn_implementation != NAME:
        raise RuleboundError(
            f"{type(base).__name__} has attention of its own, which takes no gates. It is unsupported."
        )
    limit = getattr(config, "max_position_embeddings", None)
    stamp(base)
    for module in base.modules():
        setattr(module, _ATTACHED, True)
    base.rulebound = Structure(layout, prior.to(base.device), coupled, random_start, limit).train(base.training)
    # PEFT calls the outer model's forward directly, which would skip a hook there.
    base.base_model.register_forward_pre_hook(base.rulebound.before_decoder, with_kwargs=True)
    base.prepare_inputs_for_generation = _Preparer(base)
    return model


def _check_model(model: Any) -> None:
    name = type(model).__name__
    causal = isinstance(model, PreTrainedModel) and model.can_generate() and not model.config.is_encoder_decoder
    if not causal or model.base_model is model or hasattr(model.config, "vision_config"):
        raise RuleboundError(f"attach needs a causal language model of text alone, and {name} is none.")
    if hasattr(model, NAME):
        raise RuleboundError("This model has a layout already. Load it afresh to attach another.")
    if any(hasattr(module, "sinks") for module in model.modules()):
        raise RuleboundError(f"{name} has attention sinks, which are not supported.")
    if any(
        kind not in ("full_attention", "sliding_attention") for kind in getattr(model.config, "layer_types", None) or ()
    ):
        raise RuleboundError(f"{name} has layers other than full or sliding attention, which are not supported.")
