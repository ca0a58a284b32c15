"""Making a run: training in a claimed folder, then scoring the model and writing the run's files."""

import copy
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from rulebound.analysis import evaluation
from rulebound.certificate.checker import certify
from rulebound.certificate.record import Certificate
from rulebound.certificate.validity import withdraw_if_contradicted, withdraw_if_unvouched
from rulebound.decoding.contexts import why_no_contexts
from rulebound.errors import RuleboundError
from rulebound.files import clear_partials, remove_atomically, sha256_of, write_atomically, write_json
from rulebound.nn.transformer import Transformer
from rulebound.nn.weights import with_checksum
from rulebound.rules.registry import kind_named
from rulebound.rules.shared.file_task import file_task_of
from rulebound.rules.shared.made_up import made_up_rows
from rulebound.rules.shared.rule import Candidate, Trains, proofs_of
from rulebound.runs import folder as files
from rulebound.runs import replacement
from rulebound.runs.claim import claim
from rulebound.runs.folder import Config, Feedback, Results
from rulebound.runs.run import Run
from rulebound.runs.stored_rule import rule_bytes
from rulebound.tasks.abilities import EnsembleTask
from rulebound.training.callbacks import Callback
from rulebound.training.devices import choose_device, threads
from rulebound.training.feasibility import check_evaluation, check_members, check_model
from rulebound.training.loop import DivergedError, Trainer
from rulebound.training.members import MemberTrainer
from rulebound.training.ranks import Ranks
from rulebound.training.recipe import FREE_ON_RESUME
from rulebound.training.tensorboard import check_tensorboard


class Making:
    """A run that is being made at `place`: its own folder, or aside in that of the run which it is to replace."""

    def __init__(self, trainer: Trainer, folder: Path, place: Path, candidate: Candidate | None) -> None:
        self.candidate = candidate
        self.trainer = trainer
        self.folder = folder
        self.place = place
        trainer.checkpoint = place / files.CHECKPOINT
        self.finished = bool(trainer.ranks.decide(lambda: "finished" if files.is_finished(place) else ""))

    def complete(self, callbacks: Sequence[Callback] = ()) -> None:
        """Train, from the checkpoint if there is one, and write the run. A finished one stays as it is."""
        if self.finished:
            return
        trainer, place = self.trainer, self.place
        trainer.callbacks = callbacks
        if not files.is_started(place):
            raise RuleboundError(f"{self.folder}: rank {trainer.ranks.rank} cannot see this run. Use a shared folder.")
        tensorboard = place / files.TENSORBOARD if trainer.recipe.training.tensorboard else None
        try:
            certificate = trainer.train(tensorboard)
        except DivergedError as error:
            if place == self.folder:
                raise
            if trainer.ranks.leads:
                remove_atomically(place)  # resuming it could only diverge again
            raise DivergedError(f"{error} The run in {self.folder} is unchanged.") from None
        trainer.ranks.decide(lambda: _finish(trainer, certificate, place, self.candidate))


def train_run(config: Config, folder: Path, *, callbacks: Sequence[Callback] = (), **modes: Any) -> Run:
    """Train, evaluate and write a run, but for its report. The `modes` are the keywords of `making`."""
    with making(config, folder, **modes) as run:
        run.complete(callbacks)
    return Run(folder)


@contextmanager
def making(
    config: Config,
    folder: Path,
    *,
    device: str = "cpu",
    resume: bool = False,
    overwrite: bool = False,
    candidate: Candidate | None = None,
    together: bool = False,
) -> Iterator[Making]:
    """Check the settings and hold the folder while the caller trains and writes the run.

    With `overwrite`, a run that is in the folder stays until the new one is complete. A run from a file brings the
    `candidate` whose task holds the file's rows. Under torchrun, all ranks train `together`.
    """
    if resume and overwrite:
        raise RuleboundError("--resume keeps a run and --overwrite replaces it; pass only one of them.")
    recipe, has_splits = config.recipe, candidate is None
    if candidate is None and recipe.training.rule:
        candidate = kind_named(recipe.training.rule, "training.rule").for_task(config.make_task("The run's settings"))
    task = config.make_task("The run's settings") if candidate is None else candidate.task()
    if recipe.training.tensorboard:
        check_tensorboard()
    found = choose_device(device, recipe, task)
    ranks = Ranks.join(found) if together else Ranks()
    with ranks.watching(), ExitStack() as held:
        _check_ranks(ranks, config, folder)
        trainer_type = MemberTrainer if isinstance(task, EnsembleTask) else Trainer
        make_trainer = candidate.trainer if isinstance(candidate, Trains) else trainer_type
        trainer = make_trainer(recipe, task, config.seed, found, None, ranks)
        held.enter_context(threads(recipe.training.threads))
        check_model(trainer.model, task)
        check_members(task, recipe)
        if has_splits or trainer.model.positions is not None:
            check_evaluation(trainer.model, task, recipe)

        def begin() -> str:
            held.enter_context(claim(folder, may_hold_run=resume or overwrite))
            return str(_begin(config, folder, resume).relative_to(folder))

        place = folder / ranks.decide(begin)
        yield Making(trainer, folder, place, candidate)
        ranks.decide(lambda: (place / files.CHECKPOINT).unlink(missing_ok=True))
        if place != folder:
            ranks.decide(lambda: replacement.commit(folder))


def _begin(config: Config, folder: Path, resume: bool) -> Path:
    """Return where to train, with the settings in it: the claimed folder itself, or the replacement of its run."""
    replacement.settle(folder)
    aside = folder / replacement.UNFINISHED
    if resume and files.is_started(folder):
        places = [place for place in (aside, folder) if files.is_started(place)]
        differences = [_difference(config, Config.read(place)) for place in places]
        if None not in differences:
            what = "the run" if places[0] == folder else "the unfinished run that is to replace this one"
            raise RuleboundError(f"{folder}: cannot resume: {what} has {differences[0]}.")
        if aside not in places:
            remove_atomically(aside)
        place = places[differences.index(None)]
        clear_partials(place, locked=[files.CHECKPOINT])
        return place
    remove_atomically(aside)
    place = aside if files.is_started(folder) else folder
    write_json(place / files.CONFIG, config.model_dump(mode="json"))
    return place


def _difference(asked: Config, stored: Config) -> str | None:
    """What the stored run has that keeps the asked one from being its continuation, if anything."""
    wanted, found = ({"seed": config.seed, **config.recipe.flattened()} for config in (asked, stored))
    for key, value in wanted.items():
        if found.get(key) != value and key not in FREE_ON_RESUME:
            if key == "teacher.sha256":
                return "another teacher's program than this command, or one that has changed since"
            return f"{key} = {found.get(key)!r} and this command has {value!r}"
    if (asked.layout, asked.relations) != (stored.layout, stored.relations):
        return "another layout than this command"
    return None


def _check_ranks(ranks: Ranks, config: Config, folder: Path) -> None:
    if ranks.size == 1:
        return
    if config.recipe.training.batch_size < ranks.size:
        raise RuleboundError(f"training.batch_size is shared among the ranks, so it must be at least {ranks.size}.")
    own = f"{folder.name} {config.model_dump_json()}"
    if ranks.mean(torch.tensor(float(ranks.decide(lambda: own) != own))):
        raise RuleboundError("All ranks train one run, so each needs the same settings, seed and --out.")


def _finish(trainer: Trainer, certificate: Certificate | None, folder: Path, candidate: Candidate | None) -> None:
    """Store the final weights. Only then is the model scored on test splits, so they cannot steer anything."""
    recipe, progress = trainer.recipe, trainer.progress
    model = trainer.model.cpu().eval()
    rule, verdict, editable = (None, None, {}) if candidate is None else candidate.finish(model)
    task = trainer.task if rule is None else rule.task()
    for name, text in editable.items():
        write_atomically(folder / name, text)
    if task.from_file:
        config = Config.read(folder).model_copy(update={"examples": tuple(made_up_rows(file_task_of(task), model))})
        write_json(folder / files.CONFIG, config.model_dump(mode="json"))
    if rule is not None:
        write_atomically(folder / files.EVIDENCE, rule_bytes(rule))
    if rule is not None or certificate is None:
        certificate = certify(proofs_of(rule, model, task), model, task, quick=True)
    write_atomically(folder / files.METRICS, "".join(json.dumps(entry) + "\n" for entry in progress.metrics))
    write_atomically(folder / files.WEIGHTS, with_checksum(safetensors.torch.save(model.state_dict())))

    def scores(model: Transformer) -> evaluation.Scores:
        # Where decoding remembers contexts, it runs the model so little that a GPU would only add delay.
        if recipe.evaluation.on_device and why_no_contexts(model) is not None:
            model = copy.deepcopy(model).to(trainer.device)
        return evaluation.evaluate(model, task, recipe.evaluation.lengths, recipe.evaluation.count)

    feedback = None
    if trainer.before_feedback is not None:
        feedback = Feedback(
            rounds=progress.rounds,
            counterexamples_seen=progress.counterexamples_seen,
            splits_before=scores(trainer.before_feedback),
        )
    if verdict is None:
        splits = scores(model)
        certificate = withdraw_if_contradicted(certificate, splits)
    else:
        splits = verdict.splits
        certificate = withdraw_if_unvouched(certificate, verdict.verdict)
    results = Results(
        steps=progress.step,
        examples_seen=trainer.earlier_examples + progress.step * recipe.training.batch_size,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        train_cpu_seconds=round(progress.cpu_seconds, 3),
        device=str(trainer.device),
        ranks=trainer.ranks.size,
        splits=splits,
        verdict=verdict,
        analysis=task.analyse_model(model),
        certificate=certificate,
        feedback=feedback,
        stops=progress.stops,
        stopped=progress.stopped,
        files_sha256={name: sha256_of(folder / name) for name in editable},
    )
    write_json(folder / files.RESULTS, results.model_dump(mode="json"))
