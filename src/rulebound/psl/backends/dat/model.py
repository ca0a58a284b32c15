"""The Discrete-Attention-only Transformer: one attention layer per production, on blocks of one-hot registers."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from rulebound.errors import InputError, RuleboundError
from rulebound.psl.backends.dat.dense import DenseDAT
from rulebound.psl.backends.dat.layers import LayerStack, Residual
from rulebound.psl.backends.dat.session import TensorSession
from rulebound.psl.backends.dat.space import Space
from rulebound.psl.backends.dat.weights import BlockSparse
from rulebound.psl.backends.execution import MAX_NEW_TOKENS, Backend, Session
from rulebound.psl.store import Compiled, save_compiled

MAX_RESIDUAL_VALUES = 250_000_000  # 1 GB in float32, of which a layer makes copies
_VALUES_PER_BATCH = 2_000_000  # prompts share a residual stream of up to 8 MB; more would add padding


class DAT(LayerStack, Backend):
    """A program as attention layers. `layers[i]` holds production i: one layer, or a few if it needs flags.

    The residual stream has shape (batch, cells, registers, width), with `registers` naming the third axis and
    `vocabulary(prompt)` the last.
    """

    backend = "dat"

    def forward(self, prompts: str | Sequence[str], *, max_new_tokens: int = MAX_NEW_TOKENS) -> Residual:
        """The residual stream after one pass. Shorter prompts are padded on the left with empty cells."""
        batch = self._batch(prompts, max_new_tokens)
        self._sizes(batch, max_new_tokens)
        return self._one_pass(list(range(len(batch))), TensorSession(self, batch, max_new_tokens))

    def vocabulary(self, prompt: str, *, max_new_tokens: int = MAX_NEW_TOKENS) -> list[str]:
        """The symbol that each place of a block stands for. Places beyond these are unused."""
        return Space(self.symbols, [prompt.split()], max_new_tokens).vocabularies[0]

    def dense(self) -> Backend:
        """The same model with square matrices written out and no cache. It is the plain reference, and very slow."""
        return DenseDAT(self)

    def summary(self) -> str:
        size = sum(tensor.nbytes for tensor in self.state_dict().values())
        return f"{super().summary()} The block-sparse weights take {size:,} bytes."

    def check_loaded(self, place: str) -> None:
        for weights in self.modules():
            if isinstance(weights, BlockSparse) and not weights.fits(len(self.registers)):
                raise RuleboundError(f"{place}: the weights name a register or a shift that does not exist.")

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        description = Compiled(backend="dat", program=self.program, dimensions=tuple(self.registers))
        save_compiled(description, self, path, overwrite)

    def _sizes(self, prompts: list[list[str]], limit: int) -> list[int]:
        """How many values each prompt's residual stream has. Too many are refused."""
        sizes = []
        for index, prompt in enumerate(prompts):
            width = len(prompt) + limit + len(self.symbols) + len(set(prompt)) + 2
            sizes.append(len(prompt) * len(self.registers) * width)
            if sizes[-1] > MAX_RESIDUAL_VALUES:
                raise InputError(
                    index,
                    f"with one-hot registers, this prompt and --max-new-tokens need {sizes[-1]:,} values, "
                    f"and the limit is {MAX_RESIDUAL_VALUES:,}. Use the engine.",
                )
        return sizes

    def _sessions(self, prompts: list[list[str]], limit: int) -> Iterator[tuple[list[int], Session[Any]]]:
        sizes = self._sizes(prompts, limit)
        order = sorted(range(len(prompts)), key=lambda index: -sizes[index])
        while order:
            count = max(1, _VALUES_PER_BATCH // sizes[order[0]])
            batch, order = order[:count], order[count:]
            with torch.inference_mode():
                yield batch, TensorSession(self, [prompts[index] for index in batch], limit)
