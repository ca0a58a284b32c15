"""The base of the logic tasks: naming, batches, both ways to decode, and scores."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from random import Random
from typing import Literal, NamedTuple, Self

import pydantic
import torch
from torch import Tensor, nn

from rulebound.decoding.greedy import write_reencoding
from rulebound.errors import RuleboundError
from rulebound.nn.prior import Prior
from rulebound.nn.readouts import CopyHead, Outputs, Pointer, make_readout
from rulebound.nn.settings import ModelSettings
from rulebound.nn.transformer import TokenEmbedder, Transformer
from rulebound.settings import Settings
from rulebound.structure.coordinates import NO_TARGET, POSITION, Coordinates
from rulebound.structure.example import Example
from rulebound.structure.layouts import clauses
from rulebound.structure.layouts.clauses import ROLES, SYNTAX, ClauseLayout
from rulebound.structure.relation import KeyIn, Offset, Other, Relation, SameSymbol
from rulebound.tasks.bases.generative import GenerativeTask, Written
from rulebound.tasks.bases.padding import flush_right, groups_by_length
from rulebound.tasks.logic.checker import first_fault
from rulebound.tasks.logic.files import read_problems
from rulebound.tasks.logic.problems import NO, YES, Problem, parse_problem, proof_text
from rulebound.tasks.task import TRAINING_SPLIT, Batch, RowRead, Split, for_each

_FIRST = len(SYNTAX)
_SYNTAX_NORM = 0.32  # the initial length of embedding rows; symbols' rows are then drawn again at `symbols.norm`
_WHOLE_TRACES = 0.2  # the share of training states that are finished proofs, so that verdicts are not rare


class LogicSettings(Settings):
    symbols: int = pydantic.Field(default=512, ge=10, le=1_000_000)
    held_out: int = pydantic.Field(default=32, ge=10, le=100_000)
    decoding: Literal["single-pass", "re-encode"] = "single-pass"
    same_symbol: bool = False

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.same_symbol and self.decoding != "re-encode":
            raise ValueError("same_symbol needs decoding = 're-encode'")
        return self


class Proof(NamedTuple):
    steps: list[str]
    verdict: bool | None


class Named(NamedTuple):
    """A prompt's shape: its problem, the names in it, and their rows."""

    problem: Problem
    names: tuple[str, ...]
    rows: tuple[int, ...]


class LogicTask(GenerativeTask):
    """A subclass draws problems over abstract slots. The task names them, so splits can differ in names alone."""

    settings_type = LogicSettings
    settings: LogicSettings
    layout: ClauseLayout
    pads_left = True
    dense_decoding = "never"

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        self.layout = ClauseLayout(bare=self.settings.decoding == "re-encode")
        self.relations = _clause_relations(self.settings.same_symbol) if self.layout.bare else _offset_relations()
        self._seen = range(_FIRST, _FIRST + self.settings.symbols)
        self._unseen = range(self._seen.stop, self._seen.stop + self.settings.held_out)
        seen, unseen = [f"s{n}" for n in range(len(self._seen))], [f"u{n}" for n in range(len(self._unseen))]
        self._vocabulary = (*SYNTAX, *seen, *unseen)
        self._rows = {name: row for row, name in enumerate(seen + unseen, _FIRST)}

    @abstractmethod
    def problems(self, random: Random, count: int) -> list[Problem]:
        """One training batch."""

    def test_problems(self, random: Random, count: int) -> list[Problem]:
        return self.problems(random, count)

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return self._vocabulary

    def symbol_rows(self, model: Transformer) -> tuple[dict[str, nn.Embedding], range, range]:
        if not isinstance(model.readout, CopyHead):
            return {}, range(0), range(0)
        assert isinstance(model.embedder, TokenEmbedder)
        tables = {"input": model.embedder.tokens, "output": model.readout.output}
        return {side: table for side, table in tables.items() if table is not None}, self._seen, self._unseen

    def check(self, settings: ModelSettings) -> None:
        if settings.readout == "pointer":
            self._check_pointer(settings)
        if not self.layout.bare:
            super().check(settings)

    def _check_pointer(self, settings: ModelSettings) -> None:
        if not (self.settings.same_symbol and settings.embed_segments):
            raise RuleboundError(
                "model.readout: the pointer hides names, so it needs data.same_symbol and embed_segments."
            )
        if not settings.tied:
            raise RuleboundError("model.tied: the pointer has no rows to untie. Set model.readout to token or copy.")

    def make_ends(self, settings: ModelSettings, hints: int = 0) -> tuple[nn.Module, nn.Module]:
        segments = len(self.layout.segment_names) if settings.embed_segments else 0
        width = settings.width
        if settings.readout == "pointer":
            self._check_pointer(settings)  # before a policy is refused for the lack of rows, which would hide the cause
            return RoleEmbedder(segments, width), make_readout(settings, Outputs(2, symbols=True))
        embedder = TokenEmbedder(len(self.vocabulary), width, segments, token_scale=width**0.5)
        output = None if settings.tied else nn.Embedding(len(self.vocabulary), width)
        for table in filter(None, (embedder.tokens, output)):
            table.weight.data *= _SYNTAX_NORM / width**0.5
        if embedder.segments is not None:
            embedder.segments.weight.data /= 2
        prior = Prior(self.relations, heads=1) if self.layout.bare else None
        outputs = Outputs(len(self.vocabulary), embedder.tokens, symbols=True, untied=output, prior=prior)
        return embedder, make_readout(settings, outputs)

    def _name(self, random: Random, problem: Problem, split: str) -> list[int]:
        """A row for each slot, without replacement."""
        size = max(problem.symbols()) + 1
        pool, key = (self._unseen, "held_out") if split == "all-unseen" else (self._seen, "symbols")
        if size > len(pool):
            raise RuleboundError(f"Problems of {size} predicates need data.{key} to be at least that, not {len(pool)}.")
        rows = random.sample(pool, size)
        if split == "unseen-query":
            rows[problem.query] = random.choice(self._unseen)
        return rows

    def named(
        self, split: str, draw: Callable[[Random, int], list[Problem]], random: Random, count: int
    ) -> list[Example]:
        problems = draw(random, count)
        return [one.example([self.vocabulary[row] for row in self._name(random, one, split)]) for one in problems]

    def sample(self, random: Random, count: int) -> list[Example]:
        return self.named("seen", self.problems, random, count)

    def splits(self, lengths: Sequence[int]) -> list[Split]:
        names = ("seen", "unseen-query", "all-unseen")
        named = [Split(name, partial(self.named, name, self.test_problems), drawn_as="names") for name in names]
        return [Split(TRAINING_SPLIT, self._sample_singly), *named]

    def short_examples(self) -> Iterator[Example]:
        yield min(self.sample(Random(0), 8), key=lambda row: abs(len(row.input) - 200))

    def read_file(self, path: Path) -> dict[str, Example] | None:
        return read_problems(path)

    def _read(self, text: str, limited: bool = True) -> tuple[Problem, list[str], list[int]]:
        """A problem, its names and their rows. Names that the vocabulary lacks get held-out rows, while those last."""
        problem, names = parse_problem(text)
        if not limited:
            return problem, names, list(range(_FIRST, _FIRST + len(names)))
        if len(names) > len(self._rows):
            raise RuleboundError(
                f"the problem has {len(names):,} different names, but the model has rows for {len(self._rows):,}. "
                f"Train with more data.held_out, or use the default recipe of simplelogic, which needs no rows."
            )
        taken = {self._rows.get(name) for name in names}
        free = (row for pool in (self._unseen, self._seen) for row in pool if row not in taken)
        return problem, names, [self._rows.get(name) or next(free) for name in names]

    def encode(self, text: str, limited: bool = True) -> tuple[list[int], Named]:
        problem, names, rows = self._read(text, limited)
        return _prompt(problem, rows), Named(problem, tuple(names), tuple(rows))

    def room(self, shape: Named) -> int:
        return len(shape.names) + 1

    def target(self, example: Example, shape: Named) -> list[int]:
        return _answer(shape.problem, shape.rows)

    def read(self, written: list[int], shape: Named) -> str:
        return proof_text(*self._proof(written, shape))

    def batch(self, examples: Sequence[Example]) -> Batch:
        return self._batch(Random(0), [self._read(example.input)[::2] for example in examples])

    def draw_batch(self, random: Random, count: int) -> Batch:
        problems = self.problems(random, count)
        return self._batch(random, [(problem, self._name(random, problem, "seen")) for problem in problems])

    def _batch(self, random: Random, named: Sequence[tuple[Problem, list[int]]]) -> Batch:
        """Single-pass targets are the trace. Re-encoded ones are every token that may follow a random partial proof."""
        if not self.layout.bare:
            answers = [_answer(problem, rows) for problem, rows in named]
            tokens = flush_right([_prompt(*one) + answer for one, answer in zip(named, answers, strict=True)])
            return Batch(self.layout.locate(tokens[:, :-1]), flush_right(answers, NO_TARGET))
        states, accepted = [], []
        for problem, rows in named:
            steps, right = _random_state(random, problem)
            states.append(_prompt(problem, rows) + [rows[step] for step in steps])
            known = problem.query in steps or problem.query in problem.facts
            accepted.append([clauses.YES] if known else [rows[one] for one in right] or [clauses.NO])
        return Batch(self.layout.locate(flush_right(states)), flush_right(accepted, NO_TARGET))

    def loss(self, model: Transformer, batch: Batch) -> Tensor:
        if not self.layout.bare:
            return super().loss(model, batch)
        logits, tokens = _choices(model, batch.coordinates)
        right = (tokens[..., None] == batch.targets[:, None]).any(-1)
        return (logits.logsumexp(-1) - logits.masked_fill(~right, -torch.inf).logsumexp(-1)).mean()

    def loss_terms(self, batch: Batch) -> int:
        return len(batch.targets) if self.layout.bare else super().loss_terms(batch)

    def write(self, model: Transformer, inputs: Sequence[str]) -> Iterator[Written]:
        """Free greedy decoding: any token may be written, until a verdict or more steps than there are names."""
        encoded = for_each(partial(self.encode, limited=not isinstance(model.readout, Pointer)), inputs)
        prompts, shapes = [prompt for prompt, _ in encoded], [shape for _, shape in encoded]

        def choose(rows: dict[int, list[int]]) -> dict[int, int]:
            logits, tokens = _choices(model, self.layout.locate(flush_right(list(rows.values()))))
            return dict(zip(rows, tokens.gather(1, logits.argmax(1)[:, None])[:, 0].tolist(), strict=True))

        rooms, groups = list(map(self.room, shapes)), groups_by_length(list(map(len, prompts)))
        written = write_reencoding(model, choose, prompts, rooms, groups, lambda token: token < _FIRST)
        return zip(range(len(inputs)), written, shapes, strict=True)

    def prove(self, model: Transformer, inputs: Sequence[str]) -> list[Proof]:
        return [self._proof(tokens, shape) for _, tokens, shape in self.write(model, inputs)]

    def _proof(self, tokens: list[int], shape: Named) -> Proof:
        own = dict(zip(shape.rows, shape.names, strict=True))
        verdict = {clauses.YES: True, clauses.NO: False}.get(tokens[-1])
        steps = tokens if verdict is None else tokens[:-1]
        return Proof([own.get(token) or f"<{self.vocabulary[token].strip('<>')}>" for token in steps], verdict)

    def row_read(self, model: Transformer, text: str, answer: str | None) -> RowRead:
        prompt, shape = self.encode(text, limited=not isinstance(model.readout, Pointer))
        row = self._row_of(prompt, self._answer_tokens(model, text, shape, answer), shape)
        return row._replace(names=dict(zip(shape.rows, shape.names, strict=True)))

    def answers(self, model: Transformer, inputs: Sequence[str]) -> list[tuple[str, str | None]]:
        proofs = self.prove(model, inputs)
        faults = [first_fault(text, *proof) for text, proof in zip(inputs, proofs, strict=True)]
        return [
            (proof_text(*proof), f"the model's proof fails the checker ({fault})" if fault else None)
            for proof, fault in zip(proofs, faults, strict=True)
        ]

    def score(self, model: Transformer, examples: Sequence[Example]) -> dict[str, float]:
        labels = for_each(_label, [example.output for example in examples])
        proofs = self.prove(model, [example.input for example in examples])
        valid = sum(first_fault(example.input, *proof) is None for example, proof in zip(examples, proofs, strict=True))
        verdicts = sum(proof.verdict == label for proof, label in zip(proofs, labels, strict=True))
        return {"valid_proofs": valid / len(examples), "verdicts": verdicts / len(examples)}


class RoleEmbedder(nn.Module):
    """Anonymous symbols: a token is its role and nothing else."""

    def __init__(self, roles: int, width: int) -> None:
        super().__init__()
        self.segments = nn.Embedding(roles, width)
        self.segments.weight.data /= 2

    def forward(self, coordinates: Coordinates) -> Tensor:
        return self.segments(coordinates.segments.clamp(min=0))


def _offset_relations() -> list[Relation]:
    offsets = [Offset(-back, level=POSITION, name=f"back {back}") for back in range(4)]
    return [*offsets, Other()]


def _clause_relations(same_symbol: bool) -> list[Relation]:
    """A kind of pair, crossed with the key's role. Given equal symbols, no other key is needed."""
    kinds = {"self": Offset(0, level=POSITION), "same symbol": SameSymbol(), "same clause": Offset(0, level="clause")}
    kinds["other"] = Other()
    del kinds["other" if same_symbol else "same symbol"]
    return [(kinds[kind] & KeyIn(role)).named(f"{kind}, {role}") for kind, role in product(kinds, ROLES)]


def _prompt(problem: Problem, rows: Sequence[int]) -> list[int]:
    tokens = [clauses.START]
    for premises, conclusion in problem.rules:
        tokens += [*(rows[premise] for premise in premises), rows[conclusion], clauses.COMMA]
    return [*tokens, clauses.ASK, rows[problem.query], clauses.GIVEN, *(rows[fact] for fact in problem.facts)]


def _answer(problem: Problem, rows: Sequence[int]) -> list[int]:
    steps, label = problem.trace()
    return [*(rows[step] for step in steps), clauses.YES if label else clauses.NO]


def _random_state(random: Random, problem: Problem) -> tuple[list[int], list[int]]:
    """The beginning of a proof in random order, and the conclusions that could follow it."""
    known, steps, options = set(problem.facts), [], []
    while True:
        options.append(problem.firing(known))
        if problem.query in known or not options[-1]:
            break
        steps.append(random.choice(options[-1]))
        known.add(steps[-1])
    cut = len(steps) if random.random() < _WHOLE_TRACES else random.randint(0, len(steps))
    return steps[:cut], options[cut]


def _choices(model: Transformer, coordinates: Coordinates) -> tuple[Tensor, Tensor]:
    """The logits after the last token, and the token that each stands for."""
    logits = model(coordinates, last=1)[:, 0]
    if isinstance(model.readout, Pointer):
        verdicts = coordinates.tokens.new_tensor([clauses.YES, clauses.NO]).expand(len(logits), -1)
        return logits, torch.cat([verdicts, coordinates.tokens], 1)
    return logits, torch.arange(logits.shape[1], device=logits.device).expand_as(logits)


def _label(output: str) -> bool:
    last = output.split()[-1].upper()
    if last not in (YES, NO, "1", "0", "TRUE", "FALSE"):
        raise RuleboundError("the output must be a label, 1 or 0, or a proof that ends in YES or NO.")
    return last in (YES, "1", "TRUE")
