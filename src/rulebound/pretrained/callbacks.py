"""Embedding policies inside Hugging Face's Trainer."""

from collections.abc import Iterable
from typing import Any

from transformers import TrainerCallback

from rulebound.nn.symbols import SymbolRows


def _tables(model: Any) -> list[Any]:
    return [table for table in (model.get_input_embeddings(), model.get_output_embeddings()) if table is not None]


class SymbolCallback(TrainerCallback):
    """Keeps the rows `ids` frozen, or resets them, in the input and the output embeddings. See `SymbolRows`.

    Make it from the model as it is before training, also when resuming, so that new rows get the same length.
    """

    def __init__(self, model: Any, ids: Iterable[int], policy: str = "frozen", **options: Any) -> None:
        self._options: dict[str, Any] = {"ids": list(ids), "policy": policy, **options}
        self.rows = SymbolRows(_tables(model), **self._options)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # PEFT may have put copies in the embeddings' place since.
        if (model := kwargs.get("model")) is not None:
            current = SymbolRows(_tables(model), **self._options)
            if list(map(id, current.matrices)) != list(map(id, self.rows.matrices)):
                self.rows = current
        self.rows.step, self.rows.last_step = state.global_step, state.max_steps

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.rows.before_step()

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.rows.after_step()
