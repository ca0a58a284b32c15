"""Scoring a pretrained causal model on the problems that programs and trained models meet."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from rulebound.analysis.evaluation import Scorer
from rulebound.errors import RuleboundError
from rulebound.pretrained.sources import Source, load_model, load_tokenizer
from rulebound.structure.example import Example
from rulebound.tasks.bases.padding import flush_right, groups_by_length
from rulebound.tasks.task import Task, blaming

_TOKENS_PER_WORD = 4


def pretrained_scorer(name: str, task: Task) -> Scorer:
    source = Source(name)
    return partial(_score, load_model(source, causal=True), load_tokenizer(source), task)


def _score(model: Any, tokenizer: Any, task: Task, examples: Sequence[Example]) -> dict[str, float]:
    """Exact match of the greedy continuation of the bare prompt, up to its first full stop."""
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    prompts, rooms = [], []
    for index, example in enumerate(examples):
        with blaming(index):
            rooms.append(_TOKENS_PER_WORD * task.answer_limit(example.input))
            prompts.append(tokenizer(example.input, verbose=False)["input_ids"])
            if limit is not None and len(prompts[-1]) >= limit:
                raise RuleboundError(f"a prompt has {len(prompts[-1]):,} tokens, and the model takes {limit:,}.")
    stop = task.closing_word
    stops = [tokenizer.encode(text, add_special_tokens=False)[-1] for text in (f"a {stop}", stop)]
    greedy = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0}
    answers = [""] * len(examples)
    for group in groups_by_length([len(prompt) for prompt in prompts]):
        tokens = flush_right([prompts[index] for index in group], -1)
        room = min(max(rooms[index] for index in group), (limit or 2**31) - tokens.shape[1])
        batch = {"input_ids": tokens.clamp(min=0), "attention_mask": (tokens >= 0).long()}
        rows = model.generate(**batch, max_new_tokens=room, eos_token_id=stops, pad_token_id=stops[0], **greedy)
        for index, row in zip(group, rows[:, tokens.shape[1] :], strict=True):
            text = tokenizer.decode(row[: rooms[index]], clean_up_tokenization_spaces=False)
            answers[index] = " ".join(text.partition(stop)[:2])
    return task.exact_match(answers, examples)
