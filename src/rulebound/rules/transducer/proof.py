"""The certificate of a model that writes a machine's trace.

If the model gives the right token in every context of every edge, then step by step it writes the machine's trace of
any input that the machine has edges for. A second check runs whole traces through the plain forward pass.
"""

import copy
from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random
from typing import Any

import torch
from torch import Tensor

from rulebound.certificate.certifier import Certifier
from rulebound.certificate.coverage import UnsupportedError, check_architecture
from rulebound.certificate.margins import margins_of, required_margin
from rulebound.certificate.problem_graph import TooManyError
from rulebound.errors import RuleboundError, quote
from rulebound.nn.transformer import Transformer, evaluating
from rulebound.rules.transducer.decoding import context_logits, why_not_by_contexts
from rulebound.rules.transducer.task import TransducerTask
from rulebound.rules.transducer.trace_layout import Context, TraceLayout
from rulebound.rules.transducer.transducer import Column
from rulebound.structure.example import Example
from rulebound.structure.format import BOUNDARY
from rulebound.structure.layouts.pointer import FIELD_END

_TRIALS = 100
_LONGEST_TRIAL = 600
_CANDIDATES = 200


def check_traces_covered(model: Transformer, task: TransducerTask) -> TraceLayout:
    """The task's layout. Raises `UnsupportedError` unless the argument above is known to hold."""
    layout = task.layout
    if needs := layout.rule.needs:
        raise UnsupportedError(f"its rule needs {needs}, and only finite-state rules are certified")
    if type(layout) is not TraceLayout:
        raise UnsupportedError(f"its layout is of the class {type(layout).__name__}")
    if step := task.overridden_trace_step():
        raise UnsupportedError(f"its task overrides `{step}`")
    if reason := why_not_by_contexts(model, layout):
        raise UnsupportedError(reason)
    check_architecture(model)
    return layout


class TraceCertifier(Certifier):
    task: TransducerTask

    def _examine(self, model: Transformer) -> tuple[dict[str, Any], list[Example]]:
        return examine_traces(model, self.task, self.max_contexts), []


def examine_traces(model: Transformer, task: TransducerTask, max_contexts: int) -> dict[str, Any]:
    """The findings of a certificate against the machine in the task's layout."""
    layout = check_traces_covered(model, task)
    contexts, targets = zip(*layout.training_contexts(), strict=True)
    if len(contexts) > max_contexts:
        raise TooManyError
    logits = context_logits(model, layout, contexts)
    precise = context_logits(copy.deepcopy(model).double(), layout, contexts)
    margins, rounding = margins_of(logits, precise, torch.tensor(targets))
    required = required_margin(rounding)
    failing = [contexts[index] for index in margins.argsort().tolist() if margins[index] < required]
    found = {
        "contexts": len(contexts),
        "failing_contexts": len(failing),
        "min_margin": float(margins.min()),
        "required_margin": required,
        "rounding_error": rounding,
    }
    if failing:
        if counterexample := _counterexample(model, task, layout, failing):
            reason = "The model answers {counterexample} with {predicted}, and the inferred rule with {expected}."
            return {"status": "refuted", "reason": reason.format(**counterexample), **found, **counterexample}
        reason = f"No wrong answer was found, but in {len(failing):,} contexts the margin is below {required:.3g}."
        return {"status": "inconclusive", "reason": reason, **found}
    trials, fault = _check_again(
        model, layout, _trials(task, layout), dict(zip(contexts, logits, strict=True)), required
    )
    if fault or not trials:
        reason = f"The second check failed: {fault or 'it found no input that is short enough to try'}."
        return {"status": "inconclusive", "reason": reason, **found, "trials": trials}
    reason = (
        "The weights follow the inferred rule at every length, wherever it has an edge. Only the examples vouch for "
        "that rule."
    )
    return {"status": "certified", "reason": reason, **found, "trials": trials}


def _trials(task: TransducerTask, layout: TraceLayout) -> Iterator[str]:
    """The stored rows, and splices of them, which are longer."""
    random, inputs = Random("trials"), [row.input for row in task.excerpt()]
    yield from inputs[: _TRIALS // 2]
    for _ in range(10 * _TRIALS):
        fields = zip(*map(layout.rule.tape.fields, random.choices(inputs, k=random.randint(1, 8))), strict=True)
        yield layout.rule.tape.join([[symbol for part in parts for symbol in part[:20]] for parts in fields])


def _check_again(
    model: Transformer, layout: TraceLayout, texts: Iterator[str], known: dict[Context, Tensor], required: float
) -> tuple[int, str | None]:
    """How many whole traces the plain forward pass confirmed, and why one did not.

    Each context is read off the layout's coordinates, which the enumeration never uses.
    """
    passed = 0
    for text in texts:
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
                return passed, f"{quote(text)} meets a context that was not enumerated"
            expected.append(known[context])
        if dense.argmax(-1).tolist() != trace or not (dense - torch.stack(expected)).abs().max() <= required / 4:
            return passed, f"in the plain forward pass, {quote(text)} gives other logits"
        if (passed := passed + 1) == _TRIALS:
            break
    return passed, None


def _counterexample(
    model: Transformer, task: TransducerTask, layout: TraceLayout, failing: Sequence[Context]
) -> dict[str, str] | None:
    """The shortest input, of the stored rows and some that aim at the worst contexts, that decoding gets wrong."""
    rule = layout.rule
    aimed = (text for context in failing for text in _reaching(layout, context))
    texts = {*(row.input for row in task.excerpt()), *islice(aimed, _CANDIDATES)}
    expected = {
        text: rule.answer(text) for text in sorted(texts, key=lambda text: (len(text), text)) if task.can_read(text)
    }
    for (text, wanted), answer in zip(expected.items(), task.predict(model, list(expected)), strict=True):
        # Rounding depends on the batch, and a user will try the counterexample alone.
        if (
            text == text.strip()
            and wanted not in (None, answer)
            and (answer := task.predict(model, [text])[0]) != wanted
        ):
            return {"counterexample": text, "expected": str(wanted), "predicted": answer}
    return None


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
