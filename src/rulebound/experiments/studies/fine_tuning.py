"""What the studies that fine-tune a pretrained model share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pydantic
import torch
from torch import Tensor

from rulebound.experiments.claim import THREE_SEEDS, Options
from rulebound.experiments.studies.trials import (
    measure_all,
)
from rulebound.pretrained.embedding_tables import resize, tables_of
from rulebound.progress import track
from rulebound.settings import Settings
from rulebound.training.devices import threads
from rulebound.training.optimiser import schedule
from rulebound.training.recipe import TrainingSettings


class FineTuning(Settings):
    """What `--set` can change. `count` is the number of test problems."""

    model: str
    steps: int = pydantic.Field(ge=1)
    batch_size: int = pydantic.Field(ge=1)
    learning_rate: float = pydantic.Field(gt=0)
    count: int = pydantic.Field(default=100, ge=1)


def measure_arms(
    measure: Callable[[str, int], list[Any]], arms: Sequence[str], options: Options, prefix: str = ""
) -> dict[tuple[str, int], list[Any]]:
    """What `measure` gives for each arm and seed, on one thread and with torch seeded."""
    seeds = options.seeds or THREE_SEEDS
    folders = {(arm, seed): options.folder / f"{prefix}{arm}-{seed}" for seed in seeds for arm in arms}
    return measure_all(partial(_seeded, measure), folders, options, list)


def _seeded(measure: Callable[[str, int], list[Any]], job: tuple[str, int], folder: Path) -> list[Any]:
    arm, seed = job
    with threads(1), torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return measure(arm, seed)


def keep_tokens(model: Any, ids: Sequence[int]) -> None:
    """Cut the vocabulary down to these tokens, in this order. On a CPU the others would be most of the work."""
    for weight in {table.live.weight for table in tables_of(model)}:
        weight.data[: len(ids)] = weight.data[list(ids)]
    resize(model, len(ids))


def fine_tune(model: Any, plan: FineTuning, draw: Callable[[int], Mapping[str, Tensor]]) -> Iterator[int]:
    """Train all weights on a `Collator`'s kind of batch for each step, and yield the count of steps after each."""
    optimiser = torch.optim.AdamW(model.parameters(), plan.learning_rate, betas=(0.9, 0.95), fused=True)
    rates = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: schedule(step, plan.steps + 1, TrainingSettings())
    )
    model.train()
    with track("Fine-tuning", plan.steps) as advance:
        for step in range(plan.steps):
            model(**{name: one.to(model.device) for name, one in draw(step).items()}, use_cache=False).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()
            rates.step()
            advance(1)
            yield step + 1
