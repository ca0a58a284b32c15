"""The training loop. It names no task, and a step depends only on the seed, its number and the saved state."""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any

import pydantic
import safetensors.torch
import torch
from torch import Tensor

from rulebound.analysis.collapse import measure_collapse
from rulebound.analysis.persistence import wanted_mass
from rulebound.certificate.checker import check
from rulebound.certificate.columns import ColumnProof
from rulebound.certificate.record import Certificate
from rulebound.errors import RuleboundError
from rulebound.files import parse_json, write_atomically
from rulebound.nn.attention import Attention
from rulebound.nn.symbols import SymbolRows
from rulebound.nn.transformer import Transformer
from rulebound.nn.weights import load_weights, read_tensors, with_checksum
from rulebound.progress import track
from rulebound.settings import Settings
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.example import Example
from rulebound.tasks.abilities import in_columns
from rulebound.tasks.task import VALIDATION_SPLIT, Batch, Task
from rulebound.training import fitting
from rulebound.training.batches import BatchSource
from rulebound.training.build_model import build_model, symbol_policy, wanted_pairs
from rulebound.training.callbacks import Callback, Stopped, TrainingState, call_each
from rulebound.training.fixed_steps import FixedSteps
from rulebound.training.hardware import Objective, moved, plain_copy, seeded, share_of, tuned
from rulebound.training.optimiser import Optimiser, schedule
from rulebound.training.ranks import Ranks
from rulebound.training.recipe import Recipe
from rulebound.training.teacher import Teacher
from rulebound.training.tensorboard import Log, tensorboard_log

_COUNTEREXAMPLES_PER_ROUND = 256  # more mend more at once, but each is then repeated less often
_WATCHED_ROWS = 16  # on which attention is measured; few, since that is done at every log step
_MOST_UNREAD = 1000  # losses; bounds how long a divergence goes unnoticed when log steps are rare


class DivergedError(RuleboundError):
    """The loss or the weights are no longer finite. Resuming would end the same way."""


class Round(Settings):
    """A failed certificate after `step` steps, and the problems that the next round of training repeats."""

    step: int
    certificate: Certificate
    counterexamples: list[Example]


class Stop(Settings):
    """A member of an ensemble ended at `step`, with the weights of its own step `kept`, and these held-out `errors`."""

    step: int
    kept: int
    errors: list[float]


class Progress(Settings):
    """All of training's state that is not a tensor."""

    model_config = pydantic.ConfigDict(frozen=False)

    step: int = 0
    cpu_seconds: float = 0.0
    counterexamples_seen: int = 0
    rounds: list[Round] = pydantic.Field(default_factory=list)
    stops: list[Stop] = pydantic.Field(default_factory=list)
    checks: list[tuple[int, float]] = pydantic.Field(default_factory=list)
    metrics: list[dict[str, Any]] = pydantic.Field(default_factory=list)
    stopped: Stopped | None = None
    fitted_at: int | None = None


class Trainer:
    """Trains for the recipe's steps. Then, while the certificate fails and rounds are left, feeds its failures back."""

    def __init__(
        self,
        recipe: Recipe,
        task: Task,
        seed: int,
        device: torch.device,
        checkpoint: Path | None,
        ranks: Ranks | None = None,
    ) -> None:
        self._clock = time.process_time()
        self.recipe = recipe
        self.task = task
        self.seed = seed
        self.device = device
        self.checkpoint = checkpoint
        self.ranks = ranks or Ranks()
        self.model = self.new_model().to(device)
        self.optimiser = Optimiser(self.model, recipe.training)
        self.progress = Progress()
        self.before_feedback: Transformer | None = None
        self._save_after = time.monotonic() + recipe.training.checkpoint_seconds
        self._rows: SymbolRows | None = None
        self._wanted = wanted_pairs(recipe, task, seed)
        self.batches = BatchSource(recipe, task, self.model, seed, device)
        self._teacher = Teacher(recipe, task) if recipe.teacher.program else None
        self._objective = self.ranks.wrap(Objective(self.model, task, recipe.training.precision, self._teacher))
        self._fixed = FixedSteps(self.model, recipe.training, device) if recipe.training.draw == "device" else None
        if self._fixed is not None and self.ranks.size > 1:
            raise RuleboundError('training.draw: several ranks share a batch that the host draws. Set it to "host".')
        self._steady, self._hardened_from = True, -1
        self._log: Log = lambda entry: None
        self.callbacks: Sequence[Callback] = ()
        self._unread: list[Tensor] = []
        self.proof = ColumnProof(task)
        self.proof.quick = not recipe.feedback.rounds
        self.time_share = 1.0
        self.earlier_examples = 0  # on which other models trained, to find this one's structure
        self._begun = False

    def new_model(self) -> Transformer:
        return build_model(self.recipe, self.task, self.seed)

    def begin(self) -> None:
        """Take up the checkpoint, if there is one. A second call only drops the time that has not been counted."""
        if self._begun:
            self._clock = time.process_time()
            return
        self._begun = True
        if self.checkpoint is not None and self.checkpoint.exists():
            self._restore(self.checkpoint)
        self._rows = symbol_policy(self.recipe, self.task, self.model, self.seed, self.progress.step)

    def train(self, tensorboard_folder: Path | None = None) -> Certificate | None:
        """Train to the end, from the checkpoint if there is one, and return the certificate, unless a rule gives it."""
        self.begin()
        if self.ranks.mean(torch.tensor(float(self.progress.step), dtype=torch.float64)) != self.progress.step:
            raise RuleboundError(f"{self.checkpoint}: the ranks see different checkpoints. They need a shared folder.")
        rounds = self.progress.rounds
        with tensorboard_log(tensorboard_folder if self.ranks.leads else None, self.progress.step + 1) as self._log:
            while True:
                with tuned(self.model, self.recipe.training), closing(self.batches):
                    self._train_stage()
                self.ranks.align(self.model)
                if self.task.from_file or (self.recipe.training.rule and not self.recipe.feedback.rounds):
                    self.count_time()
                    return None
                latest = Round.model_validate_json(self.ranks.decide(lambda: self._check().model_dump_json()))
                self.count_time()
                if self.progress.stopped or not latest.counterexamples or len(rounds) >= self.recipe.feedback.rounds:
                    return latest.certificate
                if not rounds:
                    self.before_feedback = copy.deepcopy(self.model).cpu().eval()
                rounds.append(latest)

    def _check(self) -> Round:
        certificate, weak = check(self.proof, copy.deepcopy(self.model).cpu())
        short = list(filter(in_columns(self.task).fits_training, weak))[:_COUNTEREXAMPLES_PER_ROUND] if weak else []
        return Round(step=self.progress.step, certificate=certificate, counterexamples=short)

    def _train_stage(self) -> None:
        """Finish the main schedule, or the latest round of feedback, which has a short schedule of its own."""
        progress, training, feedback = self.progress, self.recipe.training, self.recipe.feedback
        start, steps, scale = 0, training.steps, 1.0
        if progress.rounds:
            start, steps, scale = progress.rounds[-1].step, feedback.steps, feedback.rate
        pool = [example for past in progress.rounds for example in past.counterexamples]
        with track(f"Feedback round {len(progress.rounds)}" if pool else "Training", steps) as advance:
            advance(progress.step - start)
            while progress.step < start + fitting.last_step(None if pool else progress.fitted_at, steps):
                if progress.stopped:
                    break
                self.reshape()
                cooling = 1.0 if pool else fitting.cooled(progress.step, progress.fitted_at, steps)
                self.step(cooling * scale * schedule(progress.step - start, steps, training), pool)
                if training.fit and not pool:
                    self._check_fit()
                advance(1)
                self._call_back()
                self.save_if_due()
        self.reshape()
        self._check_finite()

    def _check_fit(self) -> None:
        """The checked problems are drawn as those of steps before the first, so none is a test's."""
        progress, training = self.progress, self.recipe.training
        if progress.step % fitting.CHECK_EVERY and progress.step < fitting.last_step(
            progress.fitted_at, training.steps
        ):
            return
        share = self.ranks.mean(torch.tensor(fitting.share_right(self.model, self._validation)))
        if progress.metrics[-1]["step"] != progress.step:
            progress.metrics.append({"step": progress.step, "loss": self._read_losses()[-1], "rate": self._rate})
        progress.metrics[-1][VALIDATION_SPLIT] = share
        if share >= training.fit and progress.fitted_at is None and progress.step < training.steps:
            progress.fitted_at = progress.step

    @cached_property
    def _validation(self) -> list[Batch]:
        return [moved(self.batches.draw(-1 - number), self.device) for number in range(fitting.CHECKED_BATCHES)]

    def _call_back(self) -> None:
        """Show a logged step to the callbacks. Their time is not training's, and their failure loses no step."""
        progress = self.progress
        if not self.callbacks or not progress.metrics or progress.metrics[-1]["step"] != progress.step:
            return
        self.count_time()
        state = TrainingState(progress.metrics[-1], len(progress.stops), self.task, self._copy_members)
        try:
            progress.stopped = call_each(self.callbacks, state) or progress.stopped
        except BaseException as error:
            self._clock = time.process_time()
            if self.checkpoint is not None:
                self.save()
                error.add_note(f"Training is saved at step {progress.step}. Pass resume=True to go on from there.")
            raise
        self._clock = time.process_time()

    def _copy_members(self) -> list[Transformer]:
        """Copies of the models so far, the one that is being trained last."""
        return [plain_copy(self.model)]

    def _is_stopped(self, start: int) -> bool:
        """Whether a callback has stopped the model whose training began after step `start`."""
        return self.progress.stopped is not None and self.progress.stopped.step > start

    def _check_finite(self) -> None:
        self._read_losses()
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise self._diverged("the weights are no longer finite", self.progress.step)

    def reshape(self, start: int = 0) -> None:
        """Harden the prior when it is due, and move the attention's sharpness from 1 to the model's own.

        A stop is the schedule's end, so that the model which is scored is the one that a run's folder gives back.
        """
        recipe, prior = self.recipe, self.model.prior
        is_over = not recipe.training.steps or self._is_stopped(start)
        done = 1.0 if is_over else (self.progress.step - start) / recipe.training.steps
        if (
            recipe.prior.harden
            and done >= recipe.prior.harden_at
            and prior is not None
            and self._hardened_from != start
        ):
            self._hardened_from = start  # or every step would ask a GPU whether its prior is hardened
            if not prior.hardened:
                self.ranks.align(self.model)
                prior.harden_()
        if self._teacher is not None:
            self._teacher.guides = done < recipe.teacher.guide
        begin, end = recipe.training.sharpen
        remaining = 0.0 if done >= end else 1.0 if done <= begin else (end - done) / (end - begin)
        self._steady = remaining in (0, 1) or recipe.model.sharpness == 1
        for attention in self._attentions:
            attention.sharpness = recipe.model.sharpness + remaining * (1 - recipe.model.sharpness)

    @cached_property
    def _attentions(self) -> list[Attention]:
        return [module for module in self.model.modules() if isinstance(module, Attention)]

    def step(self, rate: float, pool: Sequence[Example] = ()) -> None:
        loss = self.backward(pool)
        # Rows are measured before the update, so that a reset at its end does not hide what they had become.
        self.record(loss, rate)
        self.optimiser.update(rate, self._rows)
        self.progress.counterexamples_seen += self.batches.fed_rows(pool)

    def backward(self, pool: Sequence[Example]) -> Tensor:
        """Set the gradients for the next step's batch, and return its loss."""
        step = self.progress.step
        batch, weight = share_of(self.batches.take(step, pool), self.task, self.ranks)
        if self._fixed is not None and not pool:
            return self._fixed.backward(batch, self._steady)
        with seeded(self.device, Random(f"dropout/{self.seed}/{step}/{self.ranks.rank}").getrandbits(63)):
            loss = self._objective(moved(batch, self.device))
        loss = loss if weight == 1 else loss * weight
        loss.backward()
        return loss

    def record(self, loss: Tensor, rate: float) -> None:
        """Count a step. Reading its loss would make the host wait for a GPU, so only a log step does that."""
        progress = self.progress
        self._unread.append(loss.detach())
        self._rate = rate
        progress.step += 1
        if progress.step == 1 or progress.step % self.recipe.training.log_every == 0:
            entry = {"step": progress.step, "loss": self._read_losses()[-1], "rate": rate}
            progress.metrics.append(entry | self._collapse() | self._persistence())
            self._log(progress.metrics[-1])
        elif len(self._unread) >= _MOST_UNREAD:
            self._read_losses()

    def _read_losses(self) -> list[float]:
        losses, self._unread = self.ranks.means(torch.stack(self._unread)) if self._unread else [], []
        for done, value in enumerate(losses, self.progress.step - len(losses)):
            if not math.isfinite(value):
                raise self._diverged(f"the loss is {'NaN' if math.isnan(value) else value}", done)
        return losses

    def _persistence(self) -> dict[str, float]:
        if self._wanted is None:
            return {}
        return wanted_mass(self.model, self._watched, self._wanted)

    @cached_property
    def _watched(self) -> Coordinates:
        return self.task.draw_batch(Random("persistence"), _WATCHED_ROWS).coordinates.to(self.device)

    def _collapse(self) -> dict[str, Any]:
        if self._rows is None:
            return {}
        tables, seen, unseen = self.task.symbol_rows(self.model)
        # The measures are in float64, which not every device has.
        weights = {side: table.weight.detach().cpu() for side, table in tables.items()}
        return {"last_reset": self._rows.last_reset} | {
            f"{side}_{name}": value
            for side, weight in weights.items()
            for name, value in measure_collapse(*(weight[one.start : one.stop] for one in (unseen, seen))).items()
        }

    def _diverged(self, symptom: str, step: int) -> DivergedError:
        return DivergedError(
            f"Training diverged after step {step}: {symptom}. "
            f"Lower training.learning_rate and the other rates, and start again (train needs --overwrite)."
        )

    def count_time(self) -> None:
        now = time.process_time()
        self.progress.cpu_seconds += self.time_share * (now - self._clock)
        self._clock = now

    def is_save_due(self) -> bool:
        return self.checkpoint is not None and self.ranks.leads and time.monotonic() >= self._save_after

    def save_if_due(self) -> None:
        if self.is_save_due():
            self.save()

    def save(self) -> None:
        """Write one file with everything, so that no kill can leave the parts out of step."""
        assert self.checkpoint is not None
        if self._unread and not torch.stack(self._unread).isfinite().all():
            return  # the next log step will say so
        began = time.monotonic()
        self.count_time()
        parts = {"model": self.model.state_dict(), "optimiser": self.optimiser.tensors(), **self._other_weights()}
        tensors = {f"{part}/{name}": tensor.cpu() for part, named in parts.items() for name, tensor in named.items()}
        content = safetensors.torch.save(tensors, {"progress": self.progress.model_dump_json()})
        write_atomically(self.checkpoint, with_checksum(content))
        # However large the model, saving takes at most about a twentieth of the time. Zero seconds means every step.
        interval = self.recipe.training.checkpoint_seconds
        self._save_after = time.monotonic() + (
            interval and max(interval, 20 * (time.monotonic() - began) / self.time_share)
        )

    def _restore(self, checkpoint: Path) -> None:
        tensors, metadata = read_tensors(checkpoint)
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            parts[part][name] = tensor
        place = str(checkpoint)
        self.progress = Progress.parse(parse_json(metadata.get("progress", ""), place), place)
        load_weights(self.model, parts["model"], checkpoint)
        self.optimiser.load(parts["optimiser"])
        self._restore_other_weights(parts)

    def _other_weights(self) -> dict[str, dict[str, Tensor]]:
        """What a checkpoint must hold besides the model that is being trained."""
        return {} if self.before_feedback is None else {"before_feedback": self.before_feedback.state_dict()}

    def _restore_other_weights(self, parts: dict[str, dict[str, Tensor]]) -> None:
        if self.progress.rounds and self.checkpoint is not None:
            self.before_feedback = build_model(self.recipe, self.task, self.seed).eval()
            load_weights(self.before_feedback, parts["before_feedback"], self.checkpoint)
