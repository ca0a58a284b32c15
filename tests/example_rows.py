"""Files of examples for tests."""

import csv

from rulebound.rules.shared.rows import distinct_rows
from rulebound.rules.window.search import discover


def write_rows(path, rows, **dialect):
    with path.open("w", newline="", encoding=dialect.pop("encoding", "utf-8")) as file:
        csv.writer(file, **dialect).writerows([("input", "output"), *rows])
    return path


def plan_of(rows):
    return discover(distinct_rows(dict(enumerate(rows)), "rows")).plan
