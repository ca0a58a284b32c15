"""Tiny random Hugging Face models, and a tokenizer of single characters."""

import string

import torch
import transformers
from tokenizers import Tokenizer, decoders, models

ARCHITECTURES = ("llama", "qwen3", "gemma3_text", "gpt_neox")
# In transformers 4, GPT-2 drops the arguments that it does not know, and so `attach` refuses it.
WITH_POSITION_TABLE = () if transformers.__version__.startswith("4.") else ("gpt2",)
ARCHITECTURES += WITH_POSITION_TABLE
ROWS = 160


def tiny_tokenizer(*extra):
    tokens = ["<unk>", *extra, *string.printable[:97]]
    inner = Tokenizer(models.BPE({token: row for row, token in enumerate(tokens)}, [], unk_token="<unk>"))
    inner.decoder = decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, unk_token="<unk>")


def tiny_config(kind="llama", **more):
    sizes = {"vocab_size": ROWS, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"max_position_embeddings": 128, "initializer_range": 0.2, "bos_token_id": None, "eos_token_id": None}
    if kind != "gpt2":
        sizes["intermediate_size"] = 48
    if kind not in ("gpt2", "gpt_neox"):
        sizes |= {"num_key_value_heads": 2, "head_dim": 8}
    if kind == "gemma3_text":
        sizes |= {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
    return transformers.AutoConfig.for_model(kind, **{**sizes, **more})


def tiny_model(kind="llama", **more):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return transformers.AutoModelForCausalLM.from_config(tiny_config(kind, **more)).eval()
