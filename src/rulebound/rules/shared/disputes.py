"""The rows of a file that a model does not reproduce, and what to tell the user about them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from rulebound.errors import RuleboundError, warn
from rulebound.example_files.reader import check_consistent
from rulebound.nn.transformer import Transformer
from rulebound.progress import track
from rulebound.rules.shared.file_task import FileTask
from rulebound.rules.shared.patterns import shared_trait
from rulebound.rules.shared.rows import name_lines
from rulebound.rules.shared.rule import TRY_APPROXIMATE, Request
from rulebound.rules.shared.verdict import Dispute, Verdict
from rulebound.structure.example import Example

MAX_NOISE = 0.06  # of the rows that --allow-noise accepts: one in twenty, with room for chance
_DISPUTES_IN_FULL = 20  # enough to see what they share; all others are listed by line
_ROWS_PER_CHECK = 50_000  # bounds memory, and lets the progress bar move


def warn_of_skipped(request: Request, unreadable: Sequence[int]) -> None:
    if unreadable and request.skip_bad_rows:
        warn(f"{request.path}: skipped {name_lines(unreadable)}, where the input has another form.")


class RowCheck(NamedTuple):
    """A model's answers, held against every row of its file that was not skipped."""

    rows: int
    disputes: list[Dispute]
    skipped: list[int]
    unreadable: list[int]  # disputed lines whose input has another form than the rest

    @classmethod
    def of(cls, request: Request, task: FileTask, model: Transformer, unreadable: Sequence[int]) -> Self:
        skipped = list(unreadable) if request.skip_bad_rows else []
        lines = sorted(request.examples.keys() - skipped)
        disputes = []
        with track("Checking every row", len(lines)) as advance:
            for start in range(0, len(lines), _ROWS_PER_CHECK):
                some = {line: request.examples[line] for line in lines[start : start + _ROWS_PER_CHECK]}
                answers = task.try_predict(model, [row.input for row in some.values()])
                disputes += [
                    Dispute(line=line, input=row.input, output=row.output, predicted=answer)
                    for (line, row), answer in zip(some.items(), answers, strict=True)
                    if not task.matches(answer, row)
                ]
                advance(len(some))
        return cls(len(lines), disputes, skipped, sorted({one.line for one in disputes}.intersection(unreadable)))

    @property
    def unreadable_reason(self) -> str:
        return (
            f"{disagreement(self.disputes, self.rows)} The layout that fits the other rows cannot read "
            f"{name_lines(self.unreadable)}. Add more such rows, or leave them out with --skip-bad-rows."
        )

    @property
    def mistakes(self) -> str:
        """What a verdict says of disputes that were allowed."""
        return f"{disagreement(self.disputes, self.rows)} They were taken for mistakes." if self.disputes else ""

    @property
    def fitted(self) -> str:
        return "the other rows" if self.disputes else f"all {self.rows:,} rows"

    def verdict(self, verdict: str, reason: str, **figures: Any) -> Verdict:
        disputed = {"disputed": [one.line for one in self.disputes], "disputes": self.disputes[:_DISPUTES_IN_FULL]}
        content = {"verdict": verdict, "reason": reason.strip(), "rows": self.rows, "skipped": self.skipped}
        return Verdict.model_validate(content | disputed | figures)


def disagreement(disputes: Sequence[Dispute], rows: int) -> str:
    lines = name_lines([dispute.line for dispute in disputes])
    return f"{len(disputes):,} of {rows:,} rows disagree with the learned rule: {lines}."


def review_reason(
    request: Request, disputes: Sequence[Dispute], rows: int, hint: str = "", most: float = MAX_NOISE
) -> str | None:
    """The reason for a `review`, unless no row is disputed, or the user has allowed that many and they look random."""
    if not disputes:
        return None
    reason = disagreement(disputes, rows)
    answered = {dispute.line: Example(dispute.input, dispute.predicted or "") for dispute in disputes}
    if trait := shared_trait(list(answered.values()), list((request.examples | answered).values())):
        return (
            f"{reason} {trait} Mistakes would fall anywhere, so the search has probably fallen short of the rule that "
            f"these rows follow. {hint}Do not rely on this model. More rows like them, and short ones, may help. "
            f"{TRY_APPROXIMATE}"
        )
    advice = "If they are mistakes, fix them or pass --allow-noise."
    if len(disputes) > most * rows:
        advice = f"If they are mistakes, fix them: --allow-noise tolerates at most {most:.0%}."
    elif request.allow_noise:
        return None
    try:
        check_consistent(request.examples, request.path)
    except RuleboundError as error:
        reason, hint = f"{reason} {error}", ""
    return (
        f"{reason} {hint}{advice} If they are right, the search fell short: do not use this model on long inputs. "
        f"{TRY_APPROXIMATE}"
    )
