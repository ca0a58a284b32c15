"""A trained run, opened, and what can be asked of it."""

import copy
import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, cast, overload

import torch

from rulebound.analysis import evaluation
from rulebound.analysis.inspection import Inspection, inspect_model
from rulebound.certificate.certifier import MAX_CONTEXTS, Certificate, Certifier, identify
from rulebound.certificate.inferred import certify_inferred
from rulebound.certificate.tables import table_fingerprint
from rulebound.certificate.validity import withdraw_if_contradicted, withdraw_if_stale, withdraw_if_unvouched
from rulebound.errors import DoubtError, InputError, RuleboundError, RuleboundWarning, quote
from rulebound.evidence.confidence import Calibration, Ranking
from rulebound.evidence.machines import MachineEvidence
from rulebound.evidence.record import Evidence
from rulebound.example_files.pairs import Pairs
from rulebound.example_files.tables import FileOptions
from rulebound.files import as_path, parse_json, read_text
from rulebound.nn.ensemble import joined
from rulebound.nn.transformer import Transformer
from rulebound.nn.weights import load_weights, read_tensors
from rulebound.plugins import Plugins, load_plugins
from rulebound.runs import folder as files
from rulebound.runs.folder import Config, Results
from rulebound.runs.notebook import summary_html
from rulebound.runs.replacement import read_whole
from rulebound.runs.verdict import HELD_OUT_SPLIT
from rulebound.structure.example import Example
from rulebound.structure.window_table import WindowTable
from rulebound.tasks.bases.approximate import MAX_BEAM, Approximate
from rulebound.tasks.bases.discovered import Discovered
from rulebound.tasks.bases.shaped import FORMAT_SETTINGS
from rulebound.tasks.machine import Machine
from rulebound.tasks.registry import import_machine, users_code
from rulebound.tasks.task import Task
from rulebound.training.build_model import build_model, wanted_pairs
from rulebound.training.devices import threads

_TEXTS = (files.RESULTS, files.METRICS)
_NO_RECORD = "the release that trained this run kept no record of its rows to check answers against; train it again"


class Prediction(NamedTuple):
    """A model's answer, and why the rows that it learned from do not vouch for it, or None."""

    answer: str
    doubt: str | None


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
        self._evidence: Evidence | MachineEvidence | Calibration | None = None
        if self.task.from_file and (self._config.format_version > 1 or (source / files.EVIDENCE).exists()):
            self._evidence = Evidence.read(source / files.EVIDENCE, self.model, self.task)
        # These are read now, since the folder may hold another run by the time they are wanted.
        self._texts = {name: _text_or_error(source / name) for name in _TEXTS if (source / name).exists()}
        self._altered = self._altered_file()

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
        table = self.window_table if version == 2 and stored.machine_sha256 else None
        return files.EVIDENCE if table and table_fingerprint(table) != stored.machine_sha256 else None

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
    def settings(self) -> dict[str, Any]:
        """The recipe, by the dotted keys that `--set` takes, with its `task`, `name` and `description`."""
        return self._config.recipe.flattened()

    @cached_property
    def mask(self) -> torch.Tensor | None:
        """The wanted pairs, if the task has a full mask."""
        return wanted_pairs(self._config.recipe, self.task, self.seed)

    @property
    def evidence(self) -> Evidence | MachineEvidence | Calibration | None:
        """What the rows of a run's file vouch for, if it keeps a record of them."""
        return self._evidence

    @cached_property
    def window_table(self) -> WindowTable | None:
        """The rule that the rows of a window's file show. Other runs have none, nor have those of format 1."""
        return self._evidence.rule(self.task.column_layout().format) if isinstance(self._evidence, Evidence) else None

    def untrained(self) -> Transformer:
        """The model as it was before the first step."""
        return build_model(self._config.recipe, self.task, self.seed).eval()

    @cached_property
    def results(self) -> dict[str, Any]:
        """What training measured: the object that `train --json` prints.

        It has the stored certificate only while that applies to the model and the task.
        """
        stored = self._stored.certificate
        table = self.window_table if stored.machine_sha256 else None
        with users_code("the machine"):
            certificate = withdraw_if_stale(stored, self.model, self.task, table)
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
        return strict or (self.task.is_exact and not guess)

    def answers(self, inputs: str | Iterable[str]) -> list[Prediction]:
        """For each input, the answer and the doubt about it: what `predict --json` prints."""
        if isinstance(self._evidence, Calibration):
            return [Prediction(one.answer, one.doubt) for one in self.rank(inputs, top=1)]
        with self._answering(inputs) as texts:
            answers = self.task.answers(self.model, texts)
            doubts = [own for _, own in answers]
            answered = [Example(text, answer) for text, (answer, _) in zip(texts, answers, strict=True)]
            if self.general_doubt:
                doubts = [self.general_doubt] * len(answered)
            elif isinstance(self._evidence, MachineEvidence):
                doubts = [self._evidence.doubt(*row, own) for row, own in zip(answered, doubts, strict=True)]
            elif self._evidence is not None:
                doubts = self._evidence.doubts(self.task, answered)
        return [Prediction(row.output, doubt) for row, doubt in zip(answered, doubts, strict=True)]

    def rank(self, inputs: str | Iterable[str], top: int = 5) -> list[Ranking]:
        """For each input of an approximate run: its `answer`, `doubt` and `confidence`, and up to `top` answers.

        Each of those is an `answer` with its `confidence`. Answers that are too unlikely for the search are left out.
        """
        if not isinstance(self._evidence, Calibration):
            raise RuleboundError(f"--top: {self.path} has one answer for each input. Only an approximate run has more.")
        if not isinstance(top, int) or not 1 <= top <= MAX_BEAM:
            raise RuleboundError(f"--top must be from 1 to {MAX_BEAM}, not {top!r}.")
        with self._answering(inputs) as texts:
            rankings = self._evidence.rank(cast(Approximate, self.task), self.model, texts, top)
        return [ranking._replace(doubt=self.general_doubt or ranking.doubt) for ranking in rankings]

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
    def general_doubt(self) -> str | None:
        """A reason to doubt every answer."""
        if self._altered:
            return f"{self._altered} was damaged or edited after training"
        return _NO_RECORD if self.task.from_file and self._evidence is None else None

    def evaluate(
        self,
        lengths: Sequence[int] | None = None,
        *,
        data: str | os.PathLike[str] | Pairs | None = None,
        count: int | None = None,
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
        input_column: str | None = None,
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
        task = self._config.model_copy(update={"recipe": recipe}).make_task("--set") if settings else self.task
        for key in FORMAT_SETTINGS if task.is_exact else recipe.data.keys() - {"beam"}:
            if recipe.data.get(key) != self._config.recipe.data.get(key):
                raise RuleboundError(f"--set: data.{key} is part of the format that this model was trained on.")
        given = evaluation.data_file(data, FileOptions(input_column, output_column, delimiter, header, sheet))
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
            )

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
        task = self.task
        if rule is not None and task.is_exact:
            if isinstance(self._evidence, MachineEvidence):
                raise RuleboundError(
                    f"--rule: {self.path} writes the trace of the machine that was inferred from its file, and can be "
                    f"certified only against that. Leave --rule out, and read the machine with `rulebound explain`."
                )
            try:
                task.column_layout()
            except RuleboundError:
                raise RuleboundError(f"--rule: {self.path} does not write its answer in columns.") from None
            task = copy.copy(task)
            task.machine = machine = import_machine(rule)
            if isinstance(task, Discovered) and self._config.format_version > 2:
                # The stored answers are the model's own. A rule that differs from them is a matter for the certificate.
                with users_code("the machine"):
                    answers = {row.input: machine.answer(task.layout.format, row.input) for row in task.rows}
                task.rows = [Example(text, one) for text, one in answers.items() if one is not None] or task.rows
        if max_contexts is not None and max_contexts < 1:
            raise RuleboundError(f"The limit on contexts must be at least 1, not {max_contexts}.")
        with threads(self._config.recipe.training.threads), users_code("the machine"):
            certificate = self._certificate(task, max_contexts or MAX_CONTEXTS)
        if rule is None and files.RESULTS in self._texts and self._stored.verdict is not None:
            return withdraw_if_unvouched(certificate, self._stored.verdict.verdict)
        # The rows of a file may hold wrong labels. They are no test split, and the verdict speaks of them.
        measured = files.RESULTS in self._texts and self._stored.verdict is None and not self.is_changed
        return withdraw_if_contradicted(certificate, self._stored.splits) if measured else certificate

    def _certificate(self, task: Task, max_contexts: int) -> Certificate:
        if task.machine is None and isinstance(self._evidence, Evidence):
            assert self.window_table is not None
            is_usual = partial(self._evidence.is_usual, task)
            return certify_inferred(self.model, task, self.window_table, max_contexts, is_usual)
        if task.machine is None and task.from_file and self._evidence is None:
            reason = (
                f"{self.path} was made by a release that kept no record of its rows, so it has no inferred rule to "
                f"check the weights against. Train it again, or give the rule with --rule."
            )
            return Certificate.model_validate({"status": "unsupported", "reason": reason, **identify(self.model, task)})
        return Certifier(task, max_contexts).check(self.model)[0]


def _text_or_error(path: Path) -> str | RuleboundError:
    """A damaged log must not keep a run from predicting, so its error waits until the file is asked for."""
    try:
        return read_text(path)
    except RuleboundError as error:
        return error
