"""Storing what `attach` and training added to a pretrained model, since `from_pretrained` would drop the gates."""

import copy
import os
import warnings
from pathlib import Path
from typing import Any, Literal

import pydantic
import safetensors.torch
import torch
from torch import Tensor, nn

from rulebound.errors import RuleboundError, RuleboundWarning, first_line
from rulebound.files import check_new_folder, new_folder, read_versioned, write_atomically, write_json
from rulebound.nn.prior import MaskPrior, Prior
from rulebound.nn.weights import read_tensors, with_checksum
from rulebound.pretrained.attaching import attach
from rulebound.pretrained.changes import stored_form
from rulebound.pretrained.collating import TokenLayout
from rulebound.pretrained.embedding_tables import resize
from rulebound.pretrained.hooks import NAME
from rulebound.pretrained.model_state import (
    Fingerprint,
    State,
    check_settings,
    derived_buffers,
    dtype_name,
    far_settings,
    read_state,
    replace_data,
    set_named,
    set_state,
)
from rulebound.pretrained.peft_adapters import PeftParts, rewritten_by_peft, with_peft, with_released_peft
from rulebound.pretrained.probing import agree, probe
from rulebound.pretrained.sources import Source, load_model, origin_of, unwrapped
from rulebound.settings import Settings
from rulebound.structure.layout import Layout
from rulebound.structure.layouts.columns import ColumnLayout
from rulebound.structure.relation import StoredRelation
from rulebound.version import __version__

FORMAT_VERSION = 2  # 2 added `saved`, by which the base model is checked
CONFIG, WEIGHTS = "rulebound_adapter.json", "rulebound_adapter.safetensors"
_DERIVED = "derived/"


class Saved(Settings):
    """What is known of the model that was saved. `logits` are what `probe` gave."""

    dtype: Literal["float64", "float32", "float16", "bfloat16"]
    revision: str | None
    subfolder: str
    rows: int = pydantic.Field(ge=1, le=10**7)
    heads_tied: bool
    tied: tuple[tuple[str, ...], ...]
    settings: dict[str, Any]
    peft: PeftParts | None
    fingerprint: dict[str, Fingerprint]
    logits: tuple[tuple[float, ...], ...]


class AdapterConfig(Settings):
    """`layout` is None for a class of the user's own. `mask_length` is set for a full mask. Format 1 has no `saved`."""

    format_version: int
    written_by: str
    base_model: str
    peft: bool
    layout: TokenLayout | ColumnLayout | None = pydantic.Field(discriminator="kind")
    relations: tuple[StoredRelation, ...]
    keep: tuple[str, ...]
    mask_length: int | None = pydantic.Field(ge=1)
    coupled: bool
    random_start: int
    saved: Saved | None = None


def save_adapter(model: Any, folder: str | os.PathLike[str]) -> Path:
    """Store what was added to a base model, for `load_adapter`, and return the folder's path.

    That is the layout, the gates, any PEFT adapters, and each parameter that learns or has changed. The tokenizer is
    not stored.

    Args:
        model: A model that went through `attach`.
        folder: A new folder.
    """
    base, out = unwrapped(model), Path(folder)
    if not hasattr(base, NAME):
        raise RuleboundError("This model has no layout. Call attach first.")
    check_new_folder(out)
    structure, prior, parts = base.rulebound, base.rulebound.prior, PeftParts.of(model)
    if type(prior) not in (Prior, MaskPrior):
        raise RuleboundError(
            f"An adapter holds no code, so it cannot store a prior of the class {type(prior).__name__}."
        )
    state, logits = read_state(base, rewritten_by_peft(model)), probe(base)
    if not logits.isfinite().all():
        raise RuleboundError("The model's logits are not finite, so its training has diverged. Nothing was saved.")
    first, last = (_stock_weight(one) for one in (base.get_input_embeddings(), base.get_output_embeddings()))
    saved = {
        "dtype": dtype_name(first.dtype),
        **origin_of(base),
        "rows": len(first),
        "heads_tied": first is last,
        "tied": state.tied,
        "settings": far_settings(base),
        "peft": parts,
        "fingerprint": state.base,
        "logits": logits.tolist(),
    }
    content = {
        "format_version": FORMAT_VERSION,
        "written_by": f"rulebound {__version__}",
        "base_model": base.name_or_path,
        "peft": parts is not None,
        "layout": structure.layout if type(structure.layout) in (TokenLayout, ColumnLayout) else None,
        "relations": prior.relations,
        "keep": [prior.labels[index] for index in prior.kept],
        "mask_length": prior.length if isinstance(prior, MaskPrior) else None,
        "coupled": structure.coupled,
        "random_start": structure.random_start,
        "saved": saved,
    }
    config = AdapterConfig.parse(content, "The adapter")
    tensors = state.stored | {_DERIVED + name: buffer for name, buffer in derived_buffers(base).items()}
    with new_folder(out) as partial:
        write_atomically(partial / WEIGHTS, with_checksum(safetensors.torch.save(stored_form(tensors))))
        write_json(partial / CONFIG, config.model_dump(mode="json"))
        if config.peft:
            type(model).save_pretrained(model, str(partial), save_embedding_layers=False)
    return out


def load_adapter(
    folder: str | os.PathLike[str],
    model: Any = None,
    *,
    layout: Layout | None = None,
    revision: str | None = None,
    subfolder: str = "",
) -> Any:
    """Open what `save_adapter` stored, and return the model with its layout and gates attached again.

    A base that would not give the saved model's logits is refused, and left as it was.

    Args:
        folder: The adapter's folder.
        model: The base model, or its name. By default it is loaded by the name that the adapter stores.
        layout: The layout, if its class is your own. Such a layout is not stored.
        revision: As in `from_pretrained`, if the base is loaded by name.
        subfolder: Likewise.
    """
    path = Path(folder)
    if path.is_dir() and not (path / CONFIG).exists():
        raise RuleboundError(
            f"{path}: save_adapter did not write this folder; it has no {CONFIG}. To open a Trainer's checkpoint, "
            f"attach as before and resume from it."
        )
    config = AdapterConfig.parse(read_versioned(path / CONFIG, "adapter", FORMAT_VERSION), str(path / CONFIG))
    tensors, saved = read_tensors(path / WEIGHTS)[0], config.saved
    if (layout := layout or config.layout) is None:
        raise RuleboundError(f"{path}: its layout is a class of your own, and code is never stored. Pass layout=.")
    if model is None and not config.base_model:
        raise RuleboundError(f"{path}: its base model has no name. Pass the model itself.")
    if model is None and saved is not None:
        revision, subfolder = revision or saved.revision, subfolder or saved.subfolder
    if model is None or isinstance(model, str | os.PathLike):
        source = Source(model or config.base_model, revision, subfolder)
        model = load_model(source, causal=True, dtype=getattr(torch, saved.dtype if saved else "float32"))
    elif revision is not None or subfolder:
        raise RuleboundError("revision and subfolder go with a model's name, and not with a model that is loaded.")
    if not hasattr(model, "get_input_embeddings") or hasattr(model, NAME) or getattr(model, "peft_config", None):
        raise RuleboundError("load_adapter needs the bare base model, without PEFT or a layout.")
    gates = tensors.get(f"{NAME}.prior.gates")
    if gates is None or gates.ndim != 3 or (config.mask_length or 0) ** 2 > gates.shape[2]:
        raise RuleboundError(f"{path / WEIGHTS}: the gates are missing or damaged.")
    try:
        with torch.random.fork_rng(devices=[]):
            tried = unwrapped(_build(_sharing_memory(model), layout, config, tensors, path))
        is_same = saved is None or _gives_saved_logits(tried, saved)
    except Exception as error:  # PEFT and transformers raise many types for a base that does not fit
        raise RuleboundError(f"{path}: {first_line(error).rstrip('.')}.") from error
    if saved is not None and (dtype_name(model.dtype) != saved.dtype or not is_same):
        message = (
            f"{path}: it was saved in {saved.dtype}, and on this base, in {dtype_name(model.dtype)}, its logits differ "
            f"by rounding. In half precision that can be much."
        )
        warnings.warn(message, RuleboundWarning, stacklevel=2)
    return _build(model, layout, config, tensors, path)


def _sharing_memory(model: Any) -> Any:
    """A copy on which loading is tried first. It has tensors of its own, over the same memory."""
    return copy.deepcopy(model, {id(one): copy.copy(one) for one in (*model.parameters(), *model.buffers())})


def _build(model: Any, layout: Layout, config: AdapterConfig, tensors: dict[str, Tensor], path: Path) -> Any:
    saved, base, dtype = config.saved, model, model.dtype
    if saved is None:
        _set_released_weights(base, {name: one for name, one in tensors.items() if not name.startswith(NAME)})
        model = with_released_peft(base, path) if config.peft else base
    else:
        resize(base, saved.rows)
        _tie_heads(base, saved.heads_tied)
        model = base if saved.peft is None else with_peft(base, path, saved.peft)
    attach(model, layout, _prior(config, tensors), coupled=config.coupled, random_start=config.random_start)
    if saved is None:
        set_named(base, {name: one for name, one in tensors.items() if name.startswith(NAME)})
        return model.eval()
    cast = dtype_name(dtype) != saved.dtype
    stored = {name: one for name, one in tensors.items() if not name.startswith(_DERIVED)}
    set_state(base, State(stored, saved.fingerprint, saved.tied), cast)
    check_settings(saved.settings, far_settings(base))
    for name, buffer in derived_buffers(base).items():
        if not cast and _DERIVED + name in tensors:
            replace_data(name, buffer, tensors[_DERIVED + name], cast)
    return model.eval()


def _gives_saved_logits(model: Any, saved: Saved) -> bool:
    """A difference is refused where rounding cannot explain it, which is known only of 32 bits or more."""
    coarsest = min(model.dtype, getattr(torch, saved.dtype), key=lambda dtype: dtype.itemsize)
    is_same = agree(probe(model), torch.tensor(saved.logits), coarsest)
    if not is_same and coarsest.itemsize >= 4:
        raise RuleboundError(
            "on this base it does not give the logits that were saved with it. The weights agree, so a setting "
            "differs: of the base's config, or one that was changed in memory, such as a LoRA's scale"
        )
    return is_same


def _prior(config: AdapterConfig, tensors: dict[str, Tensor]) -> Prior:
    layers, heads, _ = tensors[f"{NAME}.prior.gates"].shape
    if config.mask_length is None:
        return Prior(config.relations, heads, layers, keep=config.keep)
    return MaskPrior(torch.zeros(layers, heads, config.mask_length, config.mask_length, dtype=torch.bool))


def _stock_weight(module: Any) -> Tensor:
    """That of the module inside any of PEFT's wrappers."""
    for inner in ("token_adapter", "original_module", "base_layer"):
        if module._modules.get(inner) is not None:
            return _stock_weight(module._modules[inner])
    return module.weight


def _tie_heads(model: Any, tied: bool) -> None:
    first, last = model.get_input_embeddings(), model.get_output_embeddings()
    if first.weight is last.weight and not tied:
        last.weight = nn.Parameter(first.weight.detach().clone(), first.weight.requires_grad)
        model.config.get_text_config().tie_word_embeddings = False  # or transformers would tie them again
    elif tied and first.weight is not last.weight:
        raise RuleboundError("it was made on a model whose input and output rows are tied, and this one's are not")


def _set_released_weights(model: Any, tensors: dict[str, Tensor]) -> None:
    """Format 1 has a tied tensor under its first name only. So one that has the output rows had them untied."""
    names = {module: f"{name}.weight" for name, module in model.named_modules()}
    first, last = model.get_input_embeddings(), model.get_output_embeddings()
    if names[last] in tensors:
        _tie_heads(model, tied=False)
    stored = tensors.get(names[first], first.weight)
    if stored.shape[1:] == first.weight.shape[1:] and len(stored) > len(first.weight):  # symbols were added
        resize(model, len(stored))
    set_named(model, tensors)
