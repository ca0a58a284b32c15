"""The rows of a file that a model does not reproduce, and what to tell the user about them."""

from collections.abc import Collection, Sequence

from rulebound.discovery.hypothesis import TRY_APPROXIMATE, Request
from rulebound.discovery.rows import name_lines
from rulebound.errors import RuleboundError
from rulebound.example_files.reader import check_consistent
from rulebound.nn.transformer import Transformer
from rulebound.progress import track
from rulebound.runs.verdict import Dispute
from rulebound.tasks.bases.discovered import FileTask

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


def review_reason(request: Request, disputed: Sequence[int], rows: int, hint: str = "") -> str | None:
    """The reason for a `review`, unless there are no disputed rows or the user has allowed that many."""
    if not disputed or (request.allow_noise and len(disputed) <= MAX_NOISE * rows):
        return None
    advice = "If they are mistakes, fix them or pass --allow-noise."
    if request.allow_noise:
        advice = f"--allow-noise tolerates at most {MAX_NOISE:.0%}."
    reason = disagreement(disputed, rows)
    try:
        check_consistent(request.examples, request.path)
    except RuleboundError as error:
        reason, hint = f"{reason} {error}", ""
    return f"{reason} {hint}{advice} If they are right, do not use this model on long inputs. {TRY_APPROXIMATE}"
