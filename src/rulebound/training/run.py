"""A trained run: making one, opening one, and what can be asked of it."""

import copy
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any, overload

import safetensors.torch
import torch

from rulebound.analysis import evaluation
from rulebound.analysis.certificate import MAX_CONTEXTS, Certificate, Certifier
from rulebound.analysis.verdict import Verdict
from rulebound.errors import InputError, RuleboundError
from rulebound.files import read_json, read_text, write_atomically, write_json
from rulebound.nn.readouts import SequenceReadout
from rulebound.nn.transformer import Transformer
from rulebound.nn.weights import load_weights, read_tensors
from rulebound.tasks.columns import ColumnTask
from rulebound.tasks.machine import Machine
from rulebound.tasks.registry import import_machine, import_task, is_imported, users_code
from rulebound.tasks.task import Task
from rulebound.tasks.written import FORMAT_SETTINGS
from rulebound.training import folder as files
from rulebound.training.board import check_board
from rulebound.training.devices import find_device, threads
from rulebound.training.folder import Config, Feedback, Results
from rulebound.training.loop import Trainer
from rulebound.training.model import build_model, wanted_pairs
from rulebound.training.ranks import Ranks
from rulebound.training.recipe import FREE_ON_RESUME

Judge = Callable[[Transformer], Verdict]


class Run:
    """A run's folder, opened. Opening reads JSON and safetensors only, and executes nothing from them."""

    def __init__(self, path: str | os.PathLike[str], task: str | type[Task] | None = None) -> None:
        self.path = Path(path)
        self._config = Config.read(self.path)
        if task is not None and is_imported(self._config.recipe.task):
            recipe = self._config.recipe.model_copy(update={"task": import_task(task)})
            self._config = self._config.model_copy(update={"recipe": recipe})
        self.task: Task = self._config.make_task(str(self.path / files.CONFIG))
        weights = self.path / files.WEIGHTS
        if not weights.exists() and not (self.path / files.RESULTS).exists():
            raise RuleboundError(f"{self.path}: training has not finished. Repeat its command with --resume.")
        self.model: Transformer = build_model(self._config.recipe, self.task, self.seed, plain=True).eval()
        load_weights(self.model, read_tensors(weights)[0], weights)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def seed(self) -> int:
        return self._config.seed

    @property
    def settings(self) -> dict[str, Any]:
        """The recipe, by the dotted keys that `--set` takes, with its `task`, `name` and `description`."""
        return self._config.recipe.flattened()

    @cached_property
    def mask(self) -> torch.Tensor | None:
        """The wanted pairs, if the task has a full mask."""
        return wanted_pairs(self._config.recipe, self.task, self.seed)

    def untrained(self) -> Transformer:
        """The model as it was before the first step."""
        return build_model(self._config.recipe, self.task, self.seed).eval()

    @cached_property
    def results(self) -> dict[str, Any]:
        """What training measured: the object that `train --json` prints."""
        path = self.path / files.RESULTS
        return {"run": str(self.path), **Results.parse(read_json(path), str(path)).to_dict()}

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """The training log: `step`, `loss` and `rate`."""
        path = self.path / files.METRICS
        entries = []
        for number, line in enumerate(read_text(path).splitlines(), 1):
            try:
                entry = json.loads(line)
                entries.append({**entry, "step": int(entry["step"]), "loss": float(entry["loss"])})
            except (ValueError, TypeError, KeyError) as error:
                raise RuleboundError(f"{path}, line {number}: damaged or cut short.") from error
        return entries

    @overload
    def predict(self, inputs: str) -> str: ...  # type: ignore[overload-overlap]

    @overload
    def predict(self, inputs: Iterable[str]) -> list[str]: ...

    def predict(self, inputs: str | Iterable[str]) -> str | list[str]:
        """Answer one input, or several, by greedy decoding. A bad one among several raises `InputError`."""
        if isinstance(inputs, str):
            try:
                return self.predict([inputs])[0]
            except InputError as error:
                raise RuleboundError(error.reason) from None
        texts = list(inputs) if isinstance(inputs, Iterable) else [inputs]
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise InputError(index, f"expected text, got {type(text).__name__}.")
        with threads(self._config.recipe.training.threads):
            return self.task.predict(self.model, texts)

    def evaluate(
        self,
        lengths: Sequence[int] | None = None,
        *,
        data: str | os.PathLike[str] | None = None,
        count: int | None = None,
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
        input_column: str | None = None,
        output_column: str | None = None,
    ) -> evaluation.Scores:
        """Scores by split: at these lengths (by default the recipe's), and on the examples in the file `data`.

        `settings` replaces `data.*` keys, to test on other problems than the run's own.
        """
        recipe = self._config.recipe.with_data(settings or {})
        task = self._config.model_copy(update={"recipe": recipe}).make_task("--set") if settings else self.task
        for key in FORMAT_SETTINGS:
            if recipe.data.get(key) != self._config.recipe.data.get(key):
                raise RuleboundError(f"--set: data.{key} is part of the format that this model was trained on.")
        with threads(recipe.training.threads):
            return evaluation.evaluate_as_asked(
                partial(task.score, self.model),
                task,
                lengths,
                recipe.evaluation.lengths,
                evaluation.data_file(data, input_column, output_column),
                recipe.evaluation.count if count is None else count,
                seed,
            )

    def certify(self, *, rule: Machine | str | None = None, max_contexts: int | None = None) -> Certificate:
        """Check the weights as they are now against the task's rule, for inputs of every length.

        `rule`, a machine or its `module:name`, stands in for the task's own. A run from a file of examples needs one.
        """
        task = self.task
        if rule is not None:
            if not isinstance(task, ColumnTask):
                raise RuleboundError(f"--rule: {self.path} does not write its answer in columns.")
            task = copy.copy(task)
            task.machine = import_machine(rule)
        if max_contexts is not None and max_contexts < 1:
            raise RuleboundError(f"The limit on contexts must be at least 1, not {max_contexts}.")
        with threads(self._config.recipe.training.threads), users_code("the machine"):
            return Certifier(task, max_contexts or MAX_CONTEXTS).check(self.model)[0]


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

    A run from a file brings the `task` that holds the file's rows, and a `judge` of the final weights. Under
    torchrun, all ranks train `together`.
    """
    if resume and overwrite:
        raise RuleboundError("--resume keeps a run and --overwrite replaces it; pass only one of them.")
    recipe = config.recipe
    task = task or config.make_task("The run's settings")
    if recipe.training.tensorboard:
        check_board()
    found = find_device(device)
    ranks = Ranks.join(found) if together else Ranks()
    with ranks.watching(), ExitStack() as held:
        _check_ranks(ranks, config, folder)
        trainer = Trainer(recipe, task, config.seed, found, folder / files.CHECKPOINT, ranks)
        _check_lengths(trainer.model, task, recipe.evaluation.lengths)
        held.enter_context(threads(recipe.training.threads))

        def begin() -> str:
            held.enter_context(files.claim(folder, resume=resume, overwrite=overwrite))
            if resume and files.is_started(folder):
                _check_same(config, Config.read(folder), folder)
            else:
                write_json(folder / files.CONFIG, config.model_dump(mode="json"))
            return "finished" * (folder / files.RESULTS).exists()

        if not ranks.decide(begin):
            if not files.is_started(folder):
                raise RuleboundError(f"{folder}: rank {ranks.rank} cannot see this run. Use a shared folder.")
            certificate = trainer.train(folder / files.BOARD if recipe.training.tensorboard else None)
            ranks.decide(lambda: _finish(trainer, certificate, folder, judge))
        ranks.decide(lambda: (folder / files.CHECKPOINT).unlink(missing_ok=True))
    return Run(folder)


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
    verdict = None if judge is None else judge(model)
    results = Results(
        steps=progress.step,
        examples_seen=progress.step * recipe.training.batch_size,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        train_cpu_seconds=round(progress.cpu_seconds, 3),
        device=str(trainer.device),
        ranks=trainer.ranks.size,
        splits=scores(model) if verdict is None else verdict.splits,
        verdict=verdict,
        analysis=evaluation.analyse(model, trainer.task),
        certificate=certificate,
        feedback=feedback,
    )
    write_json(folder / files.RESULTS, results.model_dump(mode="json"))


def _check_lengths(model: Transformer, task: Task, lengths: Sequence[int]) -> None:
    """Refuse now what evaluation would refuse only after all of training."""
    task.check(model.settings)
    if (model.settings.readout != "token" or not model.settings.tied) and not isinstance(
        model.readout, SequenceReadout
    ):
        raise RuleboundError("model.readout and model.tied apply only to tasks with arbitrary symbols, such as chains.")
    if model.positions is None:
        return
    for split in task.splits(sorted(lengths)[-1:]):
        try:
            coordinates = task.batch(evaluation.draw_split(split, 1, 0)).coordinates
            hints = model.positions.hints
            model.positions.ids(coordinates if hints is None else hints.insert(coordinates)[0])
        except RuleboundError as error:
            raise RuleboundError(f"The split {split.name} (see evaluation.lengths) cannot be used: {error}") from None


def _check_same(asked: Config, stored: Config, folder: Path) -> None:
    wanted, found = ({"seed": config.seed, **config.recipe.flattened()} for config in (asked, stored))
    for key, value in wanted.items():
        if found.get(key) != value and key not in FREE_ON_RESUME:
            raise RuleboundError(
                f"{folder}: cannot resume: the run has {key} = {found.get(key)!r} and this command has {value!r}."
            )
    if (asked.layout, asked.relations) != (stored.layout, stored.relations):
        raise RuleboundError(f"{folder}: cannot resume: the run has another layout than this command.")
