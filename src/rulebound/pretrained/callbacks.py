"""Embedding policies inside Hugging Face's Trainer."""

from collections.abc import Iterable
from typing import Any

import torch
from transformers import TrainerCallback

from rulebound.errors import RuleboundError
from rulebound.nn.symbols import SymbolRows
from rulebound.pretrained.changes import mark
from rulebound.pretrained.embedding_tables import tables_of


class SymbolCallback(TrainerCallback):
    """A callback for a `Trainer` that freezes or resets some rows of the input and output embeddings.

    The policy holds for the rows that the model uses, with what PEFT adds to them or puts in their place.

    Args:
        model: The model as it is before training, also when resuming, so that new rows get the same length.
        ids: The rows, such as those that `add_symbols` returned.
        policy: `frozen`, `reset`, `temporary` or `fresh`, as in `SymbolRows`.
        **options: Further arguments of `SymbolRows`, such as `every`.
    """

    def __init__(self, model: Any, ids: Iterable[int], policy: str = "frozen", **options: Any) -> None:
        self._options: dict[str, Any] = {"ids": list(ids), "policy": policy, **options}
        self.rows = self._follow(model)

    def _follow(self, model: Any) -> SymbolRows:
        self._tables = tables_of(model)
        rows = SymbolRows([table.live for table in self._tables], **self._options)
        self._ids = rows.ids.tolist()
        factors = (factor.transpose(0, axis) for table in self._tables for factor, axis in table.factors)
        if rows.policy == "frozen" and any(factor[self._ids].any() for factor in factors):
            raise RuleboundError(
                "A LoRA on the embeddings already adds to these rows, so they would move as it learns. Merge it "
                "first, or leave the embeddings out of its target_modules."
            )
        return rows

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # PEFT may have put copies in the embeddings' place since.
        if (model := kwargs.get("model")) is not None:
            current = self._follow(model)
            if list(map(id, current.matrices)) != list(map(id, self.rows.matrices)):
                self.rows = current
        self.rows.step, self.rows.last_step = state.global_step, state.max_steps

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.rows.before_step()
        self._held = [
            (rows, places, rows.detach()[places])
            for table in self._tables
            for rows, places, _ in table.replacements(self._ids)
        ]

    @torch.no_grad()
    def on_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        rows = self.rows
        rows.after_step()
        if rows.policy == "frozen" or rows.resets_after(rows.step):
            for table in self._tables:
                table.expose(self._ids)
        if rows.policy == "frozen":
            for tensor, places, values in self._held:
                tensor[places] = values
        elif rows.resets_after(rows.step):
            for matrix in rows.matrices:
                mark(matrix)  # or a frozen matrix would be missing from PEFT's checkpoints
