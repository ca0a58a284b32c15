"""Re-spreading chosen embedding rows of a model in memory, and measuring what that does to ordinary text."""

import re
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rulebound.errors import RuleboundError, UnsafeRepairError
from rulebound.files import read_text
from rulebound.nn.transformer import evaluating
from rulebound.pretrained.embedding_tables import tables_of

TOLERANCE = 1e-3  # the most probability that may move at a place; up to this, no greedy prediction may change
_SAMPLE = 4096  # used rows that new ones are mixed from; more would model them better, and take memory
_LOUD_DIRECTIONS = 8  # of the hidden states; avoiding more is safer, and leaves the rows less room to differ
_PASSAGE_TOKENS = 64  # short, since a whole vocabulary's probabilities are kept at each place
_MAX_PASSAGES = 64  # bounds the time and that memory
_LEAST_TO_CENTRE = 8  # new rows; centring fewer would set them against each other


def spread_rows(used: Tensor, count: int, generator: torch.Generator, hidden: Tensor | None = None) -> Tensor:
    """New rows with the covariance and the spread of the `used` ones, around their mean.

    Output rows avoid the main directions of the final `hidden` states, or they would take every prediction.
    """
    mean = used.mean(0)
    centred = used - mean
    directions = torch.randn(count, len(used), generator=generator) @ centred
    if hidden is not None:
        loud = torch.linalg.svd(hidden, full_matrices=False).Vh[: min(_LOUD_DIRECTIONS, used.shape[1] // 4)]
        directions -= directions @ loud.T @ loud
    if count >= _LEAST_TO_CENTRE:
        directions -= directions.mean(0)
    return mean + functional.normalize(directions, dim=1) * centred.square().sum(1).mean().sqrt()


class Trial:
    """A model on two halves of a text: one to calibrate a change on, and one held out to judge it."""

    def __init__(self, model: Any, tokenizer: Any, text: str | None, tolerance: float) -> None:
        if not 0 < tolerance <= 1:
            raise RuleboundError(f"The tolerance must be above 0 and at most 1, not {tolerance}.")
        if getattr(model, "is_quantized", False):
            raise RuleboundError("The model is quantised. Change the model that it was made from.")
        if not hasattr(model, "get_output_embeddings") or model.get_output_embeddings() is None:
            raise RuleboundError(f"{type(model).__name__} has no language-model head, so no effect can be measured.")
        if hasattr(model, "rulebound"):
            raise RuleboundError(
                "This model has a layout, and so cannot read ordinary text. Add symbols before attach."
            )
        self.model, self.tolerance, self.tables = model, tolerance, tables_of(model)
        self.text = read_text(Path(__file__).with_name("prose.txt")) if text is None else text
        passages = _passages(tokenizer, self.text)
        if len(passages) < 2:
            raise RuleboundError(
                "The text is too short. Give two paragraphs or more; in Python, give a file as a Path."
            )
        if max(map(max, passages)) >= len(self.matrices["input"]):
            raise RuleboundError("The tokenizer has tokens that the model has no rows for.")
        self.held_out = passages[1::2]
        self.hidden = torch.cat([self._run(passage)[0] for passage in passages[::2]])
        self.before = [self._run(passage)[1] for passage in self.held_out]

    @property
    def matrices(self) -> dict[str, Tensor]:
        first, last = (table.live.weight for table in self.tables)
        return {"input": first.data} if first is last else {"input": first.data, "output": last.data}

    def respread(self, ids: Sequence[int], used: int, seed: int, dtype: torch.dtype | None = None) -> dict[str, Any]:
        """Draw the rows `ids` like the other ones below `used`, rounded to `dtype`. An unsafe change is undone."""
        # The ids enter the seed, or a second repair would give other tokens the very same rows.
        generator = torch.Generator().manual_seed(Random(f"{seed}/{list(ids)}").getrandbits(63))
        others = torch.tensor(sorted(set(range(used)).difference(ids)), dtype=torch.long)
        if len(others) < 2:
            raise RuleboundError("Leave at least two rows as they are, for the new ones to be modelled on.")
        sample = others[torch.randperm(len(others), generator=generator)[:_SAMPLE]]
        matrices = self.matrices
        parts = [
            *matrices.values(),
            *(factor.data.transpose(0, axis) for one in self.tables for factor, axis in one.factors),
        ]
        places = [(part, list(ids)) for part in parts]
        places += [(rows.data, at) for one in self.tables for rows, at, _ in one.replacements(list(ids))]
        kept = [(part, at, part[at]) for part, at in places]
        state = generator.get_state()
        try:
            for side, matrix in matrices.items():
                # An untied model copies a token only if its two rows are the same mixture of the used ones.
                generator.set_state(state)
                hidden = self.hidden if side == "output" or len(matrices) == 1 else None
                rows = spread_rows(matrix[sample].float().cpu(), len(ids), generator, hidden)
                matrix[list(ids)] = rows.to(dtype or matrix.dtype).to(matrix)
            for table in self.tables:
                table.expose(list(ids))
            return self._judge(ids)
        except BaseException:
            for part, at, rows in kept:
                part[at] = rows
            raise

    def _judge(self, ids: Sequence[int]) -> dict[str, Any]:
        variation = mass = 0.0
        changed = 0
        for passage, before in zip(self.held_out, self.before, strict=True):
            after = self._run(passage)[1]
            before = functional.pad(before, (0, after.shape[1] - before.shape[1]))
            variation = max(variation, float((after - before).abs().sum(1).nan_to_num(2).max()) / 2)
            mass = max(mass, float(after[:, list(ids)].sum(1).nan_to_num(1).max()))
            changed += int((after.argmax(1) != before.argmax(1)).sum())
        effect = {
            "safe": variation <= self.tolerance and (not changed or self.tolerance > TOLERANCE),
            "ids": list(ids),
            "positions": sum(map(len, self.before)),
            "changed_predictions": changed,
            "max_total_variation": variation,
            "max_probability": mass,
            "tolerance": self.tolerance,
        }
        if not effect["safe"]:
            raise UnsafeRepairError(
                f"Nothing was changed: on held-out text the new rows move up to {variation:.2g} of the probability, "
                f"where the tolerance is {self.tolerance:g}, and change {changed} greedy predictions. Name fewer "
                f"tokens and only unused ones, try another seed, or raise the tolerance.",
                effect,
            )
        return effect

    def _run(self, passage: list[int]) -> tuple[Tensor, Tensor]:
        """What the output rows are multiplied with, and the probabilities, at each position."""
        model, states = self.model, []
        tokens = torch.tensor([passage], device=self.matrices["input"].device)
        extra = {"labels": tokens} if model.config.is_encoder_decoder else {}
        hook = model.get_output_embeddings().register_forward_pre_hook(lambda _, given: states.append(given[0]))
        with hook, evaluating(model):
            logits = model(input_ids=tokens, attention_mask=torch.ones_like(tokens), **extra).logits
        if not states:
            raise RuleboundError(f"{type(model).__name__} does not call its output embeddings, so it is unsupported.")
        return states[0][0].float().cpu(), logits[0].float().softmax(-1).cpu()


def _passages(tokenizer: Any, text: str) -> list[list[int]]:
    paragraphs = [part for part in re.split(r"\n\s*\n", text[: 2**20]) if part.strip()]
    pieces = (
        tokens[start : start + _PASSAGE_TOKENS]
        for tokens in (tokenizer(part, verbose=False)["input_ids"] for part in paragraphs[:_MAX_PASSAGES])
        for start in range(0, len(tokens), _PASSAGE_TOKENS)
    )
    return list(pieces)[:_MAX_PASSAGES]
