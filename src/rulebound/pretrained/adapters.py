"""Storing what `attach` and training added to a pretrained model, since `from_pretrained` would drop the gates."""

import os
import re
from pathlib import Path
from typing import Any

import pydantic
import safetensors.torch
import torch

from rulebound.errors import RuleboundError, quote
from rulebound.files import check_new_folder, new_folder, read_versioned, write_atomically, write_json
from rulebound.nn.prior import MaskPrior, Prior
from rulebound.nn.weights import read_tensors
from rulebound.pretrained.attaching import NAME, attach, unwrapped
from rulebound.pretrained.changes import has_changed, mark
from rulebound.pretrained.collating import TokenLayout
from rulebound.pretrained.sources import Source, load_model
from rulebound.settings import Settings
from rulebound.structure.layout import Layout
from rulebound.structure.layouts.columns import ColumnLayout
from rulebound.structure.relation import StoredRelation
from rulebound.version import __version__

FORMAT_VERSION = 1
CONFIG, WEIGHTS = "rulebound_adapter.json", "rulebound_adapter.safetensors"
_PEFT_WEIGHTS = "adapter_model.safetensors"


class AdapterConfig(Settings):
    """`layout` is None for a class of the user's own. `mask_length` is set for a full mask."""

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


def save_adapter(model: Any, folder: str | os.PathLike[str]) -> Path:
    """Write the layout, the gates, any PEFT adapter, and every parameter that learns or has changed to a new folder."""
    base, out = unwrapped(model), Path(folder)
    if not hasattr(base, NAME):
        raise RuleboundError("This model has no layout. Call attach first.")
    check_new_folder(out)
    structure, prior = base.rulebound, base.rulebound.prior
    content = {
        "format_version": FORMAT_VERSION,
        "written_by": f"rulebound {__version__}",
        "base_model": base.name_or_path,
        "peft": base is not model,
        "layout": structure.layout if type(structure.layout) in (TokenLayout, ColumnLayout) else None,
        "relations": prior.relations,
        "keep": [prior.labels[index] for index in prior.kept],
        "mask_length": prior.length if isinstance(prior, MaskPrior) else None,
        "coupled": structure.coupled,
        "random_start": structure.random_start,
    }
    config = AdapterConfig.parse(content, "The adapter")
    of_peft = set(model.peft_config) if config.peft else set()
    tensors = {
        re.sub(r"\.(base_layer|original_module)\b", "", name): value
        for name, value in base.named_parameters()
        if of_peft.isdisjoint(name.split(".")) and (value.requires_grad or has_changed(value))
    }
    tensors |= structure.state_dict(prefix=f"{NAME}.")
    with new_folder(out) as partial:
        stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        write_atomically(partial / WEIGHTS, safetensors.torch.save(stored))
        write_json(partial / CONFIG, config.model_dump(mode="json"))
        if config.peft:
            model.save_pretrained(str(partial), save_embedding_layers=False)
    return out


def load_adapter(folder: str | os.PathLike[str], model: Any = None, *, layout: Layout | None = None) -> Any:
    """The stored model, attached again. `model` is the base model or its name, by default the stored one.

    A layout of your own class is not stored, so give that too.
    """
    path = Path(folder)
    config = AdapterConfig.parse(read_versioned(path / CONFIG, "adapter", FORMAT_VERSION), str(path / CONFIG))
    tensors = read_tensors(path / WEIGHTS)[0]
    if (layout := layout or config.layout) is None:
        raise RuleboundError(f"{path}: its layout is a class of your own, and code is never stored. Pass layout=.")
    if model is None and not config.base_model:
        raise RuleboundError(f"{path}: its base model has no name. Pass the model itself.")
    if model is None or isinstance(model, str | os.PathLike):
        model = load_model(Source(model or config.base_model), causal=True)
    if unwrapped(model) is not model or hasattr(model, NAME):
        raise RuleboundError("load_adapter needs the bare base model, without PEFT or a layout.")
    gates = tensors.get(f"{NAME}.prior.gates")
    if gates is None or gates.ndim != 3 or (config.mask_length or 0) ** 2 > gates.shape[2]:
        raise RuleboundError(f"{path / WEIGHTS}: the gates are missing or damaged.")
    if config.mask_length is None:
        prior = Prior(config.relations, gates.shape[1], len(gates), keep=config.keep)
    else:
        prior = MaskPrior(torch.zeros(*gates.shape[:2], config.mask_length, config.mask_length, dtype=torch.bool))
    table = model.get_input_embeddings().weight
    stored = tensors.get(next(name for name, value in model.named_parameters() if value is table), table)
    if stored.shape[1:] == table.shape[1:] and len(stored) > len(table):  # symbols were added
        model.resize_token_embeddings(len(stored), mean_resizing=False)
    expected = model.state_dict() | prior.state_dict(prefix=f"{NAME}.prior.")
    for name, tensor in tensors.items():
        if name not in expected or expected[name].shape != tensor.shape:
            raise RuleboundError(f"{path}: the tensor {quote(name, 100)} does not fit this base model.")
    model.load_state_dict(tensors, strict=False)
    for name, parameter in model.named_parameters():
        if name in tensors:
            mark(parameter)
    if config.peft:
        model = _with_peft(model, path)
    attach(model, layout, prior, coupled=config.coupled, random_start=config.random_start)
    unwrapped(model).load_state_dict({name: tensors[name] for name in tensors if name.startswith(NAME)}, strict=False)
    return model.eval()


def _with_peft(model: Any, path: Path) -> Any:
    if not (path / _PEFT_WEIGHTS).is_file():
        raise RuleboundError(f"{path / _PEFT_WEIGHTS}: the file is missing.")
    try:
        from peft import PeftModel
    except ImportError as error:
        raise RuleboundError(f"{path}: this adapter needs PEFT. Run: pip install peft") from error
    return PeftModel.from_pretrained(model, str(path), is_trainable=True)
