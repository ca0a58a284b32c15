"""Making a run: training in a claimed folder, then scoring the model and writing the run's files."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

import safetensors.torch
import torch

from rulebound.analysis import evaluation
from rulebound.certificate.certifier import Certificate
from rulebound.certificate.validity import withdraw_if_contradicted
from rulebound.errors import RuleboundError
from rulebound.files import clear_partials, remove_atomically, write_atomically, write_json
from rulebound.nn.transformer import Transformer
from rulebound.runs import folder as files
from rulebound.runs import replacement
from rulebound.runs.claim import claim
from rulebound.runs.folder import Config, Feedback, Results
from rulebound.runs.run import Run
from rulebound.runs.verdict import Verdict
from rulebound.tasks.task import Task
from rulebound.training.devices import find_device, threads
from rulebound.training.feasibility import check_evaluation, check_model
from rulebound.training.loop import DivergedError, Trainer
from rulebound.training.ranks import Ranks
from rulebound.training.recipe import FREE_ON_RESUME
from rulebound.training.tensorboard import check_tensorboard

Files = Mapping[str, str | bytes]
Judge = Callable[[Transformer], tuple[Verdict, Files]]


def train_run(
    config: Config,
    folder: Path,
    *,
    device: str = "cpu",
    resume: bool = False,
    overwrite: bool = False,
    task: Task | None = None,
    judge: Judge | None = None,
    together: bool = False,
) -> Run:
    """Train, evaluate and write a run, but for its report. Resuming a finished run only opens it.

    With `overwrite`, a run that is in the folder stays until the new one is complete.

    A run from a file brings the `task` that holds the file's rows, and a `judge` of the final weights, who
    also gives the content of some of `folder.OPTIONAL_FILES`, by name. Under torchrun, all ranks train `together`.
    """
    if resume and overwrite:
        raise RuleboundError("--resume keeps a run and --overwrite replaces it; pass only one of them.")
    recipe = config.recipe
    task = task or config.make_task("The run's settings")
    if recipe.training.tensorboard:
        check_tensorboard()
    found = find_device(device)
    ranks = Ranks.join(found) if together else Ranks()
    with ranks.watching(), ExitStack() as held:
        _check_ranks(ranks, config, folder)
        trainer = Trainer(recipe, task, config.seed, found, None, ranks)
        held.enter_context(threads(recipe.training.threads))
        check_model(trainer.model, task)
        if judge is None or trainer.model.positions is not None:
            check_evaluation(trainer.model, task, recipe)

        def begin() -> str:
            held.enter_context(claim(folder, may_hold_run=resume or overwrite))
            return str(_begin(config, folder, resume).relative_to(folder))

        place = folder / ranks.decide(begin)
        trainer.checkpoint = place / files.CHECKPOINT
        if not ranks.decide(lambda: "finished" * files.is_finished(place)):
            if not files.is_started(place):
                raise RuleboundError(f"{folder}: rank {ranks.rank} cannot see this run. Use a shared folder.")
            try:
                certificate = trainer.train(place / files.TENSORBOARD if recipe.training.tensorboard else None)
            except DivergedError as error:
                if place == folder:
                    raise
                if ranks.leads:
                    remove_atomically(place)  # resuming it could only diverge again
                raise DivergedError(f"{error} The run in {folder} is unchanged.") from None
            ranks.decide(lambda: _finish(trainer, certificate, place, judge))
        ranks.decide(lambda: (place / files.CHECKPOINT).unlink(missing_ok=True))
        if place != folder:
            ranks.decide(lambda: replacement.commit(folder))
    return Run(folder)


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


def _finish(trainer: Trainer, certificate: Certificate, folder: Path, judge: Judge | None) -> None:
    """Store the final weights. Only then is the model scored on test splits, so they cannot steer anything."""
    recipe, progress = trainer.recipe, trainer.progress
    model = trainer.model.cpu().eval()
    verdict, extra_files = (None, {}) if judge is None else judge(model)
    for name, content in extra_files.items():
        write_atomically(folder / name, content)
    write_atomically(folder / files.METRICS, "".join(json.dumps(entry) + "\n" for entry in progress.metrics))
    write_atomically(folder / files.WEIGHTS, safetensors.torch.save(model.state_dict()))

    def scores(model: Transformer) -> evaluation.Scores:
        return evaluation.evaluate(model, trainer.task, recipe.evaluation.lengths, recipe.evaluation.count)

    feedback = None
    if trainer.before_feedback is not None:
        feedback = Feedback(
            rounds=progress.rounds,
            counterexamples_seen=progress.counterexamples_seen,
            splits_before=scores(trainer.before_feedback),
        )
    splits = scores(model) if verdict is None else verdict.splits
    results = Results(
        steps=progress.step,
        examples_seen=progress.step * recipe.training.batch_size,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        train_cpu_seconds=round(progress.cpu_seconds, 3),
        device=str(trainer.device),
        ranks=trainer.ranks.size,
        splits=splits,
        verdict=verdict,
        analysis=evaluation.analyse(model, trainer.task),
        certificate=certificate if verdict else withdraw_if_contradicted(certificate, splits),
        feedback=feedback,
    )
    write_json(folder / files.RESULTS, results.model_dump(mode="json"))
