"""Adding tokens to a model in memory, with rows that it can tell apart."""

import copy
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rulebound.errors import RuleboundError, quote
from rulebound.files import read_text
from rulebound.pretrained.changes import mark
from rulebound.pretrained.embedding_tables import resize
from rulebound.pretrained.spreading import TOLERANCE, Trial


def add_symbols(
    model: Any,
    tokenizer: Any,
    names: Iterable[str],
    *,
    text: str | os.PathLike[str] | None = None,
    tolerance: float = TOLERANCE,
    seed: int = 0,
) -> list[int]:
    """Add tokens that the model can tell apart, and return their ids. No other embedding row changes.

    Args:
        model: A Hugging Face model, which is changed in place.
        tokenizer: Its tokenizer, which is changed too.
        names: The new tokens. Choose names that no text has, such as `<a>`.
        text: Ordinary text that the change must not disturb: a string is the text itself, and a `Path` its file.
            By default, a bundled page of English.
        tolerance: The most probability that may move, at any place in the half of `text` that is held out.
        seed: Decides the new rows.

    Raises:
        UnsafeRepairError: The new rows would disturb `text`. The model and the tokenizer stay as they were.
    """
    names = _checked(names, tokenizer)
    extended = copy.deepcopy(tokenizer)
    extended.add_tokens(names)
    ids = _new_ids(names, tokenizer, extended)
    trial = Trial(model, tokenizer, read_text(Path(text)) if isinstance(text, os.PathLike) else text, tolerance)
    met = set(_encoded(extended, trial.text))
    if inside := [name for name, token in zip(names, ids, strict=True) if token in met]:
        raise RuleboundError(
            f"{quote(inside[0])} occurs in ordinary text, where the model would from now on read a token that it has "
            f"never seen. Choose a name that no text has, such as <a>, or check on a text without it."
        )
    # A matrix often has spare rows already, and new tokens take those first.
    size = len(trial.matrices["input"])
    # A tokenizer may also have tokens beyond the matrix, as Gemma 3's has. They get rows now, which must not stay zero.
    drawn = [*ids, *sorted(set(range(size, max(ids))).difference(ids))]
    try:
        resize(model, max(size, max(ids) + 1))
        trial.respread(drawn, min(size, len(tokenizer)), seed)
    except BaseException:
        resize(model, size)
        raise
    tokenizer.add_tokens(names)
    for table in trial.tables:
        for other in table.copies:
            other.weight.data[drawn] = table.live.weight.data[drawn].to(other.weight)
        for parameter in table.parameters():
            mark(parameter)
    return ids


def _encoded(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


def _checked(names: Iterable[str], tokenizer: Any) -> list[str]:
    listed = [] if isinstance(names, str) else list(names)
    if not listed or not all(isinstance(name, str) and name.strip() for name in listed):
        raise RuleboundError('Give a list of names, none of them blank, such as ["<a>", "<b>"].')
    known = set(tokenizer.get_vocab())
    for name in listed:
        if name in known:
            raise RuleboundError(f"{quote(name)} is a token already, or is named twice. To redraw a row, use repair.")
        known.add(name)
        tokens = _encoded(tokenizer, name)
        if len(tokens) == 1 and _spells(tokenizer, tokens[0], name):
            token = tokenizer.convert_ids_to_tokens(tokens[0])
            raise RuleboundError(f"{quote(name)} is a token already: the tokenizer reads it as {quote(token)}.")
    return listed


def _spells(tokenizer: Any, token: int, name: str) -> bool:
    """Whether a token stands for the whole name. One for unknown text does not, nor one that is left of it."""
    normalizer = getattr(getattr(tokenizer, "backend_tokenizer", None), "normalizer", None)
    fold = str if normalizer is None else normalizer.normalize_str
    return bool(fold(tokenizer.decode([token], clean_up_tokenization_spaces=False).strip()) == fold(name.strip()))


def _new_ids(names: list[str], tokenizer: Any, extended: Any) -> list[int]:
    """What encoding each name gives once all are added. It must be one new token, of that name alone."""
    old = set(tokenizer.get_vocab().values())
    owners: dict[int, str] = {}
    for name in names:
        # Some tokenizers put a token for a space in front.
        tokens = [
            one
            for one in _encoded(extended, name)
            if one not in old or extended.decode([one], clean_up_tokenization_spaces=False).strip()
        ]
        if len(tokens) != 1 or tokens[0] in old:
            raise RuleboundError(f"The tokenizer would not read {quote(name)} as one new token. Choose another name.")
        if owners.setdefault(tokens[0], name) != name:
            raise RuleboundError(f"The tokenizer reads {quote(owners[tokens[0]])} and {quote(name)} as the same token.")
    return list(owners)
