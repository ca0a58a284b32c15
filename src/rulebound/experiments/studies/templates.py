"""`reproduce templates`: sixty jobs on columns, each from its first three rows and then from answered questions."""

import time
from collections import Counter

from rulebound.blocks import Table
from rulebound.experiments.claim import THREE_SEEDS, Options
from rulebound.experiments.studies.column_jobs import JOBS, rows_of
from rulebound.templates.pieces import Row
from rulebound.templates.questions import best_questions
from rulebound.templates.search import find_template

_GIVEN, _ROUNDS = 3, 2


def templates(options: Options) -> list[Table]:
    rows, missed = [], []
    for seed in dict.fromkeys(options.seeds or THREE_SEEDS):
        outcomes = {name: try_job(name, seed) for name in JOBS}
        total = sum(outcomes.values(), Counter[str]())
        slowest = max(outcome["milliseconds"] for outcome in outcomes.values())
        rows.append([seed, *(total[key] for key in ("right", "filled", "wrong", "right at last", "asked")), slowest])
        missed += [
            [seed, name, own["wrong"]] for name, own in outcomes.items() if own["wrong"] or not own["right at last"]
        ]
    columns = (
        "seed",
        "jobs all right",
        "cells filled",
        "of them wrong",
        "jobs all right after questions",
        "questions",
        "slowest ms",
    )
    note = "A job is right if every guess is. Cells are those filled by default from three rows, which have no doubt."
    return [
        Table(f"{len(JOBS)} jobs", columns, rows, note),
        Table("Jobs with a wrong cell, or not right after the questions", ("seed", "job", "wrong cells"), missed),
    ]


def try_job(name: str, seed: int) -> Counter[str]:
    rows = [Row(row[:-1], row[-1]) for row in rows_of(name, seed)]
    known, left, outcome = rows[:_GIVEN], rows[_GIVEN:], Counter[str]()
    for round in range(_ROUNDS + 1):
        began = time.process_time()
        template = find_template(known, [row.cells for row in left])
        outcome["milliseconds"] = max(outcome["milliseconds"], int(1000 * (time.process_time() - began)))
        if template is None:
            outcome["right at last"] = 0
            break
        answers = [template.answer(row.cells) for row in left]
        right = [answer == row.answer for (answer, _), row in zip(answers, left, strict=True)]
        outcome["right at last"] = all(right)
        if not round:
            sure = [own for own, (_, doubt) in zip(right, answers, strict=True) if doubt is None]
            outcome.update({"right": all(right), "filled": len(sure), "wrong": sure.count(False)})
        if round < _ROUNDS:
            asked = best_questions([doubt for _, doubt in answers])
            outcome["asked"] += len(asked)
            known, left = known + [left[at] for at in asked], [row for at, row in enumerate(left) if at not in asked]
    return outcome
