"""The tensors that make up a model's input and output rows, through the wrappers of PEFT that are known."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from rulebound.errors import RuleboundError


@dataclass
class Table:
    """A token's row is that of the module `live`, plus a product of `factors`, unless it is `replaced`.

    A factor comes with its axis of tokens, and a replacement with the ids of its rows. `copies` are the modules that
    serve other adapters, or none.
    """

    live: Any
    copies: list[Any] = field(default_factory=list)
    factors: list[tuple[Tensor, int]] = field(default_factory=list)
    replaced: list[tuple[Tensor, list[int]]] = field(default_factory=list)
    wrappers: list[Any] = field(default_factory=list)

    @torch.no_grad()
    def expose(self, ids: list[int]) -> None:
        """Make the rows `ids` that the model uses those of `live`."""
        for factor, axis in self.factors:
            factor.transpose(0, axis)[ids] = 0
        for rows, places, tokens in self.replacements(ids):
            rows[places] = self.live.weight[tokens].to(rows)

    def replacements(self, ids: list[int]) -> list[tuple[Tensor, list[int], list[int]]]:
        """For each replacing tensor, its rows that stand for some of `ids`, and those ids."""
        wanted = set(ids)
        places = [[place for place, token in enumerate(own) if token in wanted] for _, own in self.replaced]
        return [(rows, at, [own[one] for one in at]) for (rows, own), at in zip(self.replaced, places, strict=True)]

    def parameters(self) -> list[Tensor]:
        """All that have an axis of tokens, or rows of some."""
        whole = [one for module in (self.live, *self.copies) for one in module.parameters(recurse=False)]
        return [*whole, *(tensor for tensor, _ in (*self.factors, *self.replaced))]


def tables_of(model: Any) -> list[Table]:
    """That of the input, and that of the output if there is one. Tied ones share their weight."""
    modules = (model.get_input_embeddings(), model.get_output_embeddings())
    return [_table(module) for module in modules if module is not None]


def _table(module: Any) -> Table:
    kind = f"{type(module).__module__}.{type(module).__name__}"
    if isinstance(module, nn.Embedding | nn.Linear) and not list(module.children()):
        return Table(module)
    if kind == "peft.utils.other.ModulesToSaveWrapper":
        every = [module.original_module, *module.modules_to_save.values()]
        (live,) = (one for one in every if one.weight is module.weight)
        return Table(_table(live).live, [one for one in every if one is not live])
    if kind == "peft.utils.other.TrainableTokensWrapper":
        return _table(module.token_adapter)
    if kind == "peft.tuners.trainable_tokens.layer.TrainableTokensLayer" and not module.merged:
        table = _table(module.base_layer)
        table.replaced += [
            (rows, list(module.token_indices[name])) for name, rows in module.trainable_tokens_delta.items()
        ]
        return table
    is_lora = kind in ("peft.tuners.lora.layer.Embedding", "peft.tuners.lora.layer.Linear")
    if is_lora and not module.lora_variant and not any(module.lora_bias.values()):
        table = _table(module.base_layer)
        table.factors += [(factor, 1) for factor in module.lora_embedding_A.values()]
        table.factors += [(layer.weight, 0) for layer in module.lora_B.values()]
        table.wrappers += [module, *module.lora_B.values()]
        return table
    raise RuleboundError(
        f"The model's embeddings are wrapped in {kind}, or in a variant of it, so their rows cannot be set. Plain "
        f"LoRA, modules_to_save and trainable tokens are supported."
    )


def resize(model: Any, rows: int) -> None:
    """Cut the tables to so many rows, or fill them up with zeros. Parameters stay the same objects, so ties hold."""
    tables = tables_of(model)
    before = len(tables[0].live.weight)
    for table in tables:
        modules = (table.live, *table.copies)
        whole = [(one, 0) for module in modules for one in (module.weight, getattr(module, "bias", None))]
        for tensor, axis in (*whole, *table.factors):
            if tensor is not None and tensor.shape[axis] != rows:
                margins = (*(0, 0) * (tensor.ndim - 1 - axis), 0, rows - tensor.shape[axis])
                tensor.data, tensor.grad = nn.functional.pad(tensor.data, margins), None
        for module in (*modules, *table.wrappers):
            size = "num_embeddings" if hasattr(module, "num_embeddings") else "out_features"
            setattr(module, "in_features" if getattr(module, "lora_embedding_A", None) else size, rows)
    for holder in (model.config.get_text_config(), *model.modules()):
        if vars(holder).get("vocab_size") == before:
            holder.vocab_size = rows
