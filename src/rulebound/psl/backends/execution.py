"""Passes, loops and generation, written once for all back ends.

A back end supplies a `Session`: the cells of some prompts, and how one production acts on them. Sets of a batch's
rows are bit masks here, so that this module needs no tensors.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, SupportsIndex, TypeVar, overload

from rulebound.errors import InputError, RuleboundError, quote
from rulebound.progress import track
from rulebound.psl.ir import END_OF_PROMPT, STOP, Loop, Program

MAX_NEW_TOKENS = 256  # by default; it ends a program that never writes '.', and widens the DAT's blocks
MAX_ROUNDS = 10_000  # by default; it ends a loop that never settles
MAX_TRACE_VALUES = 20_000_000  # a trace keeps them all, at 8 bytes or more each

Cells = TypeVar("Cells")
RegisterValues = dict[str, list[str | None]]
"""For each register, its symbol in every cell; None where it is unset."""

Watch = Callable[[int, int | None, Cells], None]
"""Is told each layer, the round of its loop, and the cells after it."""


class Snapshot(NamedTuple):
    """All registers of all cells after one layer of a traced run.

    Attributes:
        layer: An index into `program.productions`, or None before a pass's first layer.
        round: The round of the loop that the layer is in, counted from 1, or None outside loops.
        table: For each register, its symbol in every cell, or None where it is unset.
        attended: The cell that each cell chose, counted from 0. Only the engine gives it.
    """

    layer: int | None
    round: int | None
    table: RegisterValues
    attended: list[int | None] | None = None


class Pass(NamedTuple):
    """One run of the whole program, which writes one token. `Backend.trace` returns a list of these.

    Attributes:
        snapshots: The registers at the start, and after each layer.
        token: What was written, or None if the output register was unset.
    """

    snapshots: list[Snapshot]
    token: str | None


class UnsettledError(RuleboundError):
    """A traced loop has not settled. `passes` is the trace up to there; the last one has no token."""

    passes: Sequence[Pass] = ()


class _EndlessLoopError(InputError):
    """Told apart from other bad input so that a trace can keep the rounds that it has seen."""


class StaleError(Exception):
    """The newest cell changes what an earlier one does, so what was remembered of the last pass is of no use."""


class Session(ABC, Generic[Cells]):
    """Some prompts on one back end. `inputs` are the cells that a pass starts from."""

    inputs: Cells

    @abstractmethod
    def apply(self, layer: int, cells: Cells, memory: dict[str, Any] | None) -> Cells:
        """Run one production. An empty `memory` is to be filled; a filled one stands for all cells before these."""

    @abstractmethod
    def changed(self, before: Cells, after: Cells) -> int:
        """The rows in which some register differs."""

    @abstractmethod
    def passing(self, loop: int, cells: Cells) -> int:
        """The rows in which some cell passes the loop's `until`."""

    @abstractmethod
    def outputs(self, cells: Cells) -> list[str | None]:
        """The output register of each row's last cell."""

    @abstractmethod
    def append(self, cells: Cells, rows: int) -> Cells:
        """In these rows, add a copy of the last cell to `inputs`, with the next position. Returns the new cells."""

    @abstractmethod
    def table(self, cells: Cells) -> RegisterValues:
        """The first row's registers."""

    def restore(self, rows: int, before: Cells, after: Cells) -> Cells:
        """Undo a round in the rows whose loop had ended. A session of one row never needs to."""
        raise NotImplementedError

    def attended(self) -> list[int | None] | None:
        return None

    def memory_limit(self) -> int:
        """How many applications of a production may be remembered; 0 if the back end keeps no memory."""
        return 0


@dataclass
class _Memory:
    """A pass so far: one entry per application of a production, and per loop round the rows that changed or passed."""

    limit: int
    layers: list[dict[str, Any]] = field(default_factory=list)
    rounds: list[tuple[int, int, int]] = field(default_factory=list)


class Backend(ABC):
    """A program made ready to run, as `compile` returns it. All back ends give the same registers after every layer."""

    program: Program
    backend = "engine"
    """The name that `compile` knows this kind of model by."""

    @abstractmethod
    def _sessions(self, prompts: list[list[str]], limit: int) -> Iterator[tuple[list[int], Session[Any]]]:
        """Sessions that between them hold all prompts, each with its prompts' indices."""

    def summary(self) -> str:
        """One line on the model's size."""
        return f"{len(self.program.productions)} productions on {len(self.program.registers)} registers."

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        raise RuleboundError("The engine has no weights to save. Compile to dat, softmax or qkvl.")

    @overload
    def run(  # type: ignore[overload-overlap]
        self, prompts: str, *, max_new_tokens: int | None = ..., max_rounds: int = ..., cache: bool = ...
    ) -> str: ...

    @overload
    def run(
        self, prompts: Iterable[str], *, max_new_tokens: int | None = ..., max_rounds: int = ..., cache: bool = ...
    ) -> list[str]: ...

    def run(
        self,
        prompts: str | Iterable[str],
        *,
        max_new_tokens: int | None = None,
        max_rounds: int = MAX_ROUNDS,
        cache: bool = True,
    ) -> str | list[str]:
        """The continuation of one prompt, or of several, up to and including the first `.`.

        It ends after `max_new_tokens` at the latest. If you give none, 256 tokens without a `.` are an error.
        With `cache`, a new token runs only its own cell wherever that provably changes nothing.
        """
        limit = MAX_NEW_TOKENS if max_new_tokens is None else max_new_tokens
        try:
            texts = _listed(prompts)
            answers = [""] * len(texts)
            with track("Running", len(texts)) as advance:
                for indices, session in self._sessions(_split(texts, limit, max_rounds), limit):
                    runner = Runner(self.program, session, indices, max_rounds)
                    for index, tokens in zip(indices, runner.generate(limit, cache), strict=True):
                        if max_new_tokens is None and tokens[-1] != STOP:
                            raise InputError(
                                index,
                                f"the continuation has no '{STOP}' in its first {limit} tokens. Pass max_new_tokens, "
                                f"to go on for longer or to take so many.",
                            )
                        answers[index] = " ".join(tokens)
                    advance(len(indices))
        except InputError as error:
            raise (RuleboundError(error.reason) if isinstance(prompts, str) else error) from None
        return answers[0] if isinstance(prompts, str) else answers

    def _batch(self, prompts: str | Iterable[str], limit: int) -> list[list[str]]:
        """The words of each prompt that a torch module is called on. One string is a batch of one."""
        if not (texts := _listed(prompts)):
            raise RuleboundError("There are no prompts. Give at least one.")
        return _split(texts, limit, MAX_ROUNDS)

    def _one_pass(self, indices: list[int], session: Session[Cells]) -> Cells:
        return Runner(self.program, session, indices, MAX_ROUNDS).run_pass(session.inputs, None)

    def trace(self, prompt: str, *, max_new_tokens: int = MAX_NEW_TOKENS, max_rounds: int = MAX_ROUNDS) -> list[Pass]:
        """Every register of every cell after every layer, for each generated token. An unset output ends the trace."""
        passes: list[Pass] = []
        snapshots: list[Snapshot] = []
        values = 0

        def watch(layer: int | None, round: int | None, cells: Any) -> None:
            nonlocal values
            table = session.table(cells)
            snapshots.append(Snapshot(layer, round, table, None if layer is None else session.attended()))
            values += sum(map(len, table.values()))
            if values > MAX_TRACE_VALUES:
                raise RuleboundError(
                    f"The trace exceeds the limit of {MAX_TRACE_VALUES:,} register values. "
                    f"Use a shorter prompt, or a smaller --max-new-tokens or --max-rounds."
                )

        try:
            ((indices, session),) = self._sessions(_split([prompt], max_new_tokens, max_rounds), max_new_tokens)
            runner = Runner(self.program, session, indices, max_rounds)
            while True:
                watch(None, None, session.inputs)
                cells = runner.run_pass(session.inputs, None, watch)
                passes.append(Pass(snapshots, session.outputs(cells)[0]))
                if passes[-1].token in (STOP, None) or len(passes) == max_new_tokens:
                    return passes
                snapshots = []
                session.append(cells, 1)
        except _EndlessLoopError as error:
            unsettled = UnsettledError(error.reason)
            unsettled.passes = [*passes, Pass(snapshots, None)]
            raise unsettled from None
        except InputError as error:
            raise RuleboundError(error.reason) from None


class Runner(Generic[Cells]):
    def __init__(self, program: Program, session: Session[Cells], indices: list[int], max_rounds: int) -> None:
        self.program = program
        self.session = session
        self.indices = indices
        self.max_rounds = max_rounds
        self.active = (1 << len(indices)) - 1

    def generate(self, limit: int, cache: bool, watch: Watch[Cells] | None = None) -> list[list[str]]:
        session = self.session
        written: list[list[str]] = [[] for _ in self.indices]
        memory, newest = None, session.inputs
        for count in range(1, limit + 1):
            try:
                if memory is None or len(memory.layers) > memory.limit:
                    raise StaleError
                cells = self.run_pass(newest, memory, watch)
            except StaleError:
                memory = _Memory(session.memory_limit()) if cache and count < limit else None
                cells = self.run_pass(session.inputs, memory, watch)
            for row, token in enumerate(session.outputs(cells)):
                if not self.active >> row & 1:
                    continue
                if token is None:
                    raise InputError(
                        self.indices[row],
                        f"{self.program.name}: the output register {quote(self.program.roles['output'])} of the last "
                        f"cell is unset at token {count}. `psl trace` shows why.",
                    )
                written[row].append(token)
                self.active &= ~((token == STOP) << row)
            if not self.active or count == limit:
                break
            newest = session.append(cells, self.active)
        return written

    def run_pass(self, cells: Cells, memory: _Memory | None, watch: Watch[Cells] | None = None) -> Cells:
        """Run the program on all cells or, with a filled memory, on the newest alone."""
        session = self.session
        replay = memory is not None and bool(memory.layers or memory.rounds)
        entries = iter(memory.layers) if memory is not None and replay else _new_entries(memory)
        layer = loop = rounds_before = 0
        for step in self.program.steps:
            if not isinstance(step, Loop):
                cells = session.apply(layer, cells, next(entries))
                if watch:
                    watch(layer, None, cells)
                layer += 1
                continue
            running, round = self.active, 0
            while running:
                round += 1
                if round > self.max_rounds:
                    raise self._endless(step, running)
                before = cells
                for inner in range(layer, layer + len(step.body)):
                    cells = session.apply(inner, cells, next(entries))
                    if watch:
                        watch(inner, round, cells)
                if running != self.active:
                    cells = session.restore(self.active & ~running, before, cells)
                changed = session.changed(before, cells)
                passing = session.passing(loop, cells) if step.until else 0
                if memory is not None and replay:
                    running = self._replay_round(memory, rounds_before + round - 1, running, changed, passing)
                else:
                    running &= changed & ~passing
                    if memory is not None:
                        memory.rounds.append((changed, passing, running))
            layer, loop, rounds_before = layer + len(step.body), loop + 1, rounds_before + round
        return cells

    def _replay_round(self, memory: _Memory, number: int, running: int, changed: int, passing: int) -> int:
        """The earlier cells' memories hold only if the new cell leaves each loop's number of rounds as it was."""
        changed_before, passing_before, expected = memory.rounds[number]
        changed, passing = changed | changed_before, passing | passing_before
        running &= changed & ~passing
        # Rows that have finished since would leave the memory with rounds that nobody runs.
        if running != expected & self.active or bool(running) != bool(expected):
            raise StaleError
        memory.rounds[number] = (changed, passing, expected)
        return running

    def _endless(self, loop: Loop, running: int) -> InputError:
        where = f"{self.program.name}, line {loop.place.line}" if loop.place.line else self.program.name
        return _EndlessLoopError(
            self.indices[running.bit_length() - 1],
            f"{where}: the loop has not settled after {self.max_rounds:,} rounds. To go on, raise --max-rounds.",
        )


def _new_entries(memory: _Memory | None) -> Iterator[dict[str, Any] | None]:
    """Empty memories for a fresh pass. One past the limit marks the memory as incomplete, and then there are none."""
    while memory is not None and len(memory.layers) <= memory.limit:
        memory.layers.append({})
        yield memory.layers[-1] if len(memory.layers) <= memory.limit else None
    while True:
        yield None


def _listed(prompts: str | Iterable[str]) -> list[str]:
    if isinstance(prompts, bytes) or not isinstance(prompts, Iterable):
        raise RuleboundError(f"Expected a prompt or a list of prompts, got {type(prompts).__name__}.")
    return [prompts] if isinstance(prompts, str) else list(prompts)


def _split(texts: Sequence[str], max_new_tokens: int, max_rounds: int) -> list[list[str]]:
    if not all(isinstance(limit, SupportsIndex) for limit in (max_new_tokens, max_rounds)):
        raise RuleboundError(
            f"max_new_tokens and max_rounds must be integers; got {max_new_tokens!r} and {max_rounds!r}."
        )
    if max_new_tokens < 1 or max_rounds < 1:
        raise RuleboundError(
            f"--max-new-tokens and --max-rounds must be at least 1; got {max_new_tokens} and {max_rounds}."
        )
    prompts = []
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(index, f"expected text, got {type(text).__name__}.")
        prompts.append(text.split())
        if not prompts[-1]:
            raise InputError(index, "the prompt is empty.")
    return prompts


def first_table(program: Program, prompt: list[str]) -> RegisterValues:
    """The cells before the first pass. If roles share a register, the later one in this order has it."""
    count, roles = len(prompt), program.roles
    table: RegisterValues = {register: [None] * count for register in program.registers}
    table[roles["symbol"]] = list(prompt)
    if "position" in roles:
        table[roles["position"]] = list(map(str, range(1, count + 1)))
    if "parse" in roles:
        table[roles["parse"]] = ["1"] * count
    if "eop" in roles:
        table[roles["eop"]][-1] = END_OF_PROMPT
    return table


def top_numeral(prompt: Sequence[str], max_new_tokens: int) -> int:
    """Shifts work among the numerals from 0 to this one. It is above every position that the run can reach."""
    return len(prompt) + max_new_tokens + 1
