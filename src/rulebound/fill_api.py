"""The Python twin of `fill`. It imports torch only if no template will do, since that takes longer than the rest."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rulebound.errors import InputError, NoRuleError, RuleboundError
from rulebound.example_files.columns import MAX_COLUMNS, ColumnNames, column_names, join_cells
from rulebound.example_files.tables import FileOptions
from rulebound.files import as_path, write_atomically
from rulebound.filling.job import ASKED, CONFIDENCE, DOUBT, LEFT, Job, guessed
from rulebound.filling.sheet import open_sheet
from rulebound.structure.example import Example
from rulebound.templates.questions import best_questions
from rulebound.templates.search import MIN_ROWS, find_template
from rulebound.templates.template import MAX_CELL

_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_ROWS_FOR_COUNTING = 20  # as `train` needs for any other kind of rule
_TOO_LONG = f"a cell exceeds the limit of {MAX_CELL} characters"


class _Answer(NamedTuple):
    text: str
    doubt: str | None
    confidence: float | None = None


def fill(
    sheet: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    input_column: ColumnNames = None,
    output_column: str | None = None,
    run: str | os.PathLike[str] | None = None,
    guess: bool = False,
    approximate: bool = False,
    overwrite: bool = False,
    delimiter: str | None = None,
    header: bool | None = None,
    sheet_name: str | None = None,
) -> dict[str, Any]:
    """Learn from the rows that have an answer, or use a `run`, and write a copy of the sheet with the others filled.

    A doubted cell stays empty unless you ask for the `guess`. The result has `out`, the `hypothesis` and its `words`,
    the counts `examples`, `filled`, `doubted` and `withheld`, and `questions`: the rows whose answers settle most,
    each with its `row`, `input` and `doubt`. If no rule is found, it raises `NoRuleError` and writes nothing.
    """
    source, target = as_path(sheet, "sheet"), as_path(out, "out")
    _check_place(source, target, overwrite)
    if run is not None and approximate:
        raise RuleboundError("--run answers with a run that exists, and --approximate trains one. Choose one.")
    columns = column_names(input_column, MAX_COLUMNS)
    options = FileOptions(next(iter(columns), None), output_column, delimiter, header, sheet_name)
    job = Job(open_sheet(source, options), options, columns)
    found, answers = _by_run(job, run, approximate) if run is not None or approximate else _by_any_rule(job)
    result, changes = _changes(job, answers, guess or found["hypothesis"] == "pointer")
    content = job.sheet.copy(changes, target.suffix.lower())
    _check_place(source, target, overwrite)
    write_atomically(target, content)
    return {"out": str(target), **found, "examples": len(job.known), **result}


def _check_place(source: Path, target: Path, overwrite: bool) -> None:
    if target.suffix.lower() not in _SUFFIXES:
        raise RuleboundError(f"{target}: --out must end in one of {', '.join(_SUFFIXES)}.")
    if source.exists() and target.exists() and target.samefile(source):
        raise RuleboundError(f"{target}: this is the sheet itself, which fill never changes. Choose another --out.")
    if os.path.lexists(target) and not (overwrite and target.is_file()):
        raise RuleboundError(f"{target}: this exists already. Choose another --out, or pass --overwrite.")


def _by_any_rule(job: Job) -> tuple[dict[str, Any], Iterable[_Answer]]:
    rows, place = list(dict.fromkeys(job.known.values())), job.sheet.name
    if len(rows) < MIN_ROWS:
        raise NoRuleError(
            f"{place}: {len(rows)} different rows have an answer. Type in at least {MIN_ROWS}, or better 3."
        )
    for number, row in job.known.items():
        if max(map(len, (*row.cells, row.answer))) > MAX_CELL:
            raise RuleboundError(f"{place}, row {number}: {_TOO_LONG}. For longer cells, use train and then --run.")
    inputs = list(job.open.values())
    if template := find_template(rows, [cells for cells in inputs[:: len(inputs) // 1000 + 1] if _fits(cells)]):
        answers = (_Answer(*template.answer(cells)) if _fits(cells) else _Answer("", _TOO_LONG) for cells in inputs)
        return {"hypothesis": "template", "words": template.in_words()}, answers
    if len(rows) >= _ROWS_FOR_COUNTING:
        return _by_run(job, None, approximate=False)
    raise NoRuleError(f"{place}: no template fits the {len(rows)} rows that have an answer. {_advice(job)}")


def _fits(cells: Sequence[str]) -> bool:
    return max(map(len, cells)) <= MAX_CELL


def _advice(job: Job) -> str:
    """Name the one row without which the others have a template, since that is most often a slip."""
    rows = job.known
    for number in list(rows)[:_ROWS_FOR_COUNTING] if len(rows) > MIN_ROWS + 1 else ():
        if find_template([row for other, row in rows.items() if other != number], branches=1):
            return f"One fits all but row {number}: check its answer, or add another row like it."
    return f"Check their answers. With {_ROWS_FOR_COUNTING} or more, other kinds of rule are tried too."


def _by_run(job: Job, path: str | os.PathLike[str] | None, approximate: bool) -> tuple[dict[str, Any], list[_Answer]]:
    from rulebound.discovery.pipeline import learn
    from rulebound.discovery.sources import request_of
    from rulebound.runs.run import Run

    def text_of(cells: Sequence[str]) -> str:
        return cells[0] if len(cells) == 1 else join_cells(cells)

    if path is None:
        examples = {number: Example(text_of(row.cells), row.answer) for number, row in job.known.items()}
        with tempfile.TemporaryDirectory() as folder:
            request = request_of(Path(job.sheet.name), examples, len(job.inputs), approximate)
            run = learn(request, Path(folder, "run"), resume=False, overwrite=False)
    else:
        run = Run(path)
        run.check_unaltered()
    found = {
        "hypothesis": run.results.get("hypothesis", "task"),
        "words": run.rule.words(run.verdict) if run.rule else [],
    }

    def answers(texts: list[str]) -> Iterator[_Answer]:
        """An input that the run cannot read is found by halving, and gets the reason as its doubt."""
        try:
            if hasattr(run.rule, "rank"):
                yield from [_Answer(*one[:3]) for one in run.rank(texts, 1)]
            else:
                yield from [_Answer(*one) for one in run.answers(texts)]
        except InputError as error:
            if len(texts) == 1:
                yield _Answer("", error.reason.rstrip("."))
            else:
                yield from (*answers(texts[: len(texts) // 2]), *answers(texts[len(texts) // 2 :]))

    return found, list(answers(list(map(text_of, job.open.values())))) if job.open else []


def _changes(
    job: Job, answers: Iterable[_Answer], guess: bool
) -> tuple[dict[str, Any], Mapping[int, Mapping[int, str]]]:
    notes = job.width if (earlier := job.notes[DOUBT]) is None else earlier
    rates = max(notes + 1, job.width) if (earlier := job.notes[CONFIDENCE]) is None else earlier
    changes: dict[int, dict[int, str]] = {number: {notes: ""} for number in job.stale}
    changes |= {
        number: {job.output: "", notes: LEFT + reason + job.ending} for number, reason in job.unreadable.items()
    }
    doubts: dict[int, str] = {}
    filled, has_rates = 0, False
    for number, (text, doubt, confidence) in zip(job.open, answers, strict=True):
        text = text if doubt is None or guess else ""
        filled += bool(text) or doubt is None
        note = "" if doubt is None else sys.intern((guessed(text) if text else LEFT) + doubt + job.ending)
        changes[number] = {job.output: text, notes: note}
        if doubt is not None:
            doubts[number] = doubt
        if confidence is not None:
            changes[number][rates], has_rates = f"{confidence:.3f}", True
    numbers = [number for number, doubt in doubts.items() if doubt != _TOO_LONG]
    asked = [numbers[place] for place in best_questions([doubts[number] for number in numbers])]
    for number in (number for number in asked if not changes[number][job.output]):
        changes[number][notes] = ASKED + doubts[number] + job.ending
    for name, column in ((DOUBT, notes), (CONFIDENCE, rates))[: 1 + has_rates] if job.header else ():
        if job.notes[name] is None:
            free = (own for count in range(1, 100) if (own := f"{name} {count}".removesuffix(" 1")) not in job.names)
            changes.setdefault(job.header, {})[column] = next(free)
    unfilled = len(job.open) + len(job.unreadable) - filled
    questions = [{"row": number, "input": list(job.open[number]), "doubt": doubts[number]} for number in asked]
    counts = {"filled": filled, "doubted": len(doubts) + len(job.unreadable), "withheld": unfilled}
    return counts | {"questions": questions}, changes
