"""Giving a Hugging Face causal model coupled positions and a prior's gates, and taking them away again."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import sdpa_mask

from rulebound.errors import RuleboundError, first_line
from rulebound.nn.prior import Prior
from rulebound.pretrained.changes import stamp
from rulebound.pretrained.checkpoints import keep_gates_in_checkpoints, release_checkpoints
from rulebound.pretrained.hooks import ATTACHED, NAME, VIEW, Preparer, Structure, attend
from rulebound.pretrained.probing import agree, probe
from rulebound.pretrained.sources import quietly, unwrapped
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.layout import Layout
from rulebound.structure.relation import Other


class _Unasked(Layout):
    """The layout of a trial, whose coordinates come with the call."""

    kind: Literal["unasked"] = "unasked"
    segment_names: ClassVar = ("all",)
    level_names: ClassVar = ("place",)

    def locate(self, tokens: Tensor) -> Coordinates:
        raise RuleboundError("it does not pass its arguments on to its decoder")


def attach(
    model: Any, layout: Layout, prior: Prior | None = None, *, coupled: bool = True, random_start: int = 0
) -> Any:
    """Give a Hugging Face causal model a layout and a prior, in training and in `generate`.

    The model is changed in place, and returned. It is first tried on a few tokens; one that is refused stays as it was.

    Args:
        model: The model, after any `get_peft_model`.
        layout: A layout over the model's token ids, such as a `Collator`'s.
        prior: Gates on who may look at whom. It has the model's numbers of layers and of query heads, or 1 of either
            to share the gates.
        coupled: Whether the layout's first level replaces the position IDs.
        random_start: In training, a row's IDs above 0 move up by a random amount, of at most this.
    """
    base = unwrapped(model)
    _check_model(model, base)
    if not isinstance(layout, Layout) or not isinstance(prior, Prior | None) or random_start < 0:
        raise RuleboundError("attach takes a model, a rulebound.Layout, a Prior or None, and no negative random_start.")
    config = base.config.get_text_config()
    prior = _neutral_prior() if prior is None else prior
    layers, heads = prior.gates.shape[:2]
    if layers not in (1, config.num_hidden_layers) or heads not in (1, config.num_attention_heads):
        raise RuleboundError(
            f"The prior has gates for (layers, heads) = {(layers, heads)}, but the model has "
            f"{(config.num_hidden_layers, config.num_attention_heads)}."
        )
    limit = getattr(config, "max_position_embeddings", None)
    AttentionInterface.register(NAME, attend)
    AttentionMaskInterface.register(NAME, sdpa_mask)
    _try_architecture(base, coupled)
    stamp(base)
    _install(base, Structure(layout, prior.to(base.device), coupled, random_start, limit))
    keep_gates_in_checkpoints(model)
    return model


def detach(model: Any) -> Any:
    """Take the layout and the gates off a model, in place, and return it. Its weights stay as they are now."""
    base = unwrapped(model)
    if not isinstance(structure := getattr(base, NAME, None), Structure):
        raise RuleboundError("This model has no layout to detach.")
    structure.hook.remove()
    delattr(base, NAME)
    if isinstance(vars(base).get("prepare_inputs_for_generation"), Preparer):
        del base.prepare_inputs_for_generation
    for module in base.modules():
        vars(module).pop(ATTACHED, None)
    release_checkpoints(model)
    _set_attention(base, structure.stock_attention)
    return model


def _neutral_prior() -> Prior:
    return Prior([Other()], heads=1).requires_grad_(False)


def _decoder(model: Any) -> Any:
    """In transformers 4, Gemma 3's `base_model` is the model itself."""
    return getattr(model, "model", model) if model.base_model is model else model.base_model


def _set_attention(model: Any, name: str) -> None:
    with quietly():
        model.set_attn_implementation(name)


def _install(model: Any, structure: Structure) -> None:
    structure.stock_attention, structure.owner = model.config._attn_implementation, (model,)
    _set_attention(model, NAME)
    if model.config._attn_implementation != NAME:
        raise RuleboundError("it has attention of its own, which takes no gates")
    for module in model.modules():
        setattr(module, ATTACHED, True)
    model.rulebound = structure.train(model.training)
    # PEFT calls the outer model's forward directly, which would skip a hook there.
    structure.hook = _decoder(model).register_forward_pre_hook(structure.before_decoder, with_kwargs=True)
    model.prepare_inputs_for_generation = Preparer(model)


def _try_architecture(model: Any, coupled: bool) -> None:
    """With gates that close nothing the model must give its own logits, and each layer must have read them."""
    stock, views = model.config._attn_implementation, []
    try:
        has_weights = model.device.type != "meta" or hasattr(model, "hf_device_map")
        expected = _stock_logits(model) if has_weights else None
        _install(model, Structure(_Unasked(), _neutral_prior().to(model.device), coupled, 0, None))
        if expected is None:
            return
        with _decoder(model).register_forward_pre_hook(lambda *given: views.append(given[2][VIEW]), with_kwargs=True):
            found = probe(model)
        if not views or views[0].layers != set(range(model.config.get_text_config().num_hidden_layers)):
            raise RuleboundError("not all of its layers take gates")
        if not any(agree(found, one, model.dtype) for one in expected):
            raise RuleboundError("its attention is not the usual causal one")
        if coupled and torch.equal(found, probe(model, stride=2)) and found.any():
            raise RuleboundError("it ignores position IDs. Pass coupled=False for the gates alone")
    except Exception as error:  # an architecture that cannot take the hook fails in a way of its own
        raise RuleboundError(f"{type(model).__name__} is unsupported: {first_line(error).rstrip('.')}.") from error
    finally:
        if hasattr(model, NAME):
            detach(model)
        _set_attention(model, stock)


def _stock_logits(model: Any) -> list[Tensor]:
    """By each of the model's own kernels, since in half precision some models' logits depend much on the kernel."""
    found = []
    fused = model._supports_sdpa and not getattr(model.config, "attn_logit_softcapping", None)
    for kernel in ("eager", "sdpa")[: 1 + fused]:
        _set_attention(model, kernel)
        found.append(probe(model))
    return found


def _check_model(outer: Any, model: Any) -> None:
    name = type(model).__name__
    if any(config.is_prompt_learning for config in getattr(outer, "peft_config", {}).values()):
        raise RuleboundError("attach cannot place the virtual tokens of PEFT's prompt learning. Use LoRA.")
    causal = isinstance(model, PreTrainedModel) and model.can_generate() and not model.config.is_encoder_decoder
    if not causal or _decoder(model) is model or hasattr(model.config, "vision_config"):
        raise RuleboundError(f"attach needs a causal language model of text alone, and {name} is none.")
    if hasattr(model, NAME):
        raise RuleboundError("This model has a layout already. Detach it to attach another.")
    if any(hasattr(module, "sinks") for module in model.modules()):
        raise RuleboundError(f"{name} has attention sinks, which are not supported.")
    if any(
        kind not in ("full_attention", "sliding_attention") for kind in getattr(model.config, "layer_types", None) or ()
    ):
        raise RuleboundError(f"{name} has layers other than full or sliding attention, which are not supported.")
