"""What the studies that fine-tune a pretrained model share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pydantic
import torch
from torch import Tensor

from rulebound.experiments.claim import Options
from rulebound.experiments.studies.discovery import remembered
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


def seeded_trial(name: str, seed: int, options: Options, measure: Callable[[], list[Any]]) -> list[Any]:
    """What `measure` gives on one thread and from this seed, unless an earlier attempt has left it."""
    with threads(1), torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return remembered(options.folder / f"{name}-{seed}", options, measure, list)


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
