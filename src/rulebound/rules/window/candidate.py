"""A window of nearby symbols that may explain a file, and the twin model that tests it.

Each tap becomes a relation of a hardened prior, in one layer. The twin leaves out a tenth of the rows, and trains up to
three times as long if some fail. The run's model trains on all rows, from another seed. Both must agree on long inputs.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from random import Random
from statistics import fmean
from typing import NamedTuple, Self

import torch

from rulebound.errors import NoRuleError, quote
from rulebound.nn.transformer import Transformer
from rulebound.rules.shared.disputes import RowCheck, disagreement, review_reason, warn_of_skipped
from rulebound.rules.shared.file_task import FileSettings
from rulebound.rules.shared.lengths import BOUNDED, LONG_ROWS, looks_bounded
from rulebound.rules.shared.questions import question_file, spliced
from rulebound.rules.shared.rows import fingerprint, unreadable_lines
from rulebound.rules.shared.rule import LAYOUT, Files, Finished, Request
from rulebound.rules.shared.scope import BLIND_SPOT
from rulebound.rules.transducer.search.inferred import InferredTransducer
from rulebound.rules.window import twin_inputs
from rulebound.rules.window.as_transducer import window_as_transducer
from rulebound.rules.window.plan import read_plan
from rulebound.rules.window.rule import WindowRule
from rulebound.rules.window.search import MAX_CONFLICT, ScoredPlan, assess, discover, plan_taps
from rulebound.rules.window.taps import fitted_answer
from rulebound.rules.window.task import WindowTask
from rulebound.structure.example import Example
from rulebound.training.devices import choose_device
from rulebound.training.loop import Trainer
from rulebound.training.pool import collect_contexts
from rulebound.training.recipe import Recipe

MIN_HELD_OUT = 0.95  # of held-out rows that the twin must get right; a few wrong labels may be among them
MIN_ROWS = 100  # with fewer, too few contexts recur to tell one layout from another
FULL_COVER = 0.95  # with so many contexts recurring, the rows themselves would contradict a wrong window
_COMPARED = 50  # long inputs held against a transducer; a window that is only nearly right fails on almost each
_LONGEST_QUESTION = 40  # symbols in a field that a person may still be asked to answer
_HELD_OUT_ROWS = 2000  # at most; they measure an error well below MIN_HELD_OUT's, and more only cost time
_PRACTICE_ROWS = 5000  # a sample of the training rows that is quick to answer
_STEPS = {200: 200, 1000: 400, 18_000: 600}  # for fewer contexts than each key; a sum of two numbers has about 20,000
_MOST_STEPS = 1200  # for larger tables and second tries, which bounds the wait
_ROOM = 0.92  # of the rows must fit a given layout; with less, the held-out rows would fail anyway
_NEW_CONTEXTS = 100  # twins that agree in so many contexts which no row has do more than memorise
_PER_DISAGREEMENT = 2000  # twins that differ in some new contexts may be wrong alike in others, so each asks for more


class _Probe(NamedTuple):
    """A model that has not seen the held-out rows, and the share of them that it gets right."""

    recipe: Recipe
    model: Transformer
    held_out: float


class WindowCandidate:
    """Finds the layout by counting. Raises `NoRuleError` if none fits nearly all rows."""

    def __init__(self, request: Request) -> None:
        self.request = request
        given = None if request.layout is None else read_plan(request.layout)
        rows = request.rows
        if len(rows) < MIN_ROWS:
            raise NoRuleError(f"Only {len(rows)} different examples. A window needs at least {MIN_ROWS}.")
        if request.empty_lines:
            raise NoRuleError("A window cannot give an empty output.")
        self.fingerprint = fingerprint(rows)
        scored = discover(rows) if given is None else assess(given, rows)
        self.plan, self.score, _, self.symmetric = scored
        if given is None:
            self._check_conflict(scored)
        self.unreadable = unreadable_lines(self.plan, request.examples, request.path, request.skip_bad_rows)
        self._check_conflict(scored)
        warn_of_skipped(request, self.unreadable)
        bad = {request.examples[line] for line in self.unreadable}
        self.rows = [row for row in rows if row not in bad]
        self.reader = self._task(request.recipe, self.rows)

    @property
    def fits_all(self) -> bool:
        """Whether no row contradicts the window, and the rows have the lengths that could vouch for it."""
        readable = self.request.skip_bad_rows or not self.unreadable
        return readable and not self.score.conflict and not self._gap and self._fitting(self.rows) == self.rows

    def trained(self) -> Self:
        """The candidate with its twin, recipe and task. Raises `NoRuleError` if the twin fails."""
        if "_prepared" not in vars(self):
            self._prepared = self._prepare()
        return self

    def recipe(self, base: Recipe) -> Recipe:
        return self._prepared[0]

    def task(self) -> WindowTask:
        return self._prepared[1]

    def is_borne_out(self, machine: Callable[[], InferredTransducer | None]) -> bool:
        """Whether the twin gets all held-out rows right, and long inputs too as far as a settled `machine` can tell.

        That machine is looked for only if the rows leave many of the window's contexts open.
        """
        if self.held_out < 1 or self.score.cover >= FULL_COVER or (found := machine()) is None:
            return self.held_out == 1
        long = twin_inputs.long_inputs(self.plan, self.rows, Random(f"long/{self.request.seed}"))[:_COMPARED]
        return all(found.rule.answer(row.input) in (None, row.output) for row in self._answered(self.twin, long))

    @property
    def _gap(self) -> str | None:
        """What the rows' lengths leave open, if anything."""
        if self._too_short:
            return (
                f"The rule's window is {self.plan.span} wide, and the examples are too short to show that it looks no "
                f"further. Add at least {LONG_ROWS} with {self._long} or more symbols in a field."
            )
        return self._one_length

    @property
    def _twin_is_sound(self) -> bool:
        return self.noisy or self.held_out == 1

    @property
    def _too_short(self) -> bool:
        return sum(self._length(row) >= self._long for row in self.rows) < LONG_ROWS

    @property
    def _has_bounded_fields(self) -> bool:
        fields = zip(*(self.plan.read(row.input) for row in self.rows), strict=True)
        return all(looks_bounded(list(map(len, parts))) for parts in fields)

    @property
    def _one_length(self) -> str | None:
        if self.plan.answer.extra < 0:
            widths = Counter(self.plan.width(list(map(len, self.plan.read(row.input)))) for row in self.rows)
            ((width, count),) = widths.most_common(1)
            if len(self.rows) - count < LONG_ROWS:
                return (
                    f"The inputs have one length, so they do not show whether an answer keeps {width} of their symbols "
                    f"or drops {-self.plan.answer.extra}. Add at least {LONG_ROWS} of other lengths."
                )
        return None

    def _questions(self, model: Transformer) -> Iterator[str]:
        """Short inputs on which the two models differ, and then inputs that are longer than the rows."""
        random = Random(f"questions/{self.request.seed}")
        answered = self._answered(model, twin_inputs.short_inputs(self.plan, self.rows, random))
        yield from self._disagreements(answered)
        fields = [self.plan.read(row.input) for row in self.rows[:_PRACTICE_ROWS]]
        longest = min(_LONGEST_QUESTION, max(map(self._length, self.rows)))
        yield from spliced(self.plan, fields, random, max(self._long, longest + 1))

    def _check_conflict(self, scored: ScoredPlan) -> None:
        if scored.score.conflict <= MAX_CONFLICT:
            return
        lines = {example: line for line, example in reversed(self.request.examples.items())}
        shown = [f"line {lines[row]} ({quote(row.input)} gives {quote(row.output)})" for row in scored.clash]
        raise NoRuleError(
            f"No rule was found that uses only nearby symbols. In {'your' if self.request.layout else 'the best'} "
            f"layout, the same surroundings give different answers {scored.score.conflict:.0%} of the time"
            f"{', as in ' + ' and '.join(shown) if shown else ''}."
        )

    def _prepare(self) -> tuple[Recipe, WindowTask]:
        """Train the twin, for longer if some rows fail. Returns what the final model is trained with."""
        count = min(_HELD_OUT_ROWS, max(40, len(self.rows) // 10))
        held_out, rest = self.rows[:count], self._fitting(self.rows[count:])
        if not rest or (self.request.layout and len(rest) < _ROOM * (len(self.rows) - count)):
            fitting = set(rest)
            row = next(row for row in self.rows[count:] if row not in fitting)
            raise NoRuleError(
                f"The layout leaves no room for outputs such as {quote(row.output)}, of {quote(row.input)}. "
                f"Check its answer's width and symbols."
            )
        self.noisy = self.score.conflict > 0 or len(rest) < len(self.rows) - count
        windows = len(collect_contexts(self.reader, rest, blind=True).targets)
        steps = next((steps for fewer, steps in _STEPS.items() if windows < fewer), _MOST_STEPS)
        probe = self._probe(self._recipe(steps), rest, held_out)
        longer = self._recipe(min(3 * steps, _MOST_STEPS))
        if longer != probe.recipe and probe.held_out >= 0.5 and self._lacks_practice(probe, rest):
            probe = max(self._probe(longer, rest, held_out), probe, key=lambda probe: probe.held_out)
        recipe, self.twin, self.held_out = probe
        if self.held_out < MIN_HELD_OUT:
            right = f"only {int(100 * self.held_out)}% of unseen rows come out right"
            if self.score.cover >= 0.5:
                raise NoRuleError(f"The layout looks consistent, but {right}. Add examples.")
            raise NoRuleError(f"{right.capitalize()}. The rule needs distant symbols, or many more examples.")
        rows = self._fitting(self.rows)
        if self.noisy:
            # Both models learn from the rows that the probe believes. The verdict is still on all of them.
            answers = self.reader.predict(self.twin, [row.input for row in rows])
            rows = [row for row, answer in zip(rows, answers, strict=True) if self.reader.matches(answer, row)]
            self.twin = self._train(recipe, rows[len(rows) // 10 :])
        return recipe, self._task(recipe, rows)

    def _lacks_practice(self, probe: _Probe, rows: Sequence[Example]) -> bool:
        if self.noisy:
            return probe.held_out < MIN_HELD_OUT
        return probe.held_out < 1 or self.reader.score(probe.model, rows[:_PRACTICE_ROWS])["exact_match"] < 1

    def _probe(self, recipe: Recipe, rows: Sequence[Example], held_out: Sequence[Example]) -> _Probe:
        model = self._train(recipe, rows)
        answers = self.reader.try_predict(model, [row.input for row in held_out])
        return _Probe(recipe, model, fmean(map(self.reader.matches, answers, held_out)))

    def _fitting(self, rows: Sequence[Example]) -> list[Example]:
        plan = self.plan
        widths = (plan.width(list(map(len, plan.read(row.input)))) for row in rows)
        return [row for row, width in zip(rows, widths, strict=True) if fitted_answer(plan, row, width) is not None]

    def _length(self, row: Example) -> int:
        return max(map(len, self.plan.read(row.input)))

    @property
    def _long(self) -> int:
        """The length from which a row shows that the rule looks no further than its window."""
        return max(2 * self.plan.span, self.plan.span + 4)

    def _recipe(self, steps: int) -> Recipe:
        aims = self.plan.aims(shared=self.symmetric)
        found = {
            "data.rows_sha256": self.fingerprint,
            "data.max_length": min(2000, max(map(self._length, self.rows))),
            "model.heads": len(aims),
            "prior.aims": aims,
            "training.steps": steps,
            "training.tolerance": 0.1 if self.noisy else 0.0,
        }
        return self.request.recipe.updated(found).updated(self.request.settings)

    def _task(self, recipe: Recipe, rows: Sequence[Example]) -> WindowTask:
        task = WindowTask(FileSettings.parse(recipe.data, "--set", "data."))
        task.layout, task.relations, task.rows = self.plan.layout(), self.plan.relations(), rows
        return task

    def _train(self, recipe: Recipe, rows: Sequence[Example]) -> Transformer:
        seed = Random(f"twin/{self.request.seed}").getrandbits(62)
        task = self._task(recipe, rows)
        trainer = Trainer(recipe, task, seed, choose_device(self.request.device, recipe, task), None)
        trainer.train()
        return trainer.model.cpu().eval()

    @torch.no_grad()
    def finish(self, model: Transformer) -> Finished:
        check = RowCheck.of(self.request, self.reader, model, self.unreadable)
        disputed = {Example(dispute.input, dispute.output) for dispute in check.disputes}
        rows_believed = [row for row in self.rows if row not in disputed] or self._fitting(self.rows)
        sizes = {"span": self.plan.span, "long": self._long}
        rule = WindowRule.gather(self.task(), plan_taps(self.plan), rows_believed, self.twin, **sizes)
        agreement, rule = self._compare_twins(model, rule, rows_believed)
        bounded = (self._too_short or agreement < 1) and self._has_bounded_fields and self._twin_is_sound
        if bounded:
            sizes["long"] = sys.maxsize  # no row vouches for a longer one
            rule = WindowRule.gather(self.reader, plan_taps(self.plan), rows_believed, self.twin, **sizes)
        verdict, reason = self._conclude(check, agreement, bounded)
        questions: Files = {}
        if verdict == "ok":
            reason += f" {BLIND_SPOT}"
            machine = window_as_transducer(self.plan, rows_believed, self.score.cover)
            rule = replace(rule, table=replace(rule.table, machine=machine))
        elif verdict == "unsure":
            questions, sentence = question_file(self._questions(model), self.request.rows)
            reason += sentence
        figures = {**self.score._asdict(), "held_out": self.held_out, "twin_agreement": agreement}
        stated = check.verdict(verdict, reason, layout=self.plan.describe(), **figures)
        return Finished(replace(rule, verdict=verdict), stated, {LAYOUT: self.plan.to_toml(), **questions})

    def _compare_twins(self, model: Transformer, rule: WindowRule, rows: Sequence[Example]) -> tuple[float, WindowRule]:
        """The share of long inputs on which the twin agrees, and the evidence with what that shows."""
        random = Random(f"long/{self.request.seed}")
        middles = twin_inputs.long_inputs(self.plan, rows, random)
        long = self._answered(model, middles)
        long += self._usual(rule, self._answered(model, twin_inputs.varied_inputs(self.plan, rows, middles, random)))
        agreement = 1 - len(self._disagreements(long)) / len(long)
        if agreement < 1 or not self._twin_is_sound:
            return agreement, rule
        short = self._usual(rule, self._answered(model, twin_inputs.short_inputs(self.plan, rows, random)))
        needed = _NEW_CONTEXTS + _PER_DISAGREEMENT * len(self._disagreements(short))
        return agreement, replace(rule, generalises=rule.new_contexts(long + short) >= needed)

    def _answered(self, model: Transformer, inputs: Sequence[str]) -> list[Example]:
        readable = list(filter(self.reader.can_read, inputs))
        return list(map(Example, readable, self.reader.predict(model, readable)))

    def _usual(self, rule: WindowRule, answered: list[Example]) -> list[Example]:
        doubts = rule.strangeness(answered)
        return [row for row, doubt in zip(answered, doubts, strict=True) if doubt is None]

    def _disagreements(self, answered: list[Example]) -> list[str]:
        """The inputs that the twin answers differently."""
        theirs = self.reader.predict(self.twin, [row.input for row in answered])
        return [row.input for row, answer in zip(answered, theirs, strict=True) if row.output != answer]

    def _conclude(self, check: RowCheck, agreement: float, bounded: bool) -> tuple[str, str]:
        if check.unreadable:
            return "review", check.unreadable_reason
        if check.disputes and not self.noisy and agreement < 1:
            return "unsure", (
                f"No rows contradict each other, but the rule was not learned exactly: "
                f"{disagreement(check.disputes, check.rows)} Two models disagree on {1 - agreement:.1%} of long "
                f"inputs. Add examples, or raise --set training.steps."
            )
        practice = (
            "No rows contradict each other, so the model may only lack practice: add rows like these, or raise --set "
            "training.steps. "
        )
        if reason := review_reason(self.request, check.disputes, check.rows, "" if self.noisy else practice):
            return "review", reason
        if gap := self._one_length if bounded else self._gap:
            return "unsure", f"{gap} {check.mistakes}".strip()
        reproduces = f"{check.mistakes} The model reproduces {check.fitted}"
        if bounded:
            return "ok", f"{reproduces}. {BOUNDED}"
        if agreement < 1:
            return "unsure", (
                f"Two models that fit your file disagree on {1 - agreement:.1%} of inputs of length "
                f"{twin_inputs.LENGTH:,}. Add more and longer examples. {check.mistakes}"
            ).strip()
        return "ok", f"{reproduces}, and two models agree at length {twin_inputs.LENGTH:,}."
