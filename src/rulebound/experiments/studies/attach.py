"""A small pretrained model fine-tuned on short sums, with an attached layout and prior and without."""

import time
from functools import partial
from random import Random
from typing import Any

import pydantic
import tokenizers
from transformers import PreTrainedTokenizerFast

from rulebound.analysis.evaluation import FITTED, draw_split, fits
from rulebound.blocks import Table
from rulebound.experiments.claim import Options
from rulebound.experiments.studies.fine_tuning import FineTuning, fine_tune, keep_tokens, measure_arms
from rulebound.nn.prior import Prior
from rulebound.pretrained.attaching import attach
from rulebound.pretrained.collating import Collator
from rulebound.pretrained.sources import Source, load_model, load_tokenizer
from rulebound.structure.relation import KeyIn, Offset, QueryIn
from rulebound.tasks.arithmetic.addition import Addition, AdditionSettings
from rulebound.training.devices import find_device

_FACTORS = (1, 2, 5)  # the test lengths, as multiples of the training length
_WRITING = QueryIn("equals", "answer") & KeyIn("a", "b")
# Operands see only themselves, so however deep the model is, a digit of the sum depends on two columns.
_RELATIONS = (
    Offset(0, level="position").named("itself"),
    (_WRITING & Offset(0)).named("same column"),
    (_WRITING & Offset(1)).named("next column"),
)
_PLAN = {"model": "EleutherAI/pythia-14m", "steps": 1200, "batch_size": 32, "learning_rate": 5e-4}
_ARMS = ("attached", "plain")


class _Plan(FineTuning):
    length: int = pydantic.Field(default=3, ge=1, le=100)


def fine_tuning(options: Options) -> list[Table]:
    plan = _Plan.parse(_PLAN | dict(options.settings), "--set")
    rows = list(measure_arms(partial(_arm, plan, options), _ARMS, options).values())
    columns = ("arm", "seed", "train", *(f"{factor * plan.length} digits" for factor in _FACTORS), "CPU s")
    title = f"Exact match of {plan.model}, after sums of up to {plan.length} digits"
    return [Table(title, columns, rows, _verdict(rows, plan))]


def _verdict(rows: list[list[Any]], plan: _Plan) -> str:
    pairs = list(zip(rows[::2], rows[1::2], strict=True))
    fitted = sum(fits("exact_match", plain[2]) for _, plain in pairs)
    held = sum(min(ours[2], ours[-2], plain[2]) >= FITTED > plain[-2] for ours, plain in pairs)
    return (
        f"The claim is that both arms fit their training sums, and only the attached one is at {FITTED:.0%} on "
        f"{_FACTORS[-1] * plan.length} digits. It {'held' if held == len(pairs) else 'did not hold'} ({held} of "
        f"{len(pairs)} seeds). The plain arm fitted on {fitted}, and counts as beaten only there. The vocabulary is "
        f"cut to the task's symbols."
    )


def _arm(plan: _Plan, options: Options, arm: str, seed: int) -> list[Any]:
    model, collator = _prepared(plan, arm, options.device)
    task, began = collator.task, time.process_time()
    for _ in fine_tune(model, plan, lambda step: collator(task.sample(Random(f"{seed}/{step}"), plan.batch_size))):
        pass
    seconds = time.process_time() - began
    names = ["train", *(f"length-{factor * plan.length}" for factor in _FACTORS)]
    splits = {split.name: split for split in task.splits([factor * plan.length for factor in _FACTORS])}
    scores = [
        task.exact_match(collator.predict(model, [one.input for one in examples]), examples)["exact_match"]
        for examples in (draw_split(splits[name], plan.count, 0) for name in names)
    ]
    return [arm, seed, *scores, seconds]


def _prepared(plan: _Plan, arm: str, device: str) -> tuple[Any, Collator]:
    source, task = Source(plan.model), Addition(AdditionSettings(max_length=plan.length))
    model = load_model(source, causal=True)
    keep_tokens(model, Collator(task, load_tokenizer(source)).layout.ids)
    symbols = tokenizers.models.WordLevel({symbol: row for row, symbol in enumerate(task.vocabulary)})
    collator = Collator(task, PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(symbols)))
    model.to(find_device(device))
    if arm == "attached":
        heads = model.config.num_attention_heads
        aims = [[_RELATIONS[1 + head % 2].label] for head in range(heads)]
        prior = Prior(_RELATIONS, heads, model.config.num_hidden_layers, aims=aims, keep=["itself"])
        attach(model, collator.layout, prior)
    return model, collator
