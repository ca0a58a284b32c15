"""An attached model's `save_pretrained`: a `Trainer`'s checkpoints come back whole, and nothing opens without gates.

`from_pretrained` knows no layout, so a plain call is refused, and a checkpoint's settings are marked in a way that
makes `from_pretrained` fail. A `Trainer` reads only the tensors, both to resume and for `load_best_model_at_end`.
With PEFT it calls the model's `load_adapter`. PEFT keeps only its own tensors, so the gates get a second file.
"""

import inspect
import os
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from rulebound.errors import RuleboundError, RuleboundWarning, quote
from rulebound.files import read_json, write_atomically, write_json
from rulebound.nn.weights import read_tensors, with_checksum
from rulebound.pretrained.changes import is_marked, is_pefts, mark, stored_form
from rulebound.pretrained.hooks import NAME
from rulebound.pretrained.peft_adapters import PEFT_CONFIG, PEFT_WEIGHTS, adapter_folder
from rulebound.pretrained.sources import unwrapped

GATES = "rulebound_gates.safetensors"
_VERSION = {"format_version": "1"}
_MARK = " (from_pretrained would drop the gates of this checkpoint: resume from it, and use rulebound.save_adapter)"
"""Added to a name that `from_pretrained` must look up, so that its error shows this text."""


def keep_gates_in_checkpoints(model: Any) -> None:
    base = unwrapped(model)
    base.save_pretrained = partial(_save_whole, base)
    if base is not model:
        model.save_pretrained, model.load_adapter = partial(_save_with_peft, model), partial(_load, model)
        base.rulebound.knows_peft = True


def release_checkpoints(model: Any) -> None:
    for holder in (model, unwrapped(model)):
        for name in ("save_pretrained", "load_adapter"):
            if getattr(vars(holder).get(name), "func", None) in (_save_whole, _save_with_peft, _load):
                delattr(holder, name)


def _refuse_plain_call(options: dict[str, Any]) -> None:
    """A `Trainer` always names a `state_dict`, if only as None."""
    if "state_dict" not in options:
        raise RuleboundError(
            "from_pretrained would open this model without its layout and gates, so nothing was saved. Use "
            "rulebound.save_adapter(model, folder), or rulebound.detach(model) first if you want the bare weights."
        )


def _save_whole(model: Any, save_directory: str | os.PathLike[str], *args: Any, **options: Any) -> None:
    _refuse_plain_call(options)
    save = type(model).save_pretrained
    # transformers 5 renames some tensors as it saves, such as GPT-NeoX's head, and a Trainer skips those as it loads.
    if "save_original_format" in inspect.signature(save).parameters:
        options.setdefault("save_original_format", False)
    save(model, save_directory, *args, **options)
    if options.get("is_main_process", True) and (path := Path(save_directory, "config.json")).is_file():
        write_json(path, {**read_json(path), "transformers_weights": f"model.safetensors{_MARK}"})


def _left_out_by_peft(base: Any) -> dict[str, Tensor]:
    """The gates, and any of the base's own parameters that learn or hold rows of symbols."""
    tensors = {
        name: value
        for name, value in base.named_parameters()
        if (value.requires_grad or is_marked(value)) and not is_pefts(name, base)
    }
    return tensors | base.rulebound.state_dict(prefix=f"{NAME}.")


def _save_with_peft(model: Any, save_directory: str | os.PathLike[str], *args: Any, **options: Any) -> None:
    base, folder = model.get_base_model(), Path(save_directory)
    if hasattr(base, NAME):
        _refuse_plain_call(options)
    type(model).save_pretrained(model, save_directory, *args, **options)
    if not (hasattr(base, NAME) and options.get("is_main_process", True)):
        return
    write_atomically(
        folder / GATES, with_checksum(safetensors.torch.save(stored_form(_left_out_by_peft(base)), _VERSION))
    )
    for name in model.peft_config:
        if (path := adapter_folder(folder, name) / PEFT_CONFIG).is_file():
            settings = read_json(path)
            write_json(path, {**settings, "peft_type": settings["peft_type"] + _MARK})
    if not (folder / PEFT_CONFIG).exists():
        # A Trainer loads its best checkpoint only if it finds this file, which PEFT writes for `default` alone.
        write_atomically(folder / PEFT_WEIGHTS, safetensors.torch.save({}))


def _load(model: Any, model_id: str | os.PathLike[str], adapter_name: str, *args: Any, **options: Any) -> Any:
    """Only reloading an adapter that is in use brings its gates back. Adding another one leaves them as they are."""
    base, folder = model.get_base_model(), Path(model_id)
    if (adapter_folder(folder, adapter_name) / PEFT_CONFIG).is_file():
        model_id = folder = adapter_folder(folder, adapter_name)  # a Trainer names the best checkpoint's top folder
    elif adapter_name == "default" and "is_trainable" in options and (folder / GATES).is_file():
        return None  # a resuming Trainer takes the empty file for an adapter
    tensors = {}
    if hasattr(base, NAME) and adapter_name in model.active_adapters:
        places = [folder, folder.parent] if folder.name == adapter_name else [folder]
        if path := next((place / GATES for place in places if (place / GATES).is_file()), None):
            tensors = _read(path, base)
        elif any((place / "trainer_state.json").is_file() for place in places):
            message = f"{folder}: this checkpoint holds no gates, so they stay as they are."
            warnings.warn(message, RuleboundWarning, stacklevel=2)
    if adapter_name not in model.peft_config and (folder / PEFT_CONFIG).is_file():
        _add_marked_adapter(model, adapter_name, read_json(folder / PEFT_CONFIG))
    result = type(model).load_adapter(model, model_id, adapter_name, *args, **options)
    base.load_state_dict(tensors, strict=False)
    for name, parameter in base.named_parameters():
        if name in tensors:
            mark(parameter)
    return result


def _add_marked_adapter(model: Any, name: str, settings: dict[str, Any]) -> None:
    """PEFT cannot read marked settings, and does not try to for an adapter that the model has."""
    if (kind := str(settings.get("peft_type"))).endswith(_MARK):
        from peft import PeftConfig

        model.add_adapter(name, PeftConfig.from_peft_type(**{**settings, "peft_type": kind.removesuffix(_MARK)}))


def _read(path: Path, base: Any) -> dict[str, Tensor]:
    tensors, metadata = read_tensors(path)
    if metadata != _VERSION:
        raise RuleboundError(f"{path}: this release does not know the file's format. Upgrade rulebound.")
    expected = base.state_dict()
    for name, tensor in tensors.items():
        if name not in expected or expected[name].shape != tensor.shape:
            raise RuleboundError(f"{path}: the tensor {quote(name, 100)} does not fit this model and its prior.")
    return tensors
