"""The proof of a model that writes a machine's trace.

If the model gives the right token in every context of every edge, then step by step it writes the machine's trace of
any input that the machine has edges for. A second check runs whole traces through the plain forward pass.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random

import torch
from torch import Tensor

from rulebound.certificate.coverage import check_architecture
from rulebound.certificate.proof import (
    INFERRED_REFUTATION,
    ONLY_EXAMPLES,
    Cases,
    Checked,
    Proof,
    TooManyError,
    UnsupportedError,
)
from rulebound.errors import RuleboundError, quote
from rulebound.nn.transformer import Transformer, evaluating
from rulebound.rules.transducer.decoding import context_logits, why_not_by_contexts
from rulebound.rules.transducer.task import TransducerTask
from rulebound.rules.transducer.trace_layout import Context, TraceLayout
from rulebound.rules.transducer.transducer import Column
from rulebound.structure.example import Example
from rulebound.structure.format import BOUNDARY
from rulebound.structure.layouts.pointer import FIELD_END

_TRIALS = 100  # whole traces in the second check
_LONGEST_TRIAL = 600  # tokens, as the plain pass is quadratic; eight times as many until one trial has passed
_AIMED_INPUTS = 200  # more would find rarer counterexamples, slowly


@dataclass(frozen=True, kw_only=True)
class _TraceCases(Cases):
    contexts: Sequence[Context]


class TraceProof(Proof[_TraceCases]):
    """Against the transducer in the task's layout, which the hash of the model's structure therefore covers."""

    task: TransducerTask
    max_witnesses = _TRIALS + _AIMED_INPUTS  # all of them
    refutation = INFERRED_REFUTATION
    untried = "The second check failed: it found no input that is short enough to try."

    def __init__(self, task: TransducerTask) -> None:
        self.task, self.layout = task, task.layout

    @property
    def claim(self) -> str:
        return f"The weights follow the inferred rule at every length, wherever it has an edge. {ONLY_EXAMPLES}"

    def check_covered(self, model: Transformer) -> None:
        if needs := self.layout.rule.needs:
            raise UnsupportedError(f"its rule needs {needs}, and only finite-state rules are certified")
        if type(self.layout) is not TraceLayout:
            raise UnsupportedError(f"its layout is of the class {type(self.layout).__name__}")
        if step := self.task.overridden_trace_step():
            raise UnsupportedError(f"its task overrides `{step}`")
        if reason := why_not_by_contexts(model, self.layout):
            raise UnsupportedError(reason)
        check_architecture(model)

    def cases(self, model: Transformer, limit: int) -> _TraceCases:
        contexts, targets = zip(*self.layout.training_contexts(), strict=True)
        if len(contexts) > limit:
            raise TooManyError
        return _TraceCases(targets=torch.tensor(targets), count=len(contexts), contexts=contexts)

    def logits(self, model: Transformer, cases: _TraceCases) -> Iterator[Tensor]:
        yield context_logits(model, self.layout, cases.contexts)

    def witnesses(self, cases: _TraceCases, failing: Sequence[int]) -> list[Example]:
        """The stored rows, and some inputs that aim at the worst contexts."""
        aimed = (text for number in failing for text in _reaching(self.layout, cases.contexts[number]))
        texts = sorted({*(row.input for row in self.task.excerpt()), *islice(aimed, _AIMED_INPUTS)})
        answers = {
            text: self.layout.rule.answer(text) for text in texts if text == text.strip() and self.task.can_read(text)
        }
        return [Example(text, answer) for text, answer in answers.items() if answer is not None]

    def second_check(self, model: Transformer, cases: _TraceCases, tolerance: float) -> Checked:
        """Each context is read off the layout's coordinates, which the enumeration never uses."""
        layout = self.layout
        known = dict(zip(cases.contexts, context_logits(model, layout, cases.contexts), strict=True))
        passed = 0
        for text in _trials(self.task, layout):
            try:
                columns = layout.rule.tape.columns(text)
            except RuleboundError:
                continue
            prompt, trace = layout.prompt(columns), layout.trace(columns)
            if trace is None or len(prompt) + len(trace) > _LONGEST_TRIAL * (1 if passed else 8):
                continue
            tokens = prompt + trace[:-1]
            coordinates = layout.locate(torch.tensor([tokens]))
            with evaluating(model):
                dense = model(coordinates, last=len(trace), sparse=False)[0]
            pointers, steps = coordinates.levels[0].T.tolist()
            under: dict[int, tuple[int, ...]] = {}
            for token, pointer in zip(prompt[:-1], pointers, strict=False):
                under[pointer] = (*under.get(pointer, ()), token)
            expected = []
            for place in range(len(prompt) - 1, len(tokens)):
                moved = steps.index(steps[place])
                context = Context(tokens[moved], under[pointers[place]], tuple(tokens[moved + 1 : place + 1]))
                if context not in known:
                    return Checked(passed, f"{quote(text)} meets a context that was not enumerated")
                expected.append(known[context])
            if dense.argmax(-1).tolist() != trace or not (dense - torch.stack(expected)).abs().max() <= tolerance:
                return Checked(passed, f"in the plain forward pass, {quote(text)} gives other logits")
            if (passed := passed + 1) == _TRIALS:
                break
        return Checked(passed)


def _trials(task: TransducerTask, layout: TraceLayout) -> Iterator[str]:
    """The stored rows, and splices of them, which are longer."""
    random, inputs = Random("trials"), [row.input for row in task.excerpt()]
    yield from inputs[: _TRIALS // 2]
    for _ in range(10 * _TRIALS):
        fields = zip(*map(layout.rule.tape.fields, random.choices(inputs, k=random.randint(1, 8))), strict=True)
        yield layout.rule.tape.join([[symbol for part in parts for symbol in part[:20]] for parts in fields])


def _reaching(layout: TraceLayout, context: Context) -> Iterator[str]:
    """Inputs that go by a shortest way to a context's state, read its cell, and end at once or a column later."""
    number, state, *_ = layout.states[context.move]
    columns: dict[tuple[int, ...], Column] = {}
    for edge in (edge for one in layout.rule.passes for edge in one.edges if edge.reads):
        columns[layout.cells([edge.reads or ()])[1]] = edge.reads or ()
    own, others = layout.rule.passes[number], [*columns.values(), *[("x",)] * (len(layout.fields) == 1)]
    ways: dict[int, list[Column]] = {0: []}
    for at in (queue := [0]):
        for column in others:
            if (taken := own.edge(at, column)) is not None and taken.target not in ways:
                ways[taken.target] = [*ways[at], column]
                queue.append(taken.target)
    at_end = context.cell in ((BOUNDARY,), (FIELD_END,))
    way = ways.get(state or 0, []) + ([] if at_end else [columns.get(context.cell, others[-1])])
    for tape in (way, *([*way, column] for column in others[:4])):
        if tape:
            fields = zip(*(tape[::-1] if own.direction == "backwards" else tape), strict=True)
            yield layout.rule.tape.join([list(filter(None, field)) for field in fields])
