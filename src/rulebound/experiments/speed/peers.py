"""Other libraries' decoders with coupled position IDs, at the size of one of our models and behind its interface."""

import inspect
import sys
from abc import ABC, abstractmethod
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from rulebound.errors import missing_extra
from rulebound.nn.settings import ModelSettings
from rulebound.structure.coordinates import Coordinates


class Peer(nn.Module, ABC):
    """Each has fused attention and norms, no dropout, and reads out only the positions that are asked for."""

    def __init__(self, settings: ModelSettings, vocabulary: int) -> None:
        super().__init__()
        self.readout = nn.Linear(settings.width, vocabulary, bias=False)

    @abstractmethod
    def hidden(self, tokens: Tensor, ids: Tensor, cache: Any, caching: bool) -> tuple[Tensor, Any]:
        """The final states of the tokens that are not in the cache, and the new cache."""

    def forward(self, coordinates: Coordinates, last: int) -> Tensor:
        return self.readout(self.hidden(coordinates.tokens, _ids(coordinates), None, False)[0][:, -last:])

    @torch.inference_mode()
    def decode(self, coordinates: Coordinates, prompt_length: int) -> Tensor:
        """Greedy decoding with a key-value cache, in a plain loop, since `generate` cannot take coupled IDs."""
        tokens, ids, cache = coordinates.tokens[:, :prompt_length], _ids(coordinates), None
        while tokens.shape[1] <= coordinates.length:
            hidden, cache = self.hidden(tokens, ids[:, : tokens.shape[1]], cache, True)
            tokens = torch.cat([tokens, self.readout(hidden[:, -1:]).argmax(-1)], 1)
        return tokens[:, prompt_length:]


def _ids(coordinates: Coordinates) -> Tensor:
    return (coordinates.levels if coordinates.position_ids is None else coordinates.position_ids)[..., 0]


class XTransformer(Peer):
    def __init__(self, settings: ModelSettings, vocabulary: int, ids: int) -> None:
        from x_transformers import Decoder, TransformerWrapper

        super().__init__(settings, vocabulary)
        layers = Decoder(
            dim=settings.width,
            depth=settings.layers,
            heads=settings.heads,
            attn_dim_head=settings.head_width,
            attn_flash=True,
            ff_mult=settings.feed_forward / settings.width,
            ff_glu=True,
            ff_no_bias=True,
        )
        self.inner = TransformerWrapper(
            num_tokens=vocabulary, max_seq_len=ids, attn_layers=layers, return_only_embed=True
        )
        self.inner.pos_emb.max_seq_len = sys.maxsize  # it would refuse more tokens than IDs, though tokens share them

    def hidden(self, tokens: Tensor, ids: Tensor, cache: Any, caching: bool) -> tuple[Tensor, Any]:
        if not caching:
            return self.inner(tokens, pos=ids), None
        states, cache = self.inner(tokens, pos=ids, cache=cache, return_intermediates=True)
        return states, cache


class HuggingFace(Peer):
    """GPT-2, whose position table takes any IDs. Its ungated feed-forward layer is half as wide again as ours."""

    def __init__(self, settings: ModelSettings, vocabulary: int, ids: int) -> None:
        from transformers import GPT2Config, GPT2Model

        super().__init__(settings, vocabulary)
        sizes: dict[str, Any] = {"n_embd": settings.width, "n_layer": settings.layers, "n_head": settings.heads}
        sizes |= {"vocab_size": vocabulary, "n_positions": ids, "n_inner": settings.feed_forward * 3 // 2}
        plain: dict[str, Any] = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
        plain |= {"activation_function": "gelu", "bos_token_id": 0, "eos_token_id": 0, "attn_implementation": "sdpa"}
        self.inner = GPT2Model(GPT2Config(**sizes, **plain, initializer_range=settings.width**-0.5))
        self._cache_name = "cache" if "cache" in inspect.signature(self.inner.forward).parameters else "past_key_values"

    def hidden(self, tokens: Tensor, ids: Tensor, cache: Any, caching: bool) -> tuple[Tensor, Any]:
        new = slice(None) if cache is None else slice(-1, None)
        # Without a mask, repeated IDs would be taken for packed sequences.
        mask = torch.ones_like(tokens)
        given = {} if cache is None else {self._cache_name: cache}
        result = self.inner(tokens[:, new], attention_mask=mask, position_ids=ids[:, new], use_cache=caching, **given)
        return result.last_hidden_state, result.get(self._cache_name)


def make_peers(settings: ModelSettings, vocabulary: int, ids: int, seed: int = 0) -> dict[str, Peer]:
    if find_spec("x_transformers") is None or find_spec("transformers") is None:
        raise missing_extra("This benchmark", "bench")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return {
            "x-transformers": XTransformer(settings, vocabulary, ids),
            "hugging-face": HuggingFace(settings, vocabulary, ids),
        }
