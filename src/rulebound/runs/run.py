"""A trained run, opened, and what can be asked of it."""

import copy
import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, overload

import torch

from rulebound.analysis import evaluation
from rulebound.analysis.inspection import Inspection, inspect_model
from rulebound.certificate.checker import certify
from rulebound.certificate.proof import MAX_CONTEXTS
from rulebound.certificate.record import Certificate, identify
from rulebound.certificate.validity import withdraw_if_contradicted, withdraw_if_stale, withdraw_if_unvouched
from rulebound.errors import DoubtError, InputError, RuleboundError, RuleboundWarning, quote
from rulebound.example_files.columns import ColumnNames, Examples, column_names
from rulebound.example_files.tables import FileOptions
from rulebound.files import as_path, parse_json, read_text
from rulebound.nn.ensemble import joined
from rulebound.nn.transformer import Transformer
from rulebound.nn.weights import load_weights, read_tensors
from rulebound.plugins import Plugins, load_plugins
from rulebound.rules.registry import most_columns
from rulebound.rules.shared.file_task import file_task_of
from rulebound.rules.shared.rule import Prediction, Ranker, Ranking, Rule, proofs_of
from rulebound.rules.shared.verdict import HELD_OUT_SPLIT, Verdict
from rulebound.runs import folder as files
from rulebound.runs import legacy
from rulebound.runs.folder import Config, Results
from rulebound.runs.notebook import summary_html
from rulebound.runs.replacement import read_whole
from rulebound.runs.stored_rule import read_rule
from rulebound.tasks.abilities import InColumns
from rulebound.tasks.bases.shaped import FORMAT_SETTINGS
from rulebound.tasks.machine import Machine
from rulebound.tasks.registry import import_machine, users_code
from rulebound.tasks.task import Task
from rulebound.training.build_model import build_model, wanted_pairs
from rulebound.training.devices import threads
from rulebound.training.recipe import Recipe

_TEXTS = (files.RESULTS, files.METRICS)


class Run:
    """A run's folder, opened. Opening reads JSON and safetensors only, and executes nothing from them."""

    def __init__(
        self, path: str | os.PathLike[str], task: str | type[Task] | None = None, *, plugins: Plugins | None = None
    ) -> None:
        self.path = as_path(path, "run")
        load_plugins(plugins)
        read_whole(self.path, partial(self._open, task))

    def _open(self, task: str | type[Task] | None, source: Path) -> None:
        self._config = Config.read(source, task)
        self.task: Task = self._config.make_task(str(source / files.CONFIG))
        weights = source / files.WEIGHTS
        if not weights.exists() and not files.is_finished(source):
            raise RuleboundError(f"{self.path}: training has not finished. Repeat its command with --resume.")
        if self.task.from_file and not self._config.examples:
            raise RuleboundError(f"{source / files.CONFIG}: a run from a file needs `examples`.")
        recipe = self._config.recipe
        members = [build_model(recipe, self.task, self.seed, plain=True) for _ in range(recipe.training.members)]
        self.model: Transformer = joined(members).eval()
        load_weights(self.model, read_tensors(weights)[0], weights)
        self.rule = self._read_rule(source / files.EVIDENCE)
        if self.rule is not None:
            self.task = self.rule.task()
        # These are read now, since the folder may hold another run by the time they are wanted.
        self._texts = {name: _text_or_error(source / name) for name in _TEXTS if (source / name).exists()}
        self._altered = self._altered_file()

    def _read_rule(self, path: Path) -> Rule | None:
        version = self._config.format_version
        if self.task.from_file:
            file_task_of(self.task).has_made_up_rows = version > 2
        elif not self._config.recipe.training.rule:
            return None
        if version == 1 and not path.exists():
            return legacy.unrecorded_window(self.task, self.path)
        return read_rule(path, self.task, self.model)

    def _altered_file(self) -> str | None:
        """A file that decides answers, and that the hashes among the results show to have changed since training."""
        try:
            stored = self._stored.certificate
        except RuleboundError:
            return None  # whoever asks for the results gets this error
        found, version = identify(self.model, self.task), self._config.format_version
        if found["weights_sha256"] != stored.weights_sha256:
            return files.WEIGHTS
        # Version 1 takes some relations from its task again, and evidence has a checksum of its own from version 3.
        if version > 1 and found["structure_sha256"] != stored.structure_sha256:
            return files.CONFIG
        return files.EVIDENCE if version == 2 and legacy.is_table_altered(self.rule, stored) else None

    def check_unaltered(self, advice: str = "") -> None:
        """Raise an error if a file that decides answers was damaged or edited after training."""
        if self._altered:
            raise RuleboundError(
                f"{self.path / self._altered}: the file was damaged or edited after training. Restore it from a copy, "
                f"or train again.{advice}"
            )

    def _text(self, name: str) -> str:
        """One of the run's text files, as it was when the run was opened."""
        text = self._texts.get(name, RuleboundError(f"{self.path / name}: the file is missing."))
        if isinstance(text, RuleboundError):
            raise text
        return text

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def _repr_html_(self) -> str | None:
        """What a notebook shows. It falls back on `repr` if the results are missing or damaged."""
        try:
            return summary_html(self.settings, self.seed, self.results, self.is_changed)
        except RuleboundError:
            return None

    @property
    def seed(self) -> int:
        return self._config.seed

    @property
    def file(self) -> str:
        """The name of the file of examples, if the run is from one and records that."""
        return self._config.file

    @property
    def settings(self) -> dict[str, Any]:
        """The recipe, by the dotted keys that `--set` takes, with its `task`, `name` and `description`."""
        return self._config.recipe.flattened()

    @cached_property
    def mask(self) -> torch.Tensor | None:
        """The wanted pairs, if the task has a full mask."""
        return wanted_pairs(self._config.recipe, self.task, self.seed)

    @property
    def verdict(self) -> Verdict | None:
        """What was said of the rule of a run from a file."""
        return self._stored.verdict

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Put the run's folder before an error of its rule, which does not know it."""
        try:
            yield
        except RuleboundError as error:
            raise RuleboundError(f"{self.path}: {error}") from None

    def untrained(self) -> Transformer:
        """The model as it was before the first step."""
        return build_model(self._config.recipe, self.task, self.seed).eval()

    @cached_property
    def results(self) -> dict[str, Any]:
        """What training measured: the object that `train --json` prints.

        It has the stored certificate only while that applies to the model and the task.
        """
        proofs = proofs_of(self.rule, self.model, self.task)
        with users_code("the machine"):
            certificate = withdraw_if_stale(self._stored.certificate, proofs, self.model, self.task)
        return {"run": str(self.path), **self._stored.model_copy(update={"certificate": certificate}).to_dict()}

    @cached_property
    def _stored(self) -> Results:
        place = str(self.path / files.RESULTS)
        return Results.parse(parse_json(self._text(files.RESULTS), place), place)

    @property
    def is_changed(self) -> bool:
        """Whether the weights or their structure are no longer those that `results` were measured on."""
        return not identify(self.model, self.task).items() <= self._stored.certificate.model_dump().items()

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """The training log: `step`, `loss` and `rate`."""
        path = self.path / files.METRICS
        entries = []
        for number, line in enumerate(self._text(files.METRICS).splitlines(), 1):
            try:
                entry = json.loads(line)
                entries.append({**entry, "step": int(entry["step"]), "loss": float(entry["loss"])})
            except (ValueError, TypeError, KeyError) as error:
                raise RuleboundError(f"{path}, line {number}: damaged or cut short.") from error
        return entries

    @overload
    def predict(self, inputs: str, *, guess: bool = False, strict: bool = False) -> str: ...  # type: ignore[overload-overlap]

    @overload
    def predict(self, inputs: Iterable[str], *, guess: bool = False, strict: bool = False) -> list[str]: ...

    def predict(self, inputs: str | Iterable[str], *, guess: bool = False, strict: bool = False) -> str | list[str]:
        """Answer one input, or several. A bad one among several raises `InputError`.

        An answer in doubt raises `DoubtError`, unless you ask for the `guess`. An approximate run guesses, with a
        warning, unless it is `strict`. `answers` gives every guess beside its doubt.
        """
        withholds = self.withholds(guess=guess, strict=strict)
        predictions = self.answers(inputs)
        if not guess and (doubts := [(index, doubt) for index, (_, doubt) in enumerate(predictions) if doubt]):
            index, doubt = doubts[0]
            reason = f"the answer {quote(predictions[index].answer)} is in doubt: {doubt}."
            if withholds:
                raise DoubtError(index, f"{reason} `answers` gives every guess beside its doubt.")
            among = f"{len(doubts):,} of {len(predictions):,} answers have a doubt. For input {index + 1}, "
            warnings.warn(among + reason if len(predictions) > 1 else reason, RuleboundWarning, stacklevel=2)
        answers = [prediction.answer for prediction in predictions]
        return answers[0] if isinstance(inputs, str) else answers

    def withholds(self, *, guess: bool = False, strict: bool = False) -> bool:
        """Whether `predict`, given these arguments, keeps back an answer that is in doubt.

        A run whose files have changed since training gives guesses only.
        """
        if guess and strict:
            raise RuleboundError("--guess gives the answers in doubt, and --strict withholds them. Choose one.")
        if not guess:
            self.check_unaltered(" If you edited it on purpose, --guess gives its answers.")
        return strict or (not guess and (self.rule is None or self.rule.withholds))

    def answers(self, inputs: str | Iterable[str]) -> list[Prediction]:
        """For each input, the answer and the doubt about it: what `predict --json` prints."""
        with self._answering(inputs) as texts:
            answers = self.task.answers(self.model, texts) if self.rule is None else self.rule.answer(self.model, texts)
        return [Prediction(answer, self._damage or doubt) for answer, doubt in answers]

    def rank(self, inputs: str | Iterable[str], top: int = 5) -> list[Ranking]:
        """For each input of an approximate run: its `answer`, `doubt` and `confidence`, and up to `top` answers.

        Each of those is an `answer` with its `confidence`. Answers that are too unlikely for the search are left out.
        """
        if not isinstance(self.rule, Ranker):
            raise RuleboundError(f"--top: {self.path} has one answer for each input. Only an approximate run has more.")
        with self._answering(inputs) as texts:
            rankings = self.rule.rank(self.model, texts, top)
        return [ranking._replace(doubt=self._damage or ranking.doubt) for ranking in rankings]

    def inspect(self, text: str, answer: str | None = None, *, member: int = 0) -> Inspection:
        """Attention and activations by layer and head, on one input and the answer that the model writes for it.

        With an `answer`, the model reads that in the place of its own. `member` chooses one model of an ensemble.
        """
        with threads(self._config.recipe.training.threads):
            return inspect_model(self.model, self.task, text, answer, member)

    @contextmanager
    def _answering(self, inputs: str | Iterable[str]) -> Iterator[list[str]]:
        """The inputs as a list. An error about a lone one does not number it."""
        texts = list(inputs) if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise InputError(index, f"expected text, got {type(text).__name__}.")
        try:
            with threads(self._config.recipe.training.threads):
                yield texts
        except InputError as error:
            if isinstance(inputs, str):
                raise RuleboundError(error.reason) from None
            raise

    @property
    def _damage(self) -> str | None:
        """A reason to doubt every answer."""
        return self._altered and f"{self._altered} was damaged or edited after training"

    def evaluate(
        self,
        lengths: Sequence[int] | None = None,
        *,
        data: Examples | None = None,
        count: int | None = None,
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
        input_column: ColumnNames = None,
        output_column: str | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        sheet: str | None = None,
    ) -> evaluation.Scores:
        """Scores by split: at these lengths (by default the recipe's), and on `data`: a file of examples, or pairs.

        `settings` replaces `data.*` keys, to test on other problems than the run's own.
        A run from a file keeps none of its rows, so without `data` it gives the scores that training measured.
        """
        recipe = self._config.recipe.with_data(settings or {})
        task = self._task_of(recipe) if settings else self.task
        for key in FORMAT_SETTINGS if self.rule is None else self.rule.fixed_settings(recipe.data):
            if recipe.data.get(key) != self._config.recipe.data.get(key):
                raise RuleboundError(f"--set: data.{key} is part of the format that this model was trained on.")
        columns = column_names(input_column, most_columns() if task.from_file else 1)
        options = FileOptions(next(iter(columns), None), output_column, delimiter, header, sheet)
        given = evaluation.data_file(data, options, columns)
        if task.from_file and given is None and not lengths:
            return self._measured_scores(bool(settings))
        with threads(recipe.training.threads):
            return evaluation.evaluate_as_asked(
                partial(task.score, self.model),
                task,
                lengths,
                recipe.evaluation.lengths,
                given,
                recipe.evaluation.count if count is None else count,
                seed,
                evaluation.warn_of_conflicts if self.rule is None else self.rule.check_rows,
            )

    def _task_of(self, recipe: Recipe) -> Task:
        """The task with other settings. One that a rule was hardened on gets what that rule adds, as when opened."""
        task = self._config.model_copy(update={"recipe": recipe}).make_task("--set")
        if self.rule is None or task.from_file:
            return task
        return self.rule.load(self.rule.save(), task, self.model).task()

    def _measured_scores(self, other_settings: bool) -> evaluation.Scores:
        if other_settings or self.is_changed:
            raise RuleboundError(
                f"{self.path}: the scores from training do not hold for a changed model or other settings. Pass "
                f"examples to score with --data."
            )
        splits: evaluation.Scores = copy.deepcopy(self._stored.splits)
        if HELD_OUT_SPLIT in splits:
            return {HELD_OUT_SPLIT: splits[HELD_OUT_SPLIT], **splits}
        message = f"{self.path}: this score is of the rows that the rule was found in. Pass new ones with --data."
        warnings.warn(message, RuleboundWarning, stacklevel=3)
        return splits

    def certify(self, *, rule: Machine | str | None = None, max_contexts: int | None = None) -> Certificate:
        """Check the weights as they are now against the task's rule, for inputs of every length.

        `rule`, a machine or its `module:name`, stands in for the task's own. Without one, a run from a file is checked
        against the rule that was inferred from its rows.
        """
        if rule is not None and self.rule is None and not isinstance(self.task, InColumns):
            raise RuleboundError(f"--rule: {self.path} does not write its answer in columns.")
        reference = import_machine(rule) if rule is not None and (self.rule is None or self.rule.is_exact) else None
        if max_contexts is not None and max_contexts < 1:
            raise RuleboundError(f"The limit on contexts must be at least 1, not {max_contexts}.")
        with threads(self._config.recipe.training.threads), users_code("the machine"):
            proofs = proofs_of(self.rule, self.model, self.task, reference)
            certificate = certify(proofs, self.model, self.task, max_contexts or MAX_CONTEXTS)
        if files.RESULTS not in self._texts:
            return certificate
        # The rows of a file may hold wrong labels. They are no test split, and the verdict speaks of them.
        if self.verdict is not None:
            return withdraw_if_unvouched(certificate, self.verdict.verdict) if rule is None else certificate
        return certificate if self.is_changed else withdraw_if_contradicted(certificate, self._stored.splits)


def _text_or_error(path: Path) -> str | RuleboundError:
    """A damaged log must not keep a run from predicting, so its error waits until the file is asked for."""
    try:
        return read_text(path)
    except RuleboundError as error:
        return error
