"""A rival of discovery: AALpy's passive learners of Moore and Mealy machines (Muškardin et al. 2022)."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from typing import Any

from rulebound.errors import missing_extra
from rulebound.structure.example import Example

CANNOT_EXPRESS = "cannot express"
_SECONDS = 5  # for each of up to four attempts, so that one hopeless rule does not hold the study up
_ROWS_PER_LABEL = 50  # with so many rows for each distinct output, outputs are taken for labels
_LEARNERS = ("RPNI", "EDSM")
_DIRECTIONS = {"forwards": 1, "backwards": -1}

COLUMNS = ("learner", "states", "right", "CPU s")
NOTE = (
    "AALpy (Muškardin et al. 2022) learns a Moore machine where the answer is one of a few labels, and a Mealy machine "
    "where each input symbol gives one output symbol as it is read. Its RPNI and its EDSM (evidence-driven state "
    f"merging) each read the rows in both directions, for at most {_SECONDS} CPU seconds an attempt, and the smallest "
    "machine is tested. The seconds are those of all attempts. A missing edge keeps the state. Other rules would need "
    "an alignment or several passes, which the rows do not give it. It learns an automaton, and no network."
)

Labelled = list[tuple[tuple[str, ...], str]]


class _OutOfTimeError(Exception):
    """An attempt has used up its CPU seconds."""


def why_unavailable() -> str | None:
    if find_spec("aalpy") is None:
        return str(missing_extra("This comparison", "bench"))
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        return "This comparison bounds its time with a signal, which needs the main thread on Linux or macOS."
    return None


def try_automata(rows: list[Example], tests: list[Example]) -> dict[str, Any]:
    """The figures of `COLUMNS`. The tests have no say in which attempt is kept."""
    kind = "moore" if len({row.output for row in rows}) * _ROWS_PER_LABEL <= len(rows) else "mealy"
    samples = {way: sample for way, step in _DIRECTIONS.items() if (sample := _labelled(rows, kind, step))}
    if not samples:
        return {"learner": CANNOT_EXPRESS}
    algorithms = import_module("aalpy.learning_algs")
    found, began = [], time.process_time()
    for learner, way in product(_LEARNERS, samples):
        learn = getattr(algorithms, f"run_{learner}")
        with suppress(_OutOfTimeError), _limited(_SECONDS):
            found.append((learn(list(samples[way]), kind, print_info=False), learner, way))
    seconds = round(time.process_time() - began, 1)
    if not found:
        return {"learner": "out of time", "CPU s": seconds}
    machine, learner, way = min(found, key=lambda one: len(one[0].states))
    return {
        "learner": f"{learner}, {kind.title()}, {way}",
        "states": len(machine.states),
        "right": sum(_answer(machine, kind, _DIRECTIONS[way], test.input) == test.output for test in tests),
        "CPU s": seconds,
    }


def _labelled(rows: Sequence[Example], kind: str, step: int) -> Labelled | None:
    """Input sequences with their last outputs, or None if no machine of this kind that reads this way fits the rows."""
    labels: dict[str, str] = {}
    for row in rows:
        text = row.input[::step]
        if kind == "moore":
            pairs = [(text, row.output)]
        elif len(row.output) == len(text):
            pairs = [(text[:end], symbol) for end, symbol in enumerate(row.output[::step], 1)]
        else:
            return None
        if any(labels.setdefault(prefix, label) != label for prefix, label in pairs):
            return None
    return [(tuple(prefix), labels[prefix]) for prefix in sorted(labels, key=lambda prefix: (len(prefix), prefix))]


def _answer(machine: Any, kind: str, step: int, text: str) -> str | None:
    state, written = machine.initial_state, []
    for symbol in text[::step]:
        if kind == "mealy":
            written.append(state.output_fun.get(symbol) or "")
        state = state.transitions.get(symbol, state)
    return state.output if kind == "moore" else "".join(written[::step])


@contextmanager
def _limited(seconds: float) -> Iterator[None]:
    """Raise `_OutOfTimeError` in the body after so many CPU seconds, since AALpy has no limit of its own."""

    def stop(*_: object) -> None:
        raise _OutOfTimeError

    before = signal.signal(signal.SIGVTALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
