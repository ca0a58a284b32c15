"""Gates in the checkpoints of a PEFT model.

A `Trainer` writes those with the model's `save_pretrained`, and reads them with its `load_adapter`, both to resume and
for `load_best_model_at_end`. PEFT keeps only its own tensors there, so both methods are given a second file.
"""

import os
import warnings
from pathlib import Path
from types import MethodType
from typing import Any

import safetensors.torch
from torch import Tensor

from rulebound.errors import RuleboundError, RuleboundWarning, quote
from rulebound.files import write_atomically
from rulebound.nn.weights import read_tensors
from rulebound.pretrained.changes import is_marked, is_pefts, mark, stored_form
from rulebound.pretrained.hooks import NAME

GATES = "rulebound_gates.safetensors"
_VERSION = {"format_version": "1"}


def keep_gates_in_checkpoints(model: Any) -> None:
    model.save_pretrained, model.load_adapter = MethodType(_save, model), MethodType(_load, model)
    model.get_base_model().rulebound.warns_of_peft = False


def release_checkpoints(model: Any) -> None:
    for name in ("save_pretrained", "load_adapter"):
        if getattr(vars(model).get(name), "__func__", None) in (_save, _load):
            delattr(model, name)


def _left_out_by_peft(base: Any) -> dict[str, Tensor]:
    """The gates, and any of the base's own parameters that learn or hold rows of symbols."""
    tensors = {
        name: value
        for name, value in base.named_parameters()
        if (value.requires_grad or is_marked(value)) and not is_pefts(name, base)
    }
    return tensors | base.rulebound.state_dict(prefix=f"{NAME}.")


def _save(model: Any, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
    type(model).save_pretrained(model, save_directory, *args, **kwargs)
    if kwargs.get("is_main_process", True) and hasattr(base := model.get_base_model(), NAME):
        content = safetensors.torch.save(stored_form(_left_out_by_peft(base)), _VERSION)
        write_atomically(Path(save_directory, GATES), content)


def _load(model: Any, model_id: str | os.PathLike[str], adapter_name: str, *args: Any, **kwargs: Any) -> Any:
    """Only reloading an adapter that is in use brings its gates back. Adding another one leaves them as they are."""
    base, folder = model.get_base_model(), Path(model_id)
    tensors = {}
    if hasattr(base, NAME) and adapter_name in model.active_adapters:
        # PEFT puts each adapter but the default one into a subfolder of its name.
        places = [folder, *[folder.parent] * (folder.name == adapter_name)]
        if path := next((place / GATES for place in places if (place / GATES).is_file()), None):
            tensors = _read(path, base)
        elif any((place / "trainer_state.json").is_file() for place in places):
            message = f"{folder}: this checkpoint holds no gates, so they stay as they are."
            warnings.warn(message, RuleboundWarning, stacklevel=2)
    result = type(model).load_adapter(model, model_id, adapter_name, *args, **kwargs)
    base.load_state_dict(tensors, strict=False)
    for name, parameter in base.named_parameters():
        if name in tensors:
            mark(parameter)
    return result


def _read(path: Path, base: Any) -> dict[str, Tensor]:
    tensors, metadata = read_tensors(path)
    if metadata != _VERSION:
        raise RuleboundError(f"{path}: this release does not know the file's format. Upgrade rulebound.")
    expected = base.state_dict()
    for name, tensor in tensors.items():
        if name not in expected or expected[name].shape != tensor.shape:
            raise RuleboundError(f"{path}: the tensor {quote(name, 100)} does not fit this model and its prior.")
    return tensors
