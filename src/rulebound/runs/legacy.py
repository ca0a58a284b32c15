"""What the runs of earlier formats need in order to open, whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NoReturn

from rulebound.blocks import Block
from rulebound.certificate.columns import ColumnProof
from rulebound.certificate.proof import Proof, UncheckedError
from rulebound.certificate.record import Certificate
from rulebound.errors import RuleboundError
from rulebound.nn.transformer import Transformer
from rulebound.rules.approximate.rule import ApproximateRule
from rulebound.rules.shared.rule import Paragraph, Rule, Stored
from rulebound.rules.shared.verdict import Verdict
from rulebound.rules.transducer.rule import TransducerRule
from rulebound.rules.window.description import GIVES_AWAY, describe_window
from rulebound.rules.window.export import window_values
from rulebound.rules.window.proof import table_fingerprint
from rulebound.rules.window.rule import WindowRule
from rulebound.rules.window.task import WindowTask
from rulebound.runs import folder as files
from rulebound.runs.replacement import resumed_config
from rulebound.structure.example import Example
from rulebound.tasks.machine import Machine
from rulebound.tasks.task import Task

_NO_RECORD = "the release that trained this run kept no record of its rows to check answers against; train it again"
_KIND_BY_KEY = {"calibration": ApproximateRule.kind, "machine": TransducerRule.kind, "summary": WindowRule.kind}


def with_kind(metadata: dict[str, str]) -> dict[str, str]:
    """Format 2 tells a rule's kind by the key of its JSON."""
    key = next((key for key in _KIND_BY_KEY if key in metadata), "summary")
    return {"kind": _KIND_BY_KEY[key], "content": metadata.get(key, "")}


def knows_only_windows(folder: Path) -> bool:
    """Whether the folder has a run of format 1, which is resumed as it began."""
    return files.is_started(folder) and resumed_config(folder).format_version == 1


def is_table_altered(rule: Rule | None, certificate: Certificate) -> bool:
    """Evidence of format 2 has no checksum, but a window's certificate has the hash of its table."""
    hashed = certificate.machine_sha256
    return isinstance(rule, WindowRule) and hashed is not None and table_fingerprint(rule.table) != hashed


def unrecorded_window(task: Task, path: Path) -> Rule:
    if not isinstance(task, WindowTask):
        raise RuleboundError(f"{path / files.EVIDENCE}: the file is missing.")
    return _UnrecordedWindow(task, path)


@dataclass(frozen=True)
class _UnrecordedWindow(Rule):
    """The window of a run of format 1, which kept no record of its rows."""

    kind: ClassVar[str] = WindowRule.kind
    module_holds: ClassVar[str] = WindowRule.module_holds

    file_task: WindowTask
    path: Path

    def task(self) -> WindowTask:
        return self.file_task

    def doubts(self, answered: Sequence[Example]) -> list[str | None]:
        return [_NO_RECORD] * len(answered)

    def proofs(self, model: Transformer, reference: Machine | None) -> Iterator[Proof[Any]]:
        if reference is None:
            raise UncheckedError(
                f"{self.path} was made by a release that kept no record of its rows, so it has no inferred rule to "
                f"check the weights against. Train it again, or give the rule with --rule."
            )
        yield ColumnProof(self.file_task.following(reference))

    def describe(self, verdict: Verdict | None, examples: Sequence[Example]) -> list[Block]:
        return describe_window(self.file_task, self.words(verdict), self.tables(verdict), examples)

    def gives_away(self) -> str:
        return GIVES_AWAY

    def to_dict(self) -> dict[str, Any]:
        return {"taps": None, "contexts": None, "passes": []}

    def python_source(self, model: Transformer, docstring: Sequence[Paragraph]) -> str:
        from rulebound.rules.shared.module_source import module_source  # only an export should pay for loading jinja2

        return module_source(window_values(model, self.file_task.layout.format), docstring, _NO_RECORD)

    def save(self) -> NoReturn:
        raise NotImplementedError

    @classmethod
    def load(cls, stored: Stored, task: Task, model: Transformer) -> NoReturn:
        raise NotImplementedError
