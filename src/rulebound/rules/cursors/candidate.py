"""Cursors before their model is trained: for a coded task, and for a file, with the twin that tests them."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from random import Random
from statistics import fmean
from typing import Any

import torch

from rulebound.certificate.checker import certify
from rulebound.errors import NoRuleError, RuleboundError, quote
from rulebound.nn.cursor_prior import KIND
from rulebound.nn.transformer import Transformer
from rulebound.rules.cursors.counted import count_rule
from rulebound.rules.cursors.description import in_words
from rulebound.rules.cursors.packed import Row
from rulebound.rules.cursors.rule import CursorRule, Evidence
from rulebound.rules.cursors.search import MOST_NOISE, MOST_PAIRS, Outcome, Search, find_separators, search
from rulebound.rules.cursors.task import CURSOR_TASK, MAX_VOCABULARY, SLACK, CodedCursorTask, FileCursorTask
from rulebound.rules.cursors.trainer import CursorTrainer, check_recipe
from rulebound.rules.shared.disputes import RowCheck, review_reason, warn_of_skipped
from rulebound.rules.shared.forms import GROWING_WIDTHS, gather_forms
from rulebound.rules.shared.lengths import BOUNDED
from rulebound.rules.shared.rows import fingerprint
from rulebound.rules.shared.rule import TRY_APPROXIMATE, Finished, Request
from rulebound.rules.shared.scope import BLIND_SPOT, gather_scope
from rulebound.structure.example import Example
from rulebound.structure.format import EQUALS
from rulebound.tasks.task import Task
from rulebound.training.recipe import Recipe, bundled_recipe

TRY_CURSORS = "If the answer moves along the input, --recipe cursors searches for longer, in up to 3 CPU minutes."

_BRIEF_ATTEMPTS = 2  # one in each direction
_BRIEF_ROWS, _BRIEF_PAIRS = 300, 1000  # with fewer rows cursors seldom suffice, and longer ones take too long
_LEAST_HELD_OUT = 0.95  # of the held-out rows that are not wrong; a twin that is right less often has not got the rule
_MOST_HELD_OUT = 500
_LONG_FROM = 6  # a window is five wide, so shorter fields never show a cursor away from every mark
_LONG_INPUTS, _JOINED_ROWS = 100, 40  # on which the twin must agree, each made of so many rows


class CodedCandidate:
    def __init__(self, task: CodedCursorTask) -> None:
        self._task = task

    def task(self) -> CodedCursorTask:
        return self._task

    def recipe(self, base: Recipe) -> Recipe:
        return base

    def trainer(self, recipe: Recipe, task: Task, seed: int, *arguments: Any) -> CursorTrainer:
        return CursorTrainer(partial(self._lesson, recipe, seed), recipe, task, seed, *arguments)

    def _lesson(self, recipe: Recipe, seed: int) -> tuple[Outcome, Sequence[Row], int, float]:
        began, task, random = time.process_time(), self._task, Random(f"cursor rows/{seed}")
        self._rows = [task.row(task.sample(random, 1)[0]) for _ in range(recipe.cursors.rows)]
        _check_lengths(self._rows, "data.max_length")
        self._found = search(recipe, task, self._rows, seed)
        return self._found.best, self._rows, self._found.steps * recipe.cursors.batch_size, time.process_time() - began

    def finish(self, model: Transformer) -> Finished:
        task = self._task.for_model(model)
        return Finished(
            CursorRule(task, model, _evidence(model, task, self._rows, self._found), self._found.best.snapshots)
        )


class FileCandidate:
    """Learns cursors from nine rows in ten. Raises `NoRuleError` unless their twin is right on the others."""

    def __init__(self, request: Request, recipe: Recipe, patience: int | None = None) -> None:
        began, self.request = time.process_time(), request
        self._recipe = recipe.updated(_data_of(request.rows)).updated(request.settings)
        check_recipe(self._recipe)
        task = self._recipe.make_task()
        assert isinstance(task, FileCursorTask)
        if len(task.vocabulary) > MAX_VOCABULARY:
            raise RuleboundError(
                f"{request.path}: cursors take up to {MAX_VOCABULARY - 2} different characters, and the rows have "
                f"{len(task.vocabulary) - 2:,}."
            )
        self._task = task
        self._unreadable = [line for line, row in request.examples.items() if not task.can_read(row.input)]
        warn_of_skipped(request, self._unreadable)
        task.rows = [row for row in request.rows if task.can_read(row.input)]
        count = min(_MOST_HELD_OUT, len(task.rows) // 10)
        held_out, rest = task.rows[:count], task.rows[count : count + self._recipe.cursors.rows]
        rows = list(map(task.row, rest))
        _check_lengths(rows, str(request.path))
        self._found = found = search(self._recipe, task, rows, request.seed, patience)
        if not found.equals:
            raise NoRuleError(
                f"No cursors were learned whose symbols decide the answers. More rows, "
                f"and short ones, help most. {TRY_APPROXIMATE}"
            )
        second = found.equals[:2][-1]
        seed = Random(f"twin/{request.seed}").getrandbits(62)
        lesson = second, list(compress(rows, second.believed)), 0, 0.0
        twin = CursorTrainer(lambda: lesson, self._recipe, task, seed, torch.device("cpu"), None)
        twin.train()
        self._twin = twin.model.eval()
        answers = twin.task.predict(self._twin, [row.input for row in held_out])
        right = list(map(task.matches, answers, held_out))
        self._held_out = fmean(right)
        # The share of wrong labels among so few rows varies, by up to three standard deviations.
        chance = 3 * math.sqrt(second.share * (1 - second.share) / count)
        if self._held_out < _LEAST_HELD_OUT * second.share - chance:
            raise NoRuleError(
                f"Cursors were learned, but only {self._held_out:.0%} of unseen rows come out right. Add examples."
            )
        self._rows = [*compress(rows, found.best.believed), *map(task.row, compress(held_out, right))]
        self._examples = (
            found.steps * self._recipe.cursors.batch_size + twin.progress.step * twin.recipe.training.batch_size
        )
        self._seconds = time.process_time() - began

    def task(self) -> FileCursorTask:
        return self._task

    def recipe(self, base: Recipe) -> Recipe:
        return self._recipe

    def trainer(self, recipe: Recipe, task: Task, seed: int, *arguments: Any) -> CursorTrainer:
        lesson = self._found.best, self._rows, self._examples, self._seconds
        return CursorTrainer(lambda: lesson, recipe, task, seed, *arguments)

    def finish(self, model: Transformer) -> Finished:
        task = self._task.for_model(model)
        check = RowCheck.of(self.request, task, model, self._unreadable)
        disputed = {Example(dispute.input, dispute.output) for dispute in check.disputes}
        rows = [row for row in task.rows if row not in disputed] or task.rows
        fields = [task.fields(row.input) for row in rows]
        names = [str(number + 1) for number in range(len(fields[0]))]
        forms = gather_forms(names, fields, [row.output for row in rows], long=_LONG_FROM, run=1)
        gathered = {"forms": forms, "scope": gather_scope(rows), "counted": count_rule(rows)}
        evidence = _evidence(model, task, self._rows, self._found).model_copy(update=gathered)
        rule = CursorRule(task, model, evidence, self._found.best.snapshots, self._twin)
        agreement = self._agreement(rule, list(_long_inputs(task, rows, Random(f"long/{self.request.seed}"))))
        verdict, reason = self._conclude(check, agreement, rule)
        figures = {"held_out": self._held_out, "twin_agreement": agreement}
        stated = check.verdict(verdict, reason, hypothesis=KIND, layout=list(evidence.words), **figures)
        return Finished(replace(rule, evidence=evidence.model_copy(update={"verdict": verdict})), stated)

    def _agreement(self, rule: CursorRule, inputs: Sequence[str]) -> float:
        answers = rule.task().predict(rule.model, inputs)
        theirs = self._task.for_model(self._twin).predict(self._twin, inputs)
        return fmean(map(str.__eq__, answers, theirs)) if inputs else 1.0

    def _conclude(self, check: RowCheck, agreement: float, rule: CursorRule) -> tuple[str, str]:
        if check.unreadable:
            return "review", check.unreadable_reason
        if reason := review_reason(self.request, check.disputes, check.rows, most=MOST_NOISE):
            return "review", reason
        reproduces = f"{check.mistakes} Cursors were learned, and the model reproduces {check.fitted}"
        if len(self._found.equals) < 2:
            return "unsure", f"{reproduces}, but no second attempt bears them out. Add rows, or raise cursors.attempts."
        if agreement < 1:
            return "unsure", (
                f"{reproduces}, but two models that fit your file disagree on {1 - agreement:.0%} of long inputs. Add "
                f"more and longer examples."
            )
        certificate = certify(rule.proofs(rule.model, None), rule.model, rule.task())
        if certificate.counterexample is not None:
            text, answer = certificate.counterexample, certificate.predicted or ""
            if rule.answer(rule.model, [text])[0].doubt is None:
                return "unsure", (
                    f"{reproduces}, but it answers {quote(text)} with {quote(answer)}, and a rule that counting found "
                    f"answers otherwise. Add more rows like that one."
                )
        assert rule.evidence.forms is not None
        grows = any(widths.grows for widths in rule.evidence.forms.widths)
        shown = ", and two models with cursors of their own agree on long inputs." if grows else f". {BOUNDED}"
        return "ok", f"{reproduces}{shown} {BLIND_SPOT}"


def brief_candidate(request: Request) -> FileCandidate | None:
    """Cursors for a file in which counting found no rule, if a first attempt in either direction succeeds."""
    rows = request.rows
    short = sum((len(row.input) + 2) * (len(row.output) + 1) <= _BRIEF_PAIRS for row in rows)
    symbols = {symbol for row in rows for symbol in row.input + row.output}
    if (
        short < _BRIEF_ROWS
        or len(symbols) + 2 > MAX_VOCABULARY
        or request.settings
        or request.device not in ("cpu", "auto")
    ):
        return None
    return FileCandidate(request, bundled_recipe(CURSOR_TASK, KIND), _BRIEF_ATTEMPTS)


def _data_of(rows: Sequence[Example]) -> dict[str, Any]:
    symbols = "".join(sorted({symbol for row in rows for symbol in row.input + row.output}))
    marks = set(map(chr, find_separators([([0, *map(ord, row.input), EQUALS], ()) for row in rows[:1000]])))
    orders = Counter("".join(symbol for symbol in row.input if symbol in marks) for row in rows)
    ((separators, count),) = orders.most_common(1)
    return {
        "data.rows_sha256": fingerprint(rows),
        "data.max_length": min(2000, max(1, *(len(row.input) for row in rows))),
        "evaluation.lengths": [],
        "data.symbols": symbols,
        "data.separators": separators if len(orders) == 1 or count > len(rows) - len(rows) // 20 else "",
        "data.stretch": max(
            1, *(math.ceil((len(row.output) + 1 - SLACK // 2) / (len(row.input) + 2)) + 1 for row in rows)
        ),
    }


def _check_lengths(rows: Sequence[Row], place: str) -> None:
    if all(len(prompt) * (len(answer) + 1) > MOST_PAIRS for prompt, answer in rows):
        raise RuleboundError(
            f"{place}: cursors learn from short rows. In each of these, the input's length times the answer's exceeds "
            f"the limit of {MOST_PAIRS:,}."
        )


def _evidence(
    model: Transformer, task: CodedCursorTask | FileCursorTask, rows: Sequence[Row], found: Search
) -> Evidence:
    words, moves = in_words(model, task, rows, find_separators(rows))
    return Evidence(words=tuple(words), moves=tuple(map(tuple, moves)), attempts=len(found.outcomes))


def _long_inputs(task: FileCursorTask, rows: Sequence[Example], random: Random) -> Iterator[str]:
    """Several rows joined field by field. A field of few lengths stays as it is, and if all are so there are none."""
    fields = [task.fields(row.input) for row in rows[:5000]]
    grows = [len(set(map(len, parts))) >= GROWING_WIDTHS for parts in zip(*fields, strict=True)]
    for _ in range(_LONG_INPUTS * any(grows)):
        joined = zip(*random.choices(fields, k=random.randint(2, _JOINED_ROWS)), strict=True)
        yield task.form.join(
            ["".join(map(str, parts)) if own else parts[0] for parts, own in zip(joined, grows, strict=True)]
        )
