"""Finding a model's files, in a folder or on the hub, and loading it without pickles or remote code."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import errors
from transformers.utils import CONFIG_NAME, logging
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME as INDEX
from transformers.utils import SAFE_WEIGHTS_NAME as SINGLE
from transformers.utils.hub import cached_file
from transformers.utils.peft_utils import ADAPTER_CONFIG_NAME

from rulebound.errors import RuleboundError, first_line, quote
from rulebound.files import read_json

_ORIGIN = "rulebound_origin"
_PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")
_HUB_NAME = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?")


class Source:
    """A folder, or else a name on the hub, as `from_pretrained` reads them. Files are fetched when first asked for."""

    def __init__(self, model: str | os.PathLike[str], revision: str | None = None, subfolder: str = "") -> None:
        self.name, self.revision, self.subfolder = os.fspath(model), revision, subfolder
        self.is_local = os.path.isdir(self.name)  # noqa: PTH112 (unlike Path.is_dir, this takes a name of any length)
        if not self.is_local and os.path.exists(self.name):  # noqa: PTH110
            raise RuleboundError(f"{self.name}: this is a file. Give the model's folder.")
        if not self.is_local and not _HUB_NAME.fullmatch(self.name):
            raise RuleboundError(f"{quote(self.name, 200)} is neither a folder nor a name like openai-community/gpt2.")
        if self.is_local and revision is not None:
            raise RuleboundError(f"{self.name}: this is a folder, and only a model on the hub has revisions.")
        if self.is_local and not Path(self.name, subfolder).is_dir():
            raise RuleboundError(f"{self.name}: it has no subfolder {quote(subfolder, 200)}.")

    def file(self, name: str) -> Path | None:
        try:
            with quietly():
                path = cached_file(self.name, name, revision=self.revision, subfolder=self.subfolder)
        except OSError as error:
            cause = error.__cause__
            # Without a network, a model that was fetched before has just the files that it had then.
            if isinstance(cause, errors.LocalEntryNotFoundError) and name != CONFIG_NAME and self.config:
                return None
            if "does not appear to have" in str(error):
                return None
            raise RuleboundError(f"{self.name}: {self._fault(cause or error)}") from error
        return None if path is None else Path(path)

    @cached_property
    def config(self) -> dict[str, Any]:
        path = self.file(CONFIG_NAME)
        config = {} if path is None else read_json(path)
        if not isinstance(config, dict):
            raise RuleboundError(f"{path}: not a model's settings.")
        if "recipe" in config and "format_version" in config:
            raise RuleboundError(f"{self.name}: this is a rulebound run, not a Hugging Face model.")
        if config.get("quantization_config") or config.get("quantization"):
            raise RuleboundError(f"{self.name}: the model is quantised. Use the model that it was made from.")
        return config

    @cached_property
    def weights(self) -> str:
        """The name of the file of weights, or of their index, in transformers' order."""
        own = self.config.get("transformers_weights")  # this also refuses a quantised model before it is fetched
        if self.file(ADAPTER_CONFIG_NAME) is not None:
            raise RuleboundError(f"{self.name}: this is a PEFT adapter. Give its base model, or merge the two first.")
        if own is not None and not (isinstance(own, str) and _is_shard(own.removesuffix(".index.json"))):
            raise RuleboundError(f"{self.name}: transformers_weights must name safetensors in the same folder.")
        for name in (own,) if own else (SINGLE, INDEX):
            if self.file(name) is not None:
                return name
        if own is None and (not self.is_local or any(map(self.file, _PICKLES))):
            raise RuleboundError(
                f"{self.name}: it has no {SINGLE}, and pickled weights are never loaded, since they can run code. "
                f"If you trust them, convert them with from_pretrained and save_pretrained."
            )
        raise RuleboundError(f"{self.name}: this folder has no {own or f'{SINGLE} and no {INDEX}'}.")

    @cached_property
    def shards(self) -> dict[str, str] | None:
        """The file of each tensor, or None if there is just the one file."""
        if _is_shard(self.weights):
            return None
        content = read_json(path := self.shard(self.weights))
        shards = content.get("weight_map") if isinstance(content, dict) else None
        if not isinstance(shards, dict) or not all(_is_shard(name) for name in shards.values()):
            raise RuleboundError(f"{path}: its weight_map must name safetensors files in the same folder.")
        return shards

    def shard(self, name: str) -> Path:
        if (path := self.file(name)) is None:
            raise RuleboundError(f"{self.name}: the shard {quote(name, 100)} is missing.")
        return path

    @property
    def weight_files(self) -> list[str]:
        return [self.weights] if self.shards is None else sorted(set(self.shards.values()))

    def folder(self) -> Path:
        """A folder with the weights, the settings and the tokenizer."""
        paths = [self.shard(name) for name in self.weight_files]
        if not self.is_local:
            for name in ("generation_config.json", *_TOKENIZER_FILES):
                self.file(name)
        return paths[0].parent

    def _fault(self, error: BaseException) -> str:
        if isinstance(error, errors.GatedRepoError):
            return "the model is gated. Accept its licence on the hub, then run `hf auth login`."
        if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            return "no such folder, and no such public model on the hub."
        if isinstance(error, errors.RevisionNotFoundError):
            return f"it has no revision {quote(str(self.revision), 100)}."
        if isinstance(error, errors.LocalEntryNotFoundError | errors.HfHubHTTPError):
            status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
            cause = f"refused it with status {status}" if status else "cannot be reached"
            at = "" if self.revision is None else ", its revision"
            return f"no such folder, and the hub {cause}. Check the name{at} and the network, or give a folder."
        return first_line(error)


_TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "tokenizer.model", "spiece.model", "chat_template.jinja"),
)


def _is_shard(name: object) -> bool:
    return isinstance(name, str) and name.endswith(".safetensors") and Path(name).name == name


def load_model(source: Source, causal: bool = False, dtype: torch.dtype = torch.float32) -> Any:
    """The language model, ready to evaluate."""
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
    options = {"dtype": dtype, "use_safetensors": True, "trust_remote_code": False, "output_loading_info": True}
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
    setattr(model, _ORIGIN, {"revision": source.revision, "subfolder": source.subfolder})
    return model.eval()


def origin_of(model: Any) -> dict[str, Any]:
    """The revision and the subfolder that a model came from, as far as it says."""
    return getattr(model, _ORIGIN, {"revision": None, "subfolder": ""})


def unwrapped(model: Any) -> Any:
    """The transformers model inside a PEFT one."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def load_tokenizer(source: Source) -> Any:
    import transformers

    found = [path for name in _TOKENIZER_FILES if (path := source.file(name)) is not None]
    if not found:
        raise RuleboundError(
            f"{Path(source.name, source.subfolder)}: it has no tokenizer. Save one there with save_pretrained."
        )
    try:
        with quietly():
            return transformers.AutoTokenizer.from_pretrained(found[0].parent, trust_remote_code=False)
    except Exception as error:  # as above
        reason = first_line(error)
        raise RuleboundError(f"{source.name}: its tokenizer cannot be loaded: {reason}") from error


@contextmanager
def quietly() -> Iterator[None]:
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
