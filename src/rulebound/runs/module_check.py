"""Holding an exported module against the model, before it is written."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any

from rulebound.errors import RuleboundError, quote
from rulebound.rules.shared.file_task import file_task_of
from rulebound.runs.run import Run
from rulebound.structure.format import Form, Symbols
from rulebound.tasks.task import Task

_LENGTHS = (*[30] * 20, *[200] * 8, 1000, 1000)  # symbols added to a row; long inputs are slow, so few
_PER_SPLIT = 3  # problems of a coded task, in each of its splits at those lengths


def check_module(source: str, run: Run) -> dict[str, int]:
    """How many inputs were answered alike, and the longest. The module must withhold just what the run does."""
    namespace: dict[str, Any] = {"__name__": "exported"}
    exec(compile(source, "<exported module>", "exec"), namespace)
    assert run.rule is not None
    inputs = _inputs(run.task)
    # A module that holds the rule is right only where the weights follow that, which a certificate checks everywhere.
    certificate = run.certify() if run.rule.module_holds == "rule" else None
    if certificate is not None and certificate.counterexample is not None:
        inputs.append(certificate.counterexample)
    inputs = list(dict.fromkeys(inputs))
    with warnings.catch_warnings(action="ignore"):
        ours, theirs = [_answer(namespace["answer"], text) for text in inputs], run.answers(inputs)
    for text, (answer, withheld), (expected, doubt) in zip(inputs, ours, theirs, strict=True):
        if answer != expected and (answer is not None or doubt is None):
            raise RuleboundError(
                f"{run.path}: for {quote(text)} the model answers {quote(expected)}, but the module would "
                f"{'refuse' if answer is None else f'answer {quote(answer)}'}, so nothing was written. Train it again."
            )
        if withheld != bool(doubt):
            raise RuleboundError(
                f"{run.path}: the run and the module would not withhold the answer to {quote(text)} alike, so nothing "
                f"was written. Train it again."
            )
    if certificate is not None and certificate.status == "refuted":
        raise RuleboundError(f"{run.path}: the model departs from its rule, so nothing was written. Train it again.")
    if run.is_changed:
        raise RuleboundError(
            f"{run.path}: the weights or their structure changed since the verdict, so nothing was written. Train it "
            f"again."
        )
    answered = [len(text) for text, (answer, _) in zip(inputs, ours, strict=True) if answer is not None]
    return {"checked_inputs": len(answered), "longest_checked": max(answered, default=0)}


def _inputs(task: Task) -> list[str]:
    if not task.from_file:
        splits = task.splits(sorted(set(_LENGTHS)))
        return [example.input for split in splits for example in split.problems(_PER_SPLIT, 0)]
    task = file_task_of(task)
    rows = [row.input for row in task.rows if task.can_read(row.input)]
    return [*rows, *filter(task.can_read, _long_inputs(task.form, list(map(task.fields, rows))))]


def _answer(answer: Callable[[str], tuple[str, str | None]], text: str) -> tuple[str | None, bool]:
    """The module's guess, if it has one, and whether it is withheld."""
    try:
        guess, doubt = answer(text)
    except ValueError:
        return None, True
    return guess, bool(doubt)


def _long_inputs(form: Form, rows: Sequence[Sequence[Symbols]]) -> Iterator[str]:
    """Rows made longer in two ways, since either may break their form: by a repeated stretch, and by other rows."""
    random = Random("export")
    for length in _LENGTHS if rows else ():
        repeated, joined = [], []
        for index, part in enumerate(random.choice(rows)):
            varies = len({len(row[index]) for row in rows}) > 1 or not form.separators
            start, stop = sorted(random.sample(range(len(part) + 1), 2)) if part else (0, 1)
            repeated.append([*part[:stop], *list(part[start:stop]) * (varies * length // (stop - start)), *part[stop:]])
            others = (symbol for row in random.choices(rows, k=varies * length) for symbol in row[index])
            joined.append([*part, *others][: len(part) + length])
        yield form.join(repeated)
        yield form.join(joined)
