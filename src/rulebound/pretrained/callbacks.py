"""Embedding policies inside Hugging Face's Trainer."""

from collections.abc import Iterable
from typing import Any

from transformers import TrainerCallback

from rulebound.nn.symbols import SymbolRows


class SymbolCallback(TrainerCallback):
    """Keeps the rows `ids` frozen, or resets them, in the input and the output embeddings. See `SymbolRows`.

    Make it from the model as it is before training, also when resuming, so that new rows get the same length.
    """

    def __init__(self, model: Any, ids: Iterable[int], policy: str = "frozen", **options: Any) -> None:
        modules = [model.get_input_embeddings(), model.get_output_embeddings()]
        self.rows = SymbolRows([module for module in modules if module is not None], ids, policy, **options)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.rows.step, self.rows.last_step = state.global_step, state.max_steps

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.rows.before_step()

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.rows.after_step()
