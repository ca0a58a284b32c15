"""Scoring a pretrained causal model on the problems that programs and trained models meet."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from rulebound.analysis.evaluation import Scorer
from rulebound.errors import RuleboundError
from rulebound.pretrained.greedy import write_greedily
from rulebound.pretrained.sources import Source, load_model, load_tokenizer
from rulebound.structure.example import Example
from rulebound.tasks.bases.padding import groups_by_length
from rulebound.tasks.task import Task, blaming

_TOKENS_PER_WORD = 4  # an allowance for words that a tokenizer splits, which ends a runaway answer


def pretrained_scorer(source: Source, task: Task) -> Scorer:
    return partial(_score, load_model(source, causal=True), load_tokenizer(source), task)


def _score(model: Any, tokenizer: Any, task: Task, examples: Sequence[Example]) -> dict[str, float]:
    """Exact match of the greedy continuation of the bare prompt, up to its first full stop."""
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    prompts, words = [], []
    for index, example in enumerate(examples):
        with blaming(index):
            words.append(task.answer_limit(example.input))
            prompts.append(tokenizer(example.input, verbose=False)["input_ids"])
            if limit is not None and len(prompts[-1]) >= limit:
                raise RuleboundError(f"a prompt has {len(prompts[-1]):,} tokens, and the model takes {limit:,}.")
    decode, stop = partial(tokenizer.decode, clean_up_tokenization_spaces=False), task.closing_word

    def is_done(group: list[int], number: int, tokens: list[int]) -> bool:
        """An answer also ends once it has more words than any answer to its prompt can have."""
        text, most = decode(tokens), words[group[number]]
        return stop in text or len(text.split()) > most or len(tokens) >= _TOKENS_PER_WORD * most

    answers = [""] * len(examples)
    for group in groups_by_length([len(prompt) for prompt in prompts]):
        rows = [prompts[index] for index in group]
        room = min(_TOKENS_PER_WORD * max(words[index] for index in group), (limit or 2**31) - len(rows[0]))
        for index, tokens in zip(group, write_greedily(model, rows, room, partial(is_done, group)), strict=True):
            answers[index] = " ".join(decode(tokens).partition(stop)[:2])
    return task.exact_match(answers, examples)
