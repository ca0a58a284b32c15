"""A transducer that may explain a file, and the verdict on the model that learns its trace."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from random import Random
from typing import Any

import torch

from rulebound.nn.transformer import Transformer
from rulebound.rules.shared.disputes import RowCheck, review_reason, warn_of_skipped
from rulebound.rules.shared.file_task import FileSettings
from rulebound.rules.shared.lengths import BOUNDED
from rulebound.rules.shared.questions import MOST_QUESTIONS, question_file, spliced
from rulebound.rules.shared.rows import fingerprint
from rulebound.rules.shared.rule import Files, Finished, Request
from rulebound.rules.shared.scope import BLIND_SPOT
from rulebound.rules.transducer.decoding import context_logits
from rulebound.rules.transducer.rule import TransducerRule
from rulebound.rules.transducer.search.inferred import LEAST_DEPTH, SPARE_LENGTH, InferredTransducer
from rulebound.rules.transducer.search.rivals import find_rivals
from rulebound.rules.transducer.search.support import MAX_WEAK_ROW_SHARE, MIN_SUPPORT
from rulebound.rules.transducer.stack_layout import layout_of
from rulebound.rules.transducer.task import TRANSDUCER_TASK, TransducerTask
from rulebound.rules.transducer.wording import describe_rule
from rulebound.training.recipe import Recipe, bundled_recipe

# For up to so many contexts. The feed-forward layer has to hold them all by heart.
_SIZES = {
    150: {"model.feed_forward": 128, "training.steps": 150},
    500: {"model.feed_forward": 128, "training.steps": 300},
    1500: {"model.feed_forward": 256, "training.steps": 500},
    4000: {"model.feed_forward": 256, "training.steps": 900},
    float("inf"): {"model.feed_forward": 512, "training.steps": 1500},
}


class TransducerCandidate:
    def __init__(self, request: Request, inferred: InferredTransducer) -> None:
        self.request = request
        self.inferred = inferred
        layout = layout_of(inferred.rule)
        contexts = sum(1 for _ in layout.training_contexts())
        size = next(size for most, size in _SIZES.items() if contexts <= most)
        aims = layout.aims()
        found = {"data.rows_sha256": fingerprint(request.rows), "model.heads": len(aims), "prior.aims": aims, **size}
        self._recipe = bundled_recipe(TRANSDUCER_TASK).updated(found).updated(request.settings)
        task = self._task = TransducerTask(FileSettings.parse(self._recipe.data, "--set", "data."))
        task.layout, task.relations = layout, layout.relations()
        self.unreadable = [line for line, row in request.examples.items() if not task.can_read(row.input)]
        warn_of_skipped(request, self.unreadable)
        task.rows = [row for row in request.rows if row not in inferred.unexplained]

    def task(self) -> TransducerTask:
        return self._task

    def recipe(self, base: Recipe) -> Recipe:
        return self._recipe

    def finish(self, model: Transformer) -> Finished:
        inferred = self.inferred
        check = RowCheck.of(self.request, self._task, model, self.unreadable)
        evidence = TransducerRule.gather(self._task, grows=not inferred.bounded)
        if inferred.bounded:
            widths = tuple(replace(one, grows=False) for one in evidence.forms.widths)
            evidence = replace(evidence, forms=replace(evidence.forms, widths=widths))
        verdict, reason = self._conclude(model, check)
        questions: Files = {}
        if verdict == "ok":
            rivals = find_rivals(inferred, self.request.rows)
            evidence = replace(evidence, rivals=tuple(rivals))
            for rival in rivals:
                reason += f" A rule that needs {rival.needs} fits the rows too. Where the two differ, there is a doubt."
            reason += f" {BLIND_SPOT}"
        elif verdict == "unsure" and not inferred.settled:
            questions, sentence = question_file(self._questions(), self.request.rows)
            reason += sentence
        figures = {"conflict": inferred.wrong, "cover": 1 - inferred.support.weak_row_share}
        stated = check.verdict(verdict, reason, hypothesis="machine", layout=describe_rule(inferred.rule), **figures)
        return Finished(replace(evidence, verdict=verdict), stated, questions)

    def _conclude(self, model: Transformer, check: RowCheck) -> tuple[str, str]:
        inferred, support, layout = self.inferred, self.inferred.support, self._task.layout
        contexts, targets = zip(*layout.training_contexts(), strict=True)
        if missed := int((context_logits(model, layout, contexts).argmax(-1) != torch.tensor(targets)).sum()):
            return "unsure", (
                f"A machine was found, but the model has not learned {missed:,} of its {len(targets):,} contexts. "
                f"Raise --set training.steps from {self._recipe.training.steps:,}."
            )
        if check.unreadable:
            return "review", check.unreadable_reason
        if reason := review_reason(self.request, check.disputes, check.rows):
            return "review", reason
        fits = f"{check.mistakes} A machine fits {check.fitted}"
        if inferred.grows:
            return "unsure", (
                f"{fits}, but it was still growing at the longest ones, as it would for a rule that counts. If inputs "
                f"can be longer, add some of {self._long} or more symbols. If it then grows again, no machine holds "
                f"this rule."
            )
        if inferred.shallow:
            return "unsure", (
                f"{fits} with {inferred.rule.needs}, but fewer than {MIN_SUPPORT} of them take that to a depth of "
                f"{LEAST_DEPTH} and back. Add inputs that go deeper."
            )
        if support.unsupported_states:
            return "unsure", (
                f"{fits}, but some of its states, or the order of its passes, rest on fewer than {MIN_SUPPORT} of "
                f"them. They may be wrong labels, or the beginning of a count. Add inputs that go through them."
            )
        if support.weak_row_share > MAX_WEAK_ROW_SHARE:
            return "unsure", (
                f"{fits}, but {support.weak_row_share:.0%} of them take an edge that the others do not confirm. "
                f"Add inputs that take these edges."
            )
        if inferred.bounded:
            shown = BOUNDED
        elif support.distinguishing_length <= 1:
            shown = "It needs no long rows to tell its states apart."
        else:
            shown = f"It had stopped growing at length {support.distinguishing_length} of {inferred.longest}."
        return "ok", f"{fits}, and the model has learned every step of it. {shown}{self._assumption()}"

    def _assumption(self) -> str:
        """What the verdict on a rule that is not finite-state rests on."""
        rule = self.inferred.rule
        if rule.needs is None:
            return ""
        rests = "The layout, and not the model, finds where to cut. The verdict assumes that long inputs are cut alike."
        if rule.store:
            rests = (
                f"The model decides each push and pop, and the layout keeps track of them. The rows go to a depth of "
                f"{self.inferred.support.depth} and back, and the verdict assumes that greater depths are treated "
                f"alike."
            )
        return f" The rule needs {rule.needs}, so it is not finite-state and gets no certificate. {rests}"

    @property
    def _long(self) -> int:
        return max(self.inferred.longest + 1, self.inferred.support.distinguishing_length + SPARE_LENGTH)

    def _questions(self) -> Iterator[str]:
        """Longer inputs if the transducer still grew, and then inputs that take its weakest edges."""
        tape, random = self.inferred.rule.tape, Random(f"questions/{self.request.seed}")
        fields = [
            tape.fields(row.input)
            for row in self._task.rows[:5000]
            if len(row.input) <= 200 or not random.randrange(50)
        ]
        fields = fields or [tape.fields(self._task.rows[0].input)]
        longer = spliced(tape, fields, random, self._long) if self.inferred.grows else ()
        return chain(
            islice(longer, 3 * MOST_QUESTIONS // 4),
            self._weak(spliced(tape, fields, random)),
            spliced(tape, fields, random),
        )

    def _weak(self, inputs: Iterator[str]) -> Iterator[str]:
        """Of these inputs, a few for each edge that is missing or that hardly any row takes; the shortest first."""
        asked: Counter[object] = Counter()
        for text in sorted(filter(self._task.can_read, dict.fromkeys(inputs)), key=len):
            path = self.inferred.rule.path(text)
            weak: set[Any] = {(at, edge) for at, edge in path.transitions if not edge.sure or edge.rows < MIN_SUPPORT}
            if not path.is_whole:
                weak.add(text)
            if any(asked[edge] < MIN_SUPPORT for edge in weak):
                asked.update(weak)
                yield text
