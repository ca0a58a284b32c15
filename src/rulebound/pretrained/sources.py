"""Finding a model's files, in a folder or on the hub, and loading it without pickles or remote code."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub import errors

from rulebound.errors import RuleboundError, first_line, quote
from rulebound.files import read_json

INDEX = "model.safetensors.index.json"
SINGLE = "model.safetensors"
_PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")
_HUB_NAME = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?")


class Source:
    """A folder, or else a name on the hub. Files are fetched when they are first asked for."""

    def __init__(self, model: str | os.PathLike[str]) -> None:
        self.name = os.fspath(model)
        self.is_local = os.path.isdir(self.name)  # noqa: PTH112 (unlike Path.is_dir, this takes a name of any length)
        if not self.is_local and os.path.exists(self.name):  # noqa: PTH110
            raise RuleboundError(f"{self.name}: this is a file. Give the model's folder.")
        if not self.is_local and not _HUB_NAME.fullmatch(self.name):
            raise RuleboundError(f"{quote(self.name, 200)} is neither a folder nor a name like openai-community/gpt2.")

    def file(self, name: str) -> Path | None:
        if self.is_local:
            return path if (path := Path(self.name, name)).is_file() else None
        with self._asking_hub():
            try:
                return Path(huggingface_hub.hf_hub_download(self.name, name))
            except errors.RemoteEntryNotFoundError:
                return None
            except errors.LocalEntryNotFoundError:
                # Without a network, a model that was fetched before has just the files that it had then.
                if not isinstance(huggingface_hub.try_to_load_from_cache(self.name, "config.json"), str):
                    raise
                return None

    @cached_property
    def config(self) -> dict[str, Any]:
        path = self.file("config.json")
        config = {} if path is None else read_json(path)
        if not isinstance(config, dict):
            raise RuleboundError(f"{path}: not a model's settings.")
        if "recipe" in config and "format_version" in config:
            raise RuleboundError(f"{self.name}: this is a rulebound run, not a Hugging Face model.")
        if config.get("quantization_config") or config.get("quantization"):
            raise RuleboundError(f"{self.name}: the model is quantised. Use the model that it was made from.")
        return config

    @cached_property
    def shards(self) -> dict[str, str] | None:
        """The file of each tensor, or None if there is just the one file."""
        self.config  # noqa: B018 (refuses a quantised model before its weights are fetched)
        if (path := self.file(INDEX)) is not None:
            content = read_json(path)
            shards = content.get("weight_map") if isinstance(content, dict) else None
            if not isinstance(shards, dict) or not all(_is_shard(name) for name in shards.values()):
                raise RuleboundError(f"{path}: its weight_map must name safetensors files in the same folder.")
            return shards
        if self.file(SINGLE) is not None:
            return None
        if not self.is_local or any(map(self.file, _PICKLES)):
            raise RuleboundError(
                f"{self.name}: it has no {SINGLE}, and pickled weights are never loaded, since they can run code. "
                f"If you trust them, convert them with from_pretrained and save_pretrained."
            )
        raise RuleboundError(f"{self.name}: this folder has no {SINGLE} and no {INDEX}.")

    def shard(self, name: str) -> Path:
        if (path := self.file(name)) is None:
            raise RuleboundError(f"{self.name}: the shard {quote(name, 100)} is missing.")
        return path

    @property
    def weight_files(self) -> list[str]:
        return [SINGLE] if self.shards is None else sorted(set(self.shards.values()))

    def folder(self) -> Path:
        """A folder with the weights, the settings and the tokenizer."""
        paths = [self.shard(name) for name in self.weight_files]
        if not self.is_local:
            for name in ("generation_config.json", *_TOKENIZER_FILES):
                self.file(name)
        return paths[0].parent

    @contextmanager
    def _asking_hub(self) -> Iterator[None]:
        try:
            yield
        except errors.GatedRepoError as error:
            raise RuleboundError(
                f"{self.name}: the model is gated. Accept its licence on the hub, then run `hf auth login`."
            ) from error
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise RuleboundError(f"{self.name}: no such folder, and no such public model on the hub.") from error
        except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError, ConnectionError) as error:
            status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
            cause = f"refused it with status {status}" if status else "cannot be reached"
            raise RuleboundError(
                f"{self.name}: no such folder, and the hub {cause}. Check the name and the network, or give a folder."
            ) from error


_TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "tokenizer.model", "spiece.model", "chat_template.jinja"),
)


def _is_shard(name: object) -> bool:
    return isinstance(name, str) and name.endswith(".safetensors") and Path(name).name == name


def load_model(source: Source, causal: bool = False) -> Any:
    """The language model, in float32 and ready to evaluate."""
    import transformers

    kind = source.config.get("model_type")
    if kind is None:
        raise RuleboundError(f"{source.name}: it has no config.json that names a model_type.")
    if kind not in transformers.CONFIG_MAPPING:
        raise RuleboundError(
            f"{source.name}: transformers does not know the architecture {quote(str(kind))}, and a model's own code is "
            f"never run."
        )
    names = str(source.config.get("architectures"))
    loader: Any = transformers.AutoModelForCausalLM
    if source.config.get("is_encoder_decoder") or "ForMaskedLM" in names:
        if causal:
            raise RuleboundError(f"{source.name}: this needs a causal language model, and {kind} is none.")
        masked = "ForMaskedLM" in names
        loader = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForSeq2SeqLM
    folder = source.folder()
    options = {"dtype": torch.float32, "use_safetensors": True, "trust_remote_code": False, "output_loading_info": True}
    try:
        with quietly():
            model, loading = loader.from_pretrained(folder, **options)
    except Exception as error:  # each architecture and each kind of damage raises a type of its own
        reason = first_line(error)
        raise RuleboundError(f"{source.name}: cannot be loaded as a language model: {reason}") from error
    if loading["missing_keys"]:
        raise RuleboundError(f"{source.name}: not a whole language model; it lacks {min(loading['missing_keys'])}.")
    model.config.name_or_path = model.name_or_path = (
        str(Path(source.name).resolve()) if source.is_local else source.name
    )
    return model.eval()


def load_tokenizer(source: Source) -> Any:
    import transformers

    found = [path for name in _TOKENIZER_FILES if (path := source.file(name)) is not None]
    if not found:
        raise RuleboundError(f"{source.name}: it has no tokenizer. Save one there with save_pretrained.")
    try:
        with quietly():
            return transformers.AutoTokenizer.from_pretrained(found[0].parent, trust_remote_code=False)
    except Exception as error:  # as above
        reason = first_line(error)
        raise RuleboundError(f"{source.name}: its tokenizer cannot be loaded: {reason}") from error


@contextmanager
def quietly() -> Iterator[None]:
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
