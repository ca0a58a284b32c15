"""The one source of a step's batch: what is in it, and when it is drawn."""

import copy
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from random import Random

import torch

from rulebound.errors import InputError, RuleboundError
from rulebound.nn.transformer import Transformer
from rulebound.structure.example import Example
from rulebound.tasks.task import Batch, Task
from rulebound.training.device_batches import DeviceBatches
from rulebound.training.drawing_workers import drawn_by_workers
from rulebound.training.hardware import pinned
from rulebound.training.pool import Pool, draw_contexts
from rulebound.training.recipe import Recipe

_AHEAD = 3  # batches that a thread keeps ready, to even out slow draws
_IN_A_ROW = 10  # batches drawn together on a CPU, while its caches are warm
_TOKENS_IN_A_ROW = 100_000  # fewer are drawn if they would hold more than this
_TOLERANT_FROM = 0.15
"""Until this share of the steps every target counts in full, or those that start unlikely would be given up on."""


class BatchSource:
    """Batches of fresh problems, or of the distinct contexts in a pool of them, as the model's position scheme wants.

    A batch depends only on the seed, the step and the counterexamples that are being fed back. So it is the same on
    every rank and after resuming, and can be drawn before it is needed.
    """

    def __init__(self, recipe: Recipe, task: Task, model: Transformer, seed: int, device: torch.device) -> None:
        self.recipe = recipe
        self.task = task
        self.model = model
        self.seed = seed
        self.device = device
        self._on_device = DeviceBatches(recipe, task, model, device) if recipe.training.draw == "device" else None
        self._thread = ThreadPoolExecutor(1) if draws_in_thread(device) else None
        self._workers: Iterator[Batch | RuleboundError] = iter(())
        self._workers_at: tuple[int, int] | None = None
        # Counterexamples are only ever added, so their number tells one round of feedback from another.
        self._coming: dict[tuple[int, int], Future[Batch]] = {}
        self._fed_pools: dict[int, Pool] = {}

    def take(self, step: int, counterexamples: Sequence[Example] = ()) -> Batch:
        """What `draw` gives, sooner. An error in a later step's batch waits until that step is taken.

        For a GPU, a thread keeps a few steps ahead. On the CPU several batches are drawn in a row, since drawing
        between steps takes twice as long, on cold caches.
        """
        known, fed = self._coming, len(counterexamples)
        if self._on_device is not None and not fed:
            return self.draw(step)
        if self.recipe.training.workers and not self.recipe.training.pool:
            return self._from_workers(step, counterexamples)
        if self._thread is None and (step, fed) in known:
            return known.pop((step, fed)).result()
        first = known.get((step, fed)) or self._begin(step, counterexamples)
        ahead = _AHEAD
        if self._thread is None:
            ahead = min(_IN_A_ROW, _TOKENS_IN_A_ROW // first.result().coordinates.tokens.numel()) - 1
        self._coming = {
            (later, fed): known.get((later, fed)) or self._begin(later, counterexamples)
            for later in range(step + 1, step + 1 + ahead)
        }
        return first.result()

    def close(self) -> None:
        """End the worker processes. A later `take` starts new ones."""
        self._workers, self._workers_at = iter(()), None

    def _from_workers(self, step: int, counterexamples: Sequence[Example]) -> Batch:
        if self._workers_at != (step, len(counterexamples)):
            self.close()
            model = copy.deepcopy(self.model).cpu()
            source = BatchSource(self.recipe, self.task, model, self.seed, torch.device("cpu"))
            self._workers = drawn_by_workers(
                partial(source.draw, counterexamples=counterexamples), step, self.recipe.training.workers
            )
        self._workers_at = (step + 1, len(counterexamples))
        if isinstance(batch := next(self._workers), RuleboundError):
            raise batch
        return pinned(batch, self.device)

    def _begin(self, step: int, counterexamples: Sequence[Example]) -> Future[Batch]:
        if self._thread is not None:
            return self._thread.submit(lambda: pinned(self.draw(step, counterexamples), self.device))
        drawn: Future[Batch] = Future()
        try:
            drawn.set_result(self.draw(step, counterexamples))
        except RuleboundError as error:
            drawn.set_exception(error)
        return drawn

    def draw(self, step: int, counterexamples: Sequence[Example] = ()) -> Batch:
        """A step's whole batch, on the CPU unless it is drawn on the device."""
        training = self.recipe.training
        random = Random(f"train/{self.seed}/{step}")
        tolerance = training.tolerance * (step >= _TOLERANT_FROM * training.steps)
        try:
            if self._on_device is not None and not counterexamples:
                return self._on_device.draw(random)._replace(tolerance=tolerance)
            coordinates, targets, _ = self._problems(random, counterexamples)
            if self.model.positions is not None:
                generator = torch.Generator().manual_seed(random.getrandbits(63))
                coordinates, targets = self.model.hints.insert_with_targets(coordinates, targets, generator)
                coordinates = self.model.positions.augment(coordinates, generator)
        except RuleboundError as error:
            reason = error.reason if isinstance(error, InputError) else error
            raise RuleboundError(f"Training step {step + 1}: {reason}") from None
        return Batch(coordinates, targets, tolerance)

    def fed_rows(self, counterexamples: Sequence[Example]) -> int:
        """How many rows of a batch come from the counterexamples."""
        return math.ceil(self.recipe.feedback.share * self.recipe.training.batch_size) if counterexamples else 0

    def _problems(self, random: Random, counterexamples: Sequence[Example]) -> Batch:
        size, fed = self.recipe.training.batch_size, self.fed_rows(counterexamples)
        if not self.recipe.training.pool:
            if not fed:
                return self.task.draw_batch(random, size)
            repeated = random.choices(counterexamples, k=fed)
            return self.task.batch(self.task.sample(random, size - fed) + repeated)
        shares = [(self._pool, size - fed)]
        if fed:
            if len(counterexamples) not in self._fed_pools:
                self._fed_pools = {len(counterexamples): self._pool_of(counterexamples)}
            shares.append((self._fed_pools[len(counterexamples)], fed))
        return draw_contexts(shares, self.task, torch.Generator().manual_seed(random.getrandbits(63)))

    @cached_property
    def _pool(self) -> Pool:
        return self._pool_of(self.task.pool(Random(f"pool/{self.seed}"), self.recipe.training.pool))

    def _pool_of(self, examples: Sequence[Example]) -> Pool:
        return Pool(self.task, examples, self.recipe.model.blind_queries)


def draws_in_thread(device: torch.device) -> bool:
    return device.type != "cpu"
