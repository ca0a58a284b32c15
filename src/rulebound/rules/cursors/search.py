"""Learning cursors dependably: several short attempts, in both directions of writing, of which the simplest is kept."""

import copy
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rulebound.nn.cursor_prior import CursorPrior
from rulebound.nn.cursors import Cursors
from rulebound.nn.transformer import Transformer
from rulebound.progress import track
from rulebound.rules.cursors.closing import Choice, Contexts, close, selected
from rulebound.rules.cursors.packed import Packed, Row, hard_contexts, soft_reads
from rulebound.rules.cursors.reading import best_tokens, logits_in_training, mass_of, prior_of
from rulebound.rules.cursors.task import CursorTask
from rulebound.structure.example import Example
from rulebound.structure.format import BOUNDARY, EQUALS
from rulebound.training.hardware import seeded, tuned
from rulebound.training.loop import Trainer
from rulebound.training.optimiser import schedule
from rulebound.training.recipe import Recipe

SNAPSHOTS = (0.02, 0.3)
"""The shares of an attempt's steps at which its soft cursors are kept for the report."""

MOST_NOISE = 0.3
"""The share of a file's rows that may be wrong. With more, the rows that a model gets right no longer stand out."""

MOST_PAIRS = 40_000  # of a position and a query, in the rows that soft cursors train on; a step's time grows with them
_USUAL_PAIRS, _FEW_ROWS = 500, 200  # longer rows teach the moves no better, and are used only if few are this short
_CPU = torch.device("cpu")
_HARD_FROM = 0.85  # the last steps let the transformer get used to hard cursors
_GROWN_AT, _FIRST_SHARE = 0.3, 0.05  # the rows grow from the shortest twentieth to all, over this share of the steps
# By then sums with a quarter of their labels wrong have 42% of their tokens right, and products, which fail, 26%.
_JUDGED_AT, _HOPELESS = 0.3, 0.32
_MARK_SHARE = 0.95  # a separator stands equally often in nearly all inputs; the rest may be slips
_SAME_SHARE = 0.003  # two sets of cursors that believe as many rows, up to this, differ only in lucky wrong labels
_BACKWARDS_COST = 1.25  # a rule that reads as well in both directions is written the way that people write
_LONGER_EVERY = 4  # attempts; those that still have not succeeded get half as many steps again


class Attempt(Trainer):
    """A transformer with many soft cursors, which trains on packed rows. Only its cursors are kept."""

    def __init__(
        self, recipe: Recipe, task: CursorTask, seed: int, rows: Sequence[Row], marks: Sequence[int], backwards: bool
    ) -> None:
        self._marks = marks
        super().__init__(recipe, task, seed, _CPU, None)
        self._short, self._backwards, self._random = rows, backwards, Random(seed)
        self.snapshots: list[Cursors] = []
        self._right: deque[float] = deque(maxlen=20)  # the share of tokens, in the latest steps

    def new_model(self) -> Transformer:
        model, heads = super().new_model(), self.recipe.model.heads
        with seeded(_CPU, self.seed):
            model.prior = CursorPrior(len(self.task.vocabulary), heads, self.recipe.cursors.states, self._marks)
        return model

    def run(self, gives_up: bool = False) -> bool:
        """Whether it went on to the end."""
        cursors, training = prior_of(self.model).cursors, self.recipe.training
        for step in range(training.steps):
            if step in (int(share * training.steps) for share in SNAPSHOTS):
                self.snapshots.append(copy.deepcopy(cursors))
            cursors.anneal(step / training.steps)
            if step == int(_HARD_FROM * training.steps):
                cursors.harden_()
            self.step(schedule(step, training.steps, training))
            if gives_up and step == int(_JUDGED_AT * training.steps) and fmean(self._right) < _HOPELESS:
                return False
        return True

    def backward(self, pool: Sequence[Example]) -> Tensor:
        training, cursors = self.recipe.training, prior_of(self.model).cursors
        share = min(1.0, _FIRST_SHARE + (self.progress.step / training.steps / _GROWN_AT) ** 2)
        drawn = self._random.choices(range(max(1, int(share * len(self._short)))), k=training.batch_size)
        rows = Packed.of([self._short[index] for index in drawn], self._backwards)
        targets = torch.from_numpy(rows.answers)
        if cursors.hardened:
            contexts = torch.from_numpy(hard_contexts(cursors, rows))
            logits = logits_in_training(self.model, *mass_of(self.model, contexts))
            loss = functional.cross_entropy(logits, targets)
        else:
            mass, own = soft_reads(cursors, rows)
            logits = logits_in_training(self.model, mass, torch.from_numpy(rows.previous))
            loss = own + functional.cross_entropy(logits, targets)
        self._right.append(float((logits.argmax(-1) == targets).float().mean()))
        loss.backward()
        return loss


class Outcome(NamedTuple):
    """What an attempt leaves. `believed` marks the rows that its cursors do not take for wrong."""

    choice: Choice
    backwards: bool
    believed: np.ndarray
    snapshots: list[Cursors]

    @property
    def share(self) -> float:
        return float(self.believed.mean())

    @property
    def is_exact(self) -> bool:
        return self.choice.tally.suffices and self.share == 1

    @property
    def cost(self) -> float:
        return self.choice.tally.rank[1] * (_BACKWARDS_COST if self.backwards else 1)


@dataclass
class Search:
    """The `outcomes`, best first, and what all attempts cost."""

    outcomes: list[Outcome]
    steps: int = 0
    seconds: float = 0.0

    @property
    def equals(self) -> list[Outcome]:
        """The outcomes that suffice and believe as many rows as any, the simplest first."""
        sufficient = [outcome for outcome in self.outcomes if outcome.choice.tally.suffices]
        most = max((outcome.share for outcome in sufficient), default=1.0)
        least = most if most == 1 else most - _SAME_SHARE
        return sorted((outcome for outcome in sufficient if outcome.share >= least), key=lambda outcome: outcome.cost)

    @property
    def best(self) -> Outcome:
        return next(iter(self.equals), None) or min(self.outcomes, key=lambda outcome: outcome.cost)


def search(recipe: Recipe, task: CursorTask, rows: Sequence[Row], seed: int, patience: int | None = None) -> Search:
    """Make attempts until two suffice. With a `patience`, drop hopeless ones, and give up if so many have failed."""
    began, settings = time.process_time(), recipe.cursors
    marks, short, found = find_separators(rows), short_rows(rows), Search([])
    with track("Learning cursors", settings.attempts) as advance:
        for number in range(settings.attempts):
            exact = next((outcome for outcome in found.equals if outcome.is_exact), None)
            backwards = exact.backwards if exact and number > 1 else bool(number % 2)
            own = _recipe_of_attempt(recipe, settings.steps + settings.steps * (number // _LONGER_EVERY) // 2)
            attempt = Attempt(own, task, Random(f"cursors/{seed}/{number}").getrandbits(62), short, marks, backwards)
            with tuned(attempt.model, own.training):
                is_whole = attempt.run(gives_up=patience is not None)
            if is_whole:
                found.outcomes.append(_judged(attempt, rows, marks, backwards, recipe))
            found.steps += attempt.progress.step
            advance(1)
            # A rule that is nearly right in one direction may be exact in the other, so noise is believed late.
            if len(found.equals) > 1 and (found.best.is_exact or number + 1 >= _LONGER_EVERY):
                break
            if number + 1 == patience and not found.equals:
                break
    found.seconds = time.process_time() - began
    return found


def find_separators(rows: Sequence[Row]) -> list[int]:
    """The tokens that nearly all inputs hold equally often."""
    counts = Counter(pair for prompt, _ in rows[:1000] for pair in Counter(prompt[1:-1]).items())
    return [token for (token, _), count in counts.items() if count >= _MARK_SHARE * len(rows[:1000])]


def short_rows(rows: Sequence[Row]) -> list[Row]:
    """Those that soft cursors train on, the shortest first."""
    pairs = sorted(len(prompt) * (len(answer) + 1) for prompt, answer in rows)
    most = min(MOST_PAIRS, max(_USUAL_PAIRS, pairs[:_FEW_ROWS][-1]))
    return sorted((row for row in rows if len(row[0]) * (len(row[1]) + 1) <= most), key=lambda row: len(row[0]))


def _recipe_of_attempt(recipe: Recipe, steps: int) -> Recipe:
    """Its transformer only has to tell the cursors where to go, so it is small and learns fast."""
    cursors = recipe.cursors
    model = {"heads": cursors.candidates * (cursors.states + 1), "width": 48, "head_width": 8, "feed_forward": 64}
    training = {"steps": steps, "batch_size": cursors.batch_size, "optimiser": "adam", "log_every": steps}
    training |= {"learning_rate": 0.01, "gate_rate": 0.1, "warmup": 0.0, "hold": 0.8, "decay": "linear", "clip": 100.0}
    return recipe.updated({"model": model, "training": training})


def _judged(attempt: Attempt, rows: Sequence[Row], marks: Sequence[int], backwards: bool, recipe: Recipe) -> Outcome:
    cursors, packed = prior_of(attempt.model).cursors, Packed.of(rows, backwards)
    kept, most = [BOUNDARY, EQUALS, *marks], recipe.model.heads // (cursors.states + 1)
    believed = np.ones(len(rows), bool)
    choice = close(cursors, packed, believed[packed.row_of_query], kept, most)
    if attempt.task.from_file and not choice.tally.suffices:
        wrong = best_tokens(attempt.model, torch.from_numpy(hard_contexts(cursors, packed))).numpy() != packed.answers
        trusted = ~packed.rows_with(wrong)
        # An attempt's transformer errs too, so it may get fewer rows right than there are right rows.
        if trusted.mean() >= (1 - MOST_NOISE) / 2:
            other = close(cursors, packed, trusted[packed.row_of_query], kept, most)
            contradicting = Contexts(other.cursors, packed).contradicting(other.heads, trusted[packed.row_of_query])
            if other.tally.suffices and (~packed.rows_with(contradicting)).mean() >= 1 - MOST_NOISE:
                choice, believed = other, ~packed.rows_with(contradicting)
    return Outcome(choice, backwards, believed, [selected(one, choice.numbers) for one in attempt.snapshots])
