"""An approximate rule as its run keeps it: what turns the ensemble's scores into confidences."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from rulebound.blocks import Block, Table
from rulebound.certificate.proof import Proof, UnsupportedError
from rulebound.errors import RuleboundError
from rulebound.example_files.columns import MAX_COLUMNS
from rulebound.nn.transformer import Transformer
from rulebound.rules.approximate.confidence import Calibration
from rulebound.rules.approximate.description import (
    approximate_tables,
    describe_approximation,
    describe_held_out,
    given_away,
)
from rulebound.rules.approximate.task import APPROXIMATE, MAX_BEAM, ApproximateTask
from rulebound.rules.shared.rule import Prediction, Ranking, Rule, Stored
from rulebound.rules.shared.verdict import Verdict
from rulebound.structure.example import Example
from rulebound.tasks.machine import Machine
from rulebound.tasks.task import Task


@dataclass(frozen=True)
class ApproximateRule(Rule):
    kind: ClassVar[str] = APPROXIMATE
    tasks: ClassVar[Mapping[str, type[Task]]] = {APPROXIMATE: ApproximateTask}
    is_exact: ClassVar[bool] = False
    withholds: ClassVar[bool] = False
    max_columns: ClassVar[int] = MAX_COLUMNS

    file_task: ApproximateTask
    calibration: Calibration

    def task(self) -> ApproximateTask:
        return self.file_task

    def answer(self, model: Transformer, inputs: Sequence[str]) -> list[Prediction]:
        return [Prediction(one.answer, one.doubt) for one in self.rank(model, inputs, 1)]

    def rank(self, model: Transformer, inputs: Sequence[str], top: int) -> list[Ranking]:
        if not isinstance(top, int) or not 1 <= top <= MAX_BEAM:
            raise RuleboundError(f"--top must be from 1 to {MAX_BEAM}, not {top!r}.")
        return self.calibration.rank(self.file_task, model, inputs, top)

    def check_rows(self, examples: dict[int, Example], path: Path) -> None:
        """An input may have several right outputs here."""
        self.file_task.compare_rows(list(examples.values()), str(path))

    def fixed_settings(self, keys: Collection[str]) -> Collection[str]:
        return set(keys) - {"beam"}

    def proofs(self, model: Transformer, reference: Machine | None) -> Iterator[Proof[Any]]:
        raise UnsupportedError("it is approximate, so there is no rule that its weights could be proved to follow")

    def tables(self, verdict: Verdict | None) -> list[Table]:
        return approximate_tables(verdict.approximation) if verdict and verdict.approximation else []

    def describe(self, verdict: Verdict | None, examples: Sequence[Example]) -> list[Block]:
        found = verdict and verdict.approximation
        return describe_approximation(found, self.words(verdict)) if found else []

    def describe_verdict(self, verdict: Verdict) -> list[Block]:
        return describe_held_out(verdict.approximation) if verdict.approximation else []

    def will_doubt(self) -> str:
        least = self.calibration.threshold
        return f"an answer with a confidence below {least:.2f}, and an input with a new symbol, tag or length"

    def gives_away(self) -> str:
        return given_away(self.file_task)

    def to_dict(self) -> dict[str, Any]:
        return {"passes": []}

    def check_exportable(self) -> None:
        raise RuleboundError(
            "an approximate run answers by a search over its models, and cannot be exported. Copy its folder, and "
            "open that with rulebound.load."
        )

    def save(self) -> Stored:
        return Stored(self.calibration.model_dump(mode="json"))

    @classmethod
    def load(cls, stored: Stored, task: Task, model: Transformer) -> Self:
        if not isinstance(task, ApproximateTask):
            raise RuleboundError(f"{stored.path}: the file belongs to an approximate run, and this is none.")
        return cls(task, Calibration.parse(stored.content, str(stored.path)))
