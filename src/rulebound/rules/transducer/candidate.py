"""A transducer that may explain a file, and the verdict on the model that learns their trace."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from random import Random

import torch

from rulebound.errors import RuleboundWarning
from rulebound.nn.transformer import Transformer
from rulebound.rules.shared.disputes import (
    DISPUTES_IN_FULL,
    disagreement,
    find_disputes,
    review_reason,
    unreadable_reason,
)
from rulebound.rules.shared.file_task import FileSettings
from rulebound.rules.shared.forms import blind_spot
from rulebound.rules.shared.lengths import BOUNDED
from rulebound.rules.shared.questions import MOST_QUESTIONS, question_file, spliced
from rulebound.rules.shared.rows import fingerprint, name_lines
from rulebound.rules.shared.rule import Files, Finished, Request
from rulebound.rules.shared.verdict import Dispute, Verdict
from rulebound.rules.transducer.decoding import context_logits
from rulebound.rules.transducer.rule import TransducerRule
from rulebound.rules.transducer.search.inferred import LEAST_DEPTH, MAX_WEAK_ROW_SHARE, SPARE_LENGTH, InferredTransducer
from rulebound.rules.transducer.search.rivals import find_rivals
from rulebound.rules.transducer.search.support import MIN_SUPPORT
from rulebound.rules.transducer.stack_layout import layout_of
from rulebound.rules.transducer.task import TRANSDUCER_TASK, TransducerTask
from rulebound.rules.transducer.wording import describe_rule
from rulebound.training.recipe import Recipe, bundled_recipe

_SIZES = ((150, 128, 150), (500, 128, 300), (1500, 256, 500), (4000, 256, 900), (float("inf"), 512, 1500))
"""For up to so many contexts, the width of the feed-forward layer and the steps."""


class TransducerCandidate:
    def __init__(self, request: Request, inferred: InferredTransducer) -> None:
        self.request = request
        self.inferred = inferred
        layout = layout_of(inferred.rule)
        contexts = sum(1 for _ in layout.training_contexts())
        feed_forward, steps = next(size for most, *size in _SIZES if contexts <= most)
        found = {
            "data.rows_sha256": fingerprint(request.rows),
            "model.heads": len(layout.aims()),
            "model.feed_forward": feed_forward,
            "prior.aims": layout.aims(),
            "training.steps": steps,
        }
        self._recipe = bundled_recipe(TRANSDUCER_TASK).updated(found).updated(request.settings)
        task = self._task = TransducerTask(FileSettings.parse(self._recipe.data, "--set", "data."))
        task.layout, task.relations = layout, layout.relations()
        self.unreadable = [line for line, row in request.examples.items() if not task.can_read(row.input)]
        self.skipped = self.unreadable * request.skip_bad_rows
        if self.skipped:
            message = f"{request.path}: skipped {name_lines(self.skipped)}, where the input has another form."
            warnings.warn(message, RuleboundWarning, stacklevel=1)
        task.rows = [row for row in request.rows if row not in inferred.unexplained]

    def task(self) -> TransducerTask:
        return self._task

    def recipe(self, base: Recipe) -> Recipe:
        return self._recipe

    def finish(self, model: Transformer) -> Finished:
        inferred, rule = self.inferred, self.inferred.rule
        disputes = find_disputes(self.request, self._task, model, self.skipped)
        lines, rows = [dispute.line for dispute in disputes], len(self.request.examples) - len(self.skipped)
        evidence = TransducerRule.gather(self._task, grows=not inferred.bounded)
        if inferred.bounded:
            widths = tuple(replace(one, grows=False) for one in evidence.forms.widths)
            evidence = replace(evidence, forms=replace(evidence.forms, widths=widths))
        verdict, reason = self._conclude(model, disputes, rows)
        questions: Files = {}
        if verdict == "ok":
            rivals = find_rivals(inferred, self.request.rows)
            evidence = replace(evidence, rivals=tuple(rivals))
            for rival in rivals:
                reason += f" A rule that needs {rival.needs} fits the rows too. Where the two differ, there is a doubt."
            reason += f" {blind_spot(evidence.forms)}"
        elif verdict == "unsure" and not inferred.settled:
            questions, sentence = question_file(self._questions(), self.request.rows)
            reason += sentence
        content = {
            "verdict": verdict,
            "reason": reason,
            "hypothesis": "machine",
            "layout": describe_rule(rule),
            "rows": rows,
            "disputed": lines,
            "disputes": disputes[:DISPUTES_IN_FULL],
            "skipped": self.skipped,
            "conflict": inferred.wrong,
            "cover": 1 - inferred.support.weak_row_share,
        }
        return Finished(replace(evidence, verdict=verdict), Verdict.model_validate(content), questions)

    def _conclude(self, model: Transformer, disputes: Sequence[Dispute], rows: int) -> tuple[str, str]:
        disputed = [dispute.line for dispute in disputes]
        inferred, support = self.inferred, self.inferred.support
        contexts, targets = zip(*self._task.layout.training_contexts(), strict=True)
        if missed := int(
            (context_logits(model, self._task.layout, contexts).argmax(-1) != torch.tensor(targets)).sum()
        ):
            return "unsure", (
                f"A machine was found, but the model has not learned {missed:,} of its {len(targets):,} contexts. "
                f"Raise --set training.steps from {self._recipe.training.steps:,}."
            )
        if reason := unreadable_reason(disputed, rows, set(self.unreadable)) or review_reason(
            self.request, disputes, rows
        ):
            return "review", reason
        noise = f"{disagreement(disputed, rows)} They were taken for mistakes. " if disputed else ""
        fits = f"{noise}A machine fits {'the other' if disputed else f'all {rows:,}'} rows"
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
        shown = BOUNDED
        if not inferred.bounded and support.distinguishing_length <= 1:
            shown = "It needs no long rows to tell its states apart."
        elif not inferred.bounded:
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
        rule = self.inferred.rule
        asked: Counter[object] = Counter()
        for text in sorted(filter(self._task.can_read, dict.fromkeys(inputs)), key=len):
            runs = [one.steps(rule.tape.columns(text)) for one in rule.passes]
            weak: list[object] = [
                (number, step.edge) for number, steps in enumerate(runs) for step in steps or ()
                if not step.edge.sure or step.edge.rows < MIN_SUPPORT
            ]  # fmt: skip
            weak += [text] * (None in runs)
            if any(asked[edge] < MIN_SUPPORT for edge in weak):
                asked.update(set(weak))
                yield text
