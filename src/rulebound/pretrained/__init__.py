"""Hugging Face models: auditing and repairing their embeddings, and attaching a layout and a prior."""

from importlib.util import find_spec

from rulebound.errors import RuleboundError

if find_spec("transformers") is None:
    raise RuleboundError('Pretrained models need the extra hf. In rulebound\'s folder, run: pip install ".[hf]"')
