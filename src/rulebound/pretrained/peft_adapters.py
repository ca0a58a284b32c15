"""The PEFT part of an adapter: which of its adapters there are, and building them again from their settings."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field
from torch import Tensor

from rulebound.errors import RuleboundError
from rulebound.settings import Settings

PEFT_CONFIG, PEFT_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"

Name = Annotated[str, Field(pattern=r"^[^./\\]+$")]


class PeftParts(Settings):
    adapters: tuple[Name, ...] = Field(min_length=1)
    active: tuple[Name, ...] = Field(min_length=1)

    @classmethod
    def of(cls, model: Any) -> Self | None:
        """None for a model without PEFT. Refuses a state that PEFT's settings do not describe."""
        layers = [module for module in model.modules() if type(module).__module__.startswith("peft.")]
        if not layers:
            return None
        if not hasattr(model, "get_base_model"):
            raise RuleboundError("This model has PEFT's layers. Pass the model that get_peft_model returned.")
        if any(vars(layer).get("merged_adapters") or vars(layer).get("_disable_adapters") for layer in layers):
            raise RuleboundError(
                "A PEFT adapter is disabled, or merged but still there. Enable or unmerge it, or call merge_and_unload."
            )
        for config in model.peft_config.values():
            _check(config)
        return cls.parse({"adapters": list(model.peft_config), "active": model.active_adapters}, "The PEFT model")


def _rewrites_base(config: Any) -> bool:
    """Other initialisations than these, such as PiSSA, take a part of the base's weights into the LoRA."""
    return getattr(config, "init_lora_weights", True) not in (True, False, "gaussian")


def rewritten_by_peft(model: Any) -> list[Tensor]:
    """The base's weights that an adapter changed as it was made."""
    configs = getattr(model, "peft_config", {})
    names = {name for name, one in configs.items() if _rewrites_base(one)}
    return [
        module.get_base_layer().weight
        for module in model.modules()
        if not names.isdisjoint([*module._modules.get("lora_A", ()), *module._modules.get("lora_embedding_A", ())])
    ]


def with_peft(model: Any, path: Path, parts: PeftParts) -> Any:
    """The adapters' layers, with any weights. Nothing is written to the base's."""
    first, *others = parts.adapters
    configs = {name: _read_config(path, name) for name in parts.adapters}
    for config in configs.values():
        if _rewrites_base(config):
            config.init_lora_weights = True
    wrapped = _peft().get_peft_model(model, configs[first], first)
    for name in others:
        wrapped.add_adapter(name, configs[name])
    wrapped.set_adapter(parts.active[0])
    if len(parts.active) > 1:
        wrapped.base_model.set_adapter(list(parts.active))
    return wrapped


def with_released_peft(model: Any, path: Path) -> Any:
    """Format 1 leaves the adapter's weights to PEFT's own file, and does not say which of several was active."""
    names = [one.parent.name for one in path.glob(f"*/{PEFT_CONFIG}")]
    name = names[0] if len(names) == 1 and not (path / PEFT_CONFIG).is_file() else "default"
    if not (weights := adapter_folder(path, name) / PEFT_WEIGHTS).is_file():
        raise RuleboundError(f"{weights} is missing")
    config = _read_config(path, name)
    if _rewrites_base(config):
        # PEFT may write to the parameters, and their memory is shared while loading is tried.
        for parameter in model.parameters():
            parameter.data = parameter.data.clone()
    return _peft().PeftModel.from_pretrained(model, str(weights.parent), name, is_trainable=True, config=config)


def adapter_folder(path: Path, name: str) -> Path:
    """PEFT puts each adapter but the default one into a subfolder of its name."""
    return path if name == "default" else path / name


def _read_config(path: Path, name: str) -> Any:
    if not (file := adapter_folder(path, name) / PEFT_CONFIG).is_file():
        raise RuleboundError(f"{file} is missing")
    config = _peft().PeftConfig.from_pretrained(str(file.parent))
    _check(config)
    config.inference_mode, config.base_model_name_or_path = False, None
    return config


def _check(config: Any) -> None:
    if config.peft_type == "XLORA" or getattr(config, "megatron_config", None):
        raise RuleboundError(
            "X-LoRA and Megatron adapters name files or modules to load, and so are not stored or opened"
        )


def _peft() -> Any:
    try:
        import peft
    except ImportError as error:
        raise RuleboundError("this adapter needs PEFT. Run: pip install peft") from error
    return peft
