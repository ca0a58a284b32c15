"""The rows of a file that a model does not reproduce, and what to tell the user about them."""

from collections.abc import Collection, Sequence

from rulebound.errors import RuleboundError
from rulebound.example_files.reader import check_consistent
from rulebound.nn.transformer import Transformer
from rulebound.progress import track
from rulebound.rules.shared.file_task import FileTask
from rulebound.rules.shared.patterns import shared_trait
from rulebound.rules.shared.rows import name_lines
from rulebound.rules.shared.rule import TRY_APPROXIMATE, Request
from rulebound.rules.shared.verdict import Dispute
from rulebound.structure.example import Example

MAX_NOISE = 0.06
DISPUTES_IN_FULL = 20
_ROWS_PER_CHECK = 50_000


def find_disputes(request: Request, task: FileTask, model: Transformer, skipped: Collection[int]) -> list[Dispute]:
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
    return disputes


def disagreement(disputed: Sequence[int], rows: int) -> str:
    return f"{len(disputed):,} of {rows:,} rows disagree with the learned rule: {name_lines(disputed)}."


def unreadable_reason(disputed: Sequence[int], rows: int, unreadable: Collection[int]) -> str | None:
    """The reason for a `review`, if some disputed rows have another form than the rest."""
    if not (odd := [line for line in disputed if line in unreadable]):
        return None
    return (
        f"{disagreement(disputed, rows)} The layout that fits the other rows cannot read {name_lines(odd)}. Add more "
        f"such rows, or leave them out with --skip-bad-rows."
    )


def review_reason(request: Request, disputes: Sequence[Dispute], rows: int, hint: str = "") -> str | None:
    """The reason for a `review`, unless no row is disputed, or the user has allowed that many and they look random."""
    if not disputes:
        return None
    reason = disagreement([dispute.line for dispute in disputes], rows)
    answered = {dispute.line: Example(dispute.input, dispute.predicted or "") for dispute in disputes}
    if trait := shared_trait(list(answered.values()), list((request.examples | answered).values())):
        return (
            f"{reason} {trait} Mistakes would fall anywhere, so the search has probably fallen short of the rule that "
            f"these rows follow. {hint}Do not rely on this model. More rows like them, and short ones, may help. "
            f"{TRY_APPROXIMATE}"
        )
    advice = "If they are mistakes, fix them or pass --allow-noise."
    if len(disputes) > MAX_NOISE * rows:
        advice = f"If they are mistakes, fix them: --allow-noise tolerates at most {MAX_NOISE:.0%}."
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
