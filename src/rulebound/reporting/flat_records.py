"""What runs measured, as flat dicts of scalars with one measurement each."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from rulebound.reporting.groups import differing_settings, group_records
from rulebound.reporting.record import Record, distinct_records
from rulebound.runs.run import Run

Row = dict[str, Any]


def flat_records(runs: Sequence[Run], kind: str, keys: Collection[str] = ()) -> list[Row]:
    """Every row has the same keys. Among them are the settings that differ between the runs, and those in `keys`."""
    records = distinct_records(runs)
    asked = [key for key in keys if any(key in record.settings for record in records)]
    shown = [key for key in dict.fromkeys((*asked, *differing_settings(records))) if key not in ("task", "name")]
    rows = []
    for group in group_records(records):
        for record in group.records:
            heading = {
                "run": str(record.run.path),
                "task": record.settings["task"],
                "recipe": record.settings["name"],
                "arm": group.label,
                "seed": record.run.seed,
                "stopped": record.results["stopped"] is not None,
                **{key: _scalar(record.settings.get(key)) for key in shown},
            }
            rows += [heading | measurement for measurement in KINDS[kind](record)]
    return rows


def _scores(record: Record) -> Iterator[Row]:
    splits = {split.name: split for split in record.splits}
    for name, score in record.scores.items():
        family, length = (splits[name].family, splits[name].length) if name in splits else (None, None)
        place = {"split": name, "family": family, "length": length}
        for metric, value in {score.metric: score.value, **score.others}.items():
            yield place | {"metric": metric, "value": value, "count": score.count}


def _training(record: Record) -> Iterator[Row]:
    for entry in record.run.metrics:
        for metric, value in entry.items():
            if metric != "step" and isinstance(value, int | float):
                yield {"step": entry["step"], "metric": metric, "value": value}


def _scalar(value: object) -> object:
    return value if isinstance(value, str | int | float | None) else json.dumps(value, ensure_ascii=False)


KINDS = {"scores": _scores, "training": _training}
