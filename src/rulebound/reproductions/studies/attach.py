"""A small pretrained model fine-tuned on short sums, with an attached layout and prior and without."""

import time
from functools import partial
from random import Random
from typing import Any

import pydantic
import torch

from rulebound.analysis.evaluation import draw_split
from rulebound.nn.prior import Prior
from rulebound.pretrained.attaching import attach
from rulebound.pretrained.collating import Collator
from rulebound.pretrained.sources import Source, load_model, load_tokenizer
from rulebound.progress import track
from rulebound.reporting.table import Table
from rulebound.reproductions.claim import ONE_SEED, Options
from rulebound.settings import Settings
from rulebound.structure.relation import KeyIn, Offset, QueryIn
from rulebound.sweeps.workers import run_all
from rulebound.tasks.arithmetic.addition import Addition, AdditionSettings
from rulebound.training.devices import find_device, threads
from rulebound.training.optimiser import schedule
from rulebound.training.recipe import TrainingSettings

_FACTORS = (1, 2, 5)
_WRITING = QueryIn("equals", "answer") & KeyIn("a", "b")
# Operands see only themselves, so however deep the model is, a digit of the sum depends on two columns.
_RELATIONS = (
    Offset(0, level="position").named("itself"),
    (_WRITING & Offset(0)).named("same column"),
    (_WRITING & Offset(1)).named("next column"),
)


class FineTuning(Settings):
    """What `--set` can change."""

    model: str = "EleutherAI/pythia-70m"
    length: int = pydantic.Field(default=3, ge=1, le=100)
    steps: int = pydantic.Field(default=500, ge=1)
    batch_size: int = pydantic.Field(default=24, ge=1)
    learning_rate: float = pydantic.Field(default=2e-4, gt=0)
    count: int = pydantic.Field(default=100, ge=1)


def fine_tuning(options: Options) -> list[Table]:
    plan = FineTuning.parse(dict(options.settings), "--set")
    jobs = [(arm, seed) for seed in options.seeds or ONE_SEED for arm in ("attached", "plain")]
    rows = run_all(partial(_arm, plan, options.device), jobs, options.jobs)
    columns = ("arm", "seed", "train", *(f"{factor * plan.length} digits" for factor in _FACTORS), "CPU s")
    note = "An arm below 0.95 on train did not fit its training data, and does not count as beaten."
    return [Table(f"Exact match of {plan.model}, after sums of up to {plan.length} digits", columns, rows, note)]


def _arm(plan: FineTuning, device: str, job: tuple[str, int]) -> list[Any]:
    arm, seed = job
    source = Source(plan.model)
    model = load_model(source, causal=True).to(find_device(device))
    collator = Collator(Addition(AdditionSettings(max_length=plan.length)), load_tokenizer(source))
    if arm == "attached":
        heads = model.config.num_attention_heads
        aims = [[_RELATIONS[1 + head % 2].label] for head in range(heads)]
        prior = Prior(_RELATIONS, heads, model.config.num_hidden_layers, aims=aims, keep=["itself"])
        attach(model, collator.layout, prior)
    with threads(1), torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        began = time.process_time()
        _train(model, collator, plan, seed)
        seconds = time.process_time() - began
        names = ["train", *(f"length-{factor * plan.length}" for factor in _FACTORS)]
        splits = {split.name: split for split in collator.task.splits([factor * plan.length for factor in _FACTORS])}
        scores = []
        for examples in (draw_split(splits[name], plan.count, 0) for name in names):
            answers = collator.predict(model, [example.input for example in examples])
            scores.append(sum(answer == one.output for answer, one in zip(answers, examples, strict=True)) / plan.count)
    return [arm, seed, *scores, seconds]


def _train(model: Any, collator: Collator, plan: FineTuning, seed: int) -> None:
    """All blocks and gates learn; the embeddings stay as they are."""
    for table in (model.get_input_embeddings(), model.get_output_embeddings()):
        table.requires_grad_(False)
    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(learning, plan.learning_rate, betas=(0.9, 0.95), fused=True)
    rates = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: schedule(step, plan.steps + 1, TrainingSettings())
    )
    model.train()
    with track("Fine-tuning", plan.steps) as advance:
        for step in range(plan.steps):
            batch = collator(collator.task.sample(Random(f"train/{seed}/{step}"), plan.batch_size))
            tokens, mask, labels = (batch[key].to(model.device) for key in ("input_ids", "attention_mask", "labels"))
            # The vocabulary is most of the work, so only the answers' logits are computed.
            count = int((labels >= 0).any(0).sum())
            logits = model(tokens[:, :-1], attention_mask=mask[:, :-1], logits_to_keep=count, use_cache=False).logits
            torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels[:, -count:].flatten()).backward()
            torch.nn.utils.clip_grad_norm_(learning, 1.0)
            optimiser.step()
            optimiser.zero_grad()
            rates.step()
            advance(1)
