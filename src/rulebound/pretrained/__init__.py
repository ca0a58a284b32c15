"""Hugging Face models: auditing and repairing their embeddings, and attaching a layout and a prior."""

from importlib.util import find_spec

from rulebound.errors import missing_extra

if find_spec("transformers") is None:
    raise missing_extra("A pretrained model", "hf")
