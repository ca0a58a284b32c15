"""How a layout and a prior reach a Hugging Face model's attention.

A hook on the decoder locates the tokens and sends the result down to a registered attention function. Nothing is kept
between calls, so caches, beams and copies of the model need no care.
"""

import inspect
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.hooks import RemovableHandle
from transformers import Cache
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from rulebound.errors import RuleboundError
from rulebound.nn.attention import normalise
from rulebound.nn.kernels import without_cudnn
from rulebound.nn.prior import Prior
from rulebound.pretrained.collating import TokenLayout
from rulebound.pretrained.packing import Piece, counted, only_count, packed_pieces
from rulebound.structure.coordinates import PADDING, Coordinates
from rulebound.structure.layout import Layout
from rulebound.structure.pattern import Pattern

NAME = "rulebound"
COORDINATES, VIEW, ATTACHED = "rulebound_coordinates", "rulebound_view", "rulebound_attached"


@dataclass(frozen=True)
class View:
    """What one forward pass may see: its queries against the whole sequence. `layers` notes those that have used it."""

    prior: Prior
    pattern: Pattern
    layers: set[int] = field(default_factory=set)


class Structure(nn.Module):
    """What `attach` adds to a model, as `model.rulebound`."""

    hook: RemovableHandle
    stock_attention: str

    def __init__(self, layout: Layout, prior: Prior, coupled: bool, random_start: int, limit: int | None) -> None:
        super().__init__()
        self.layout, self.prior = layout, prior
        self.coupled, self.random_start, self.limit = coupled, random_start, limit
        self.knows_peft = False
        # The tuple keeps the model from being registered as a part of its own part.
        self.owner: tuple[Any, ...] = ()

    def locate(self, tokens: Tensor, mask: Tensor | None) -> Coordinates:
        """The layout sees each row from its first token on, however the batch is padded."""
        mask = _checked_mask(tokens, mask)
        position = torch.arange(tokens.shape[1], device=tokens.device)
        leading = (mask.cumsum(1) == 0).sum(1, keepdim=True)
        located = self.layout.locate((tokens * (mask != 0)).gather(1, (position + leading) % len(position)))
        back = (position - leading) % len(position)
        levels = located.levels.gather(1, back[..., None].expand_as(located.levels)) * (mask != 0)[..., None]
        segments = located.segments.gather(1, back).masked_fill(mask == 0, PADDING)
        ids = levels[..., 0] if self.coupled else counted(mask)
        return replace(located, tokens=tokens, segments=segments, levels=levels, position_ids=ids[..., None])

    def before_decoder(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._check_owner()
        if len(args) > 1:
            raise RuleboundError("A layout needs all arguments but the tokens by name, as in attention_mask=mask.")
        tokens, mask = _tokens(args[0] if args else kwargs.get("input_ids"), kwargs), kwargs.get("attention_mask")
        # The cache's keyword differs between releases, so it is found by its type.
        cached = sum(int(value.get_seq_length()) for value in kwargs.values() if isinstance(value, Cache))
        coordinates: Coordinates | None = kwargs.pop(COORDINATES, None)
        if cached + tokens.shape[1] != (tokens.shape[1] if coordinates is None else coordinates.length):
            raise RuleboundError(
                "A layout needs all tokens so far, and some are only in the cache. Use generate(), with the whole "
                "prompt and without prefill_chunk_size."
            )
        if coordinates is not None:
            ids, pattern = self._see(coordinates, cached)
            ids = ids if self.coupled or kwargs.get("position_ids") is None else kwargs["position_ids"]
        else:
            ids, pattern = self._see_rows(tokens, _checked_mask(tokens, mask), kwargs)
        if mask is None:
            # Without a mask, a repeated position ID would be taken for the start of another, packed sequence.
            kwargs["attention_mask"] = tokens.new_ones(len(tokens), cached + tokens.shape[1])
        return args, {**kwargs, "position_ids": ids, VIEW: View(self.prior, pattern)}

    def _see_rows(self, tokens: Tensor, mask: Tensor, arguments: dict[str, Any]) -> tuple[Tensor, Pattern]:
        if (pieces := packed_pieces(arguments, mask)) is not None:
            return self._see_packed(tokens, mask, pieces)
        coordinates = self._locate_one_problem(tokens, mask)
        ids, pattern = self._see(coordinates, 0)
        return (arguments["position_ids"] if self.takes_ids(arguments, mask) else ids), pattern

    def takes_ids(self, arguments: dict[str, Any], mask: Tensor) -> bool:
        """Whether the caller has position IDs that say more than the tokens' order, and so must be used."""
        if (ids := arguments.get("position_ids")) is None or only_count(ids, mask):
            return False
        if self.coupled:
            raise RuleboundError(
                "The layout gives the positions, so these position_ids would be lost. Leave them out, and also "
                "prefill_chunk_size, which makes such IDs. To use your own, attach with coupled=False."
            )
        return True

    def _locate_one_problem(self, tokens: Tensor, mask: Tensor) -> Coordinates:
        coordinates = self.locate(tokens, mask)
        if isinstance(self.layout, TokenLayout):
            self.layout.check_one_problem(tokens, (coordinates.segments == PADDING) & (mask != 0))
        return coordinates

    def _see_packed(self, tokens: Tensor, mask: Tensor, pieces: list[Piece]) -> tuple[Tensor, Pattern]:
        """Each problem gets the IDs and the pattern that it has alone, and sees no other."""
        ids = torch.zeros_like(tokens)
        relations = tokens.new_full((*tokens.shape, tokens.shape[1]), self.prior.gates.shape[2])
        for row, span in pieces:
            own = tokens[row, None, span]
            try:
                coordinates = self._locate_one_problem(own, mask[row, None, span])
            except RuleboundError as error:
                if (tokens[row, span.start :] == own[0, 0]).all():  # TRL fills a row up with pads, and gives no mask
                    continue
                place = f"Packed row {row + 1}, from token {span.start + 1} on"
                raise RuleboundError(f"{place}: {error} Packing must keep each problem whole.") from None
            found, pattern = self._see(coordinates, 0)
            ids[row, span], relations[row, span, span] = found[0], pattern.relations[0]
        return ids, Pattern(relations)

    def _see(self, coordinates: Coordinates, cached: int) -> tuple[Tensor, Pattern]:
        assert coordinates.position_ids is not None
        ids = coordinates.position_ids[:, cached:, 0]
        if self.training and self.random_start and not cached:
            ids = ids + torch.randint(self.random_start + 1, (len(ids), 1), device=ids.device) * (ids > 0)
        if self.coupled and (ids.min() < 0 or (self.limit is not None and ids.max() >= self.limit)):
            raise RuleboundError(
                f"This input needs position IDs from {int(ids.min())} to {int(ids.max())}, and the model takes 0 to "
                f"{(self.limit or 2**63) - 1}."
            )
        return ids, self.prior.pattern(coordinates, coordinates.positions(cached), True)

    def _check_owner(self) -> None:
        (model,) = self.owner
        if model.config._attn_implementation != NAME:
            raise RuleboundError(
                f"The model's attention was set to {model.config._attn_implementation} after attach, perhaps through "
                f"a config that it shares, so the gates would be skipped. Detach it, and attach again."
            )
        if isinstance(self.layout, TokenLayout) and max(self.layout.ids) >= model.config.vocab_size:
            raise RuleboundError(
                f"The task uses the token {max(self.layout.ids)}, and the model has {model.config.vocab_size} rows. Is "
                f"the tokenizer this model's? To add tokens to both, use add_symbols."
            )
        if self.training and not self.knows_peft and _has_peft(model):
            raise RuleboundError(
                "PEFT was added after attach, or without get_peft_model. So it may have frozen the gates, and a "
                "Trainer's checkpoints would not hold them. Call get_peft_model first, and attach to its result."
            )


def _has_peft(model: Any) -> bool:
    """Merging takes PEFT's layers away, and may leave its settings."""
    return hasattr(model, "peft_config") and any(type(one).__module__.startswith("peft.") for one in model.modules())


def _checked_mask(tokens: Tensor, mask: Tensor | None) -> Tensor:
    mask = torch.ones_like(tokens) if mask is None else mask
    if not isinstance(mask, Tensor) or mask.shape != tokens.shape:
        raise RuleboundError(
            "A layout needs all tokens so far and a 2-D attention mask of their shape. So it cannot be used with "
            "a 4-D mask, with prefill_chunk_size, or with a cache outside generate()."
        )
    return mask


def _tokens(tokens: Tensor | None, kwargs: dict[str, Any]) -> Tensor:
    if tokens is None or kwargs.get("inputs_embeds") is not None:
        raise RuleboundError("A layout reads tokens, so give input_ids and not inputs_embeds.")
    return tokens


class Preparer:
    """Stands in for `prepare_inputs_for_generation`, which alone sees all tokens. Unlike a closure, it copies."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(type(self.model).prepare_inputs_for_generation.__get__(self.model))

    def __call__(self, input_ids: Tensor, *args: Any, **kwargs: Any) -> dict[str, Any]:
        inputs = type(self.model).prepare_inputs_for_generation
        if (structure := getattr(self.model, NAME, None)) is None:  # PEFT keeps this object beyond `detach`
            return inputs(self.model, input_ids, *args, **kwargs)
        mask = _checked_mask(_tokens(input_ids, kwargs), kwargs.get("attention_mask"))
        coordinates = structure.locate(input_ids, mask)
        structure.takes_ids(kwargs, mask)
        return {**inputs(self.model, input_ids, *args, **kwargs), COORDINATES: coordinates.to(self.model.device)}


def attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, Tensor | None]:
    view: View | None = kwargs.pop(VIEW, None)
    if view is None and not getattr(module, ATTACHED, False):
        # Another model that was built from the same config object.
        return sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)
    if view is None:
        raise RuleboundError(f"{type(module).__name__} is not given the layout")
    view.layers.add(module.layer_idx)
    bias = view.prior.bias(view.pattern, module.layer_idx % len(view.prior.gates)).to(query)
    # A sliding window keeps the last keys, and a static cache has empty room after them.
    spare = key.shape[2] - bias.shape[3]
    bias = functional.pad(bias, (0, spare), value=-torch.inf) if spare > 0 else bias[..., -spare:]
    if attention_mask is not None:
        allowed = attention_mask if attention_mask.dtype == torch.bool else attention_mask == 0
        bias = torch.where(allowed, bias, -torch.inf)
    cap = kwargs.get("softcap")
    if not (bias.requires_grad or cap or kwargs.get("output_attentions")):
        with without_cudnn(query):
            return sdpa_attention_forward(module, query, key, value, bias, **kwargs)
    # The fused kernel gives no weights and no cap, and on CUDA it has crashed when only the bias needs a gradient.
    key, value = (part.repeat_interleave(query.shape[1] // part.shape[1], 1) for part in (key, value))
    scores = query @ key.mT * (kwargs.get("scaling") or query.shape[3] ** -0.5)
    scores = (scores / cap).tanh() * cap if cap else scores
    weights = normalise((scores + bias).float(), None).to(value.dtype)
    return (functional.dropout(weights, kwargs.get("dropout", 0.0)) @ value).transpose(1, 2).contiguous(), weights
