"""Sorting runs into groups that differ only in their seeds."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from rulebound.analysis.evaluation import fits
from rulebound.reporting.record import Record

_WITHOUT_EFFECT = ("description", "training.log_every", "training.checkpoint_seconds", "training.tensorboard")


@dataclass(frozen=True)
class Group:
    label: str
    records: list[Record]
    description: str = ""

    @property
    def first(self) -> Record:
        return self.records[0]

    @property
    def training_score(self) -> float | None:
        values = [record.training_score.value for record in self.records if record.training_score]
        return median(values) if values else None

    @property
    def underfitted(self) -> bool:
        """An ensemble that stops by held-out rows is meant to leave some exceptions unlearned."""
        if self.first.settings["training.patience"]:
            return False
        return self.training_score is not None and not fits(self.first.metric, self.training_score)

    @property
    def by_seed(self) -> list[Record]:
        return sorted(self.records, key=lambda record: record.run.seed)

    def median_result(self, key: str) -> float:
        return median(record.results[key] for record in self.records)

    def median_score(self, split: str) -> float | None:
        values = [record.scores[split].value for record in self.records if split in record.scores]
        return median(values) if values else None


def group_records(records: Sequence[Record]) -> list[Group]:
    """Groups in the order of their first runs, each labelled with just enough to tell it from the others."""
    members: dict[str, list[Record]] = {}
    for record in records:
        members.setdefault(json.dumps(_deciding(record), sort_keys=True), []).append(record)
    firsts = [group[0] for group in members.values()]
    return [_group(group, firsts) for group in members.values()]


def differing_settings(records: Sequence[Record]) -> list[str]:
    """The keys that tell some of these runs from others, or that only some have."""
    settings = list(map(_deciding, records))
    keys = dict.fromkeys(key for own in settings for key in own)
    return [key for key in keys if any(own.get(key) != settings[0].get(key) for own in settings)]


def _deciding(record: Record) -> dict[str, object]:
    return {key: value for key, value in record.settings.items() if key not in _WITHOUT_EFFECT}


def _group(records: list[Record], everyone: Sequence[Record]) -> Group:
    record = records[0]
    task, name = record.settings["task"], record.settings["name"]
    namesakes = [other for other in everyone if (other.settings["task"], other.settings["name"]) == (task, name)]
    differences = [
        f"{key}={_as_written(str(value)[:8] if key.endswith('sha256') else value)}"
        for key, value in _deciding(record).items()
        if any(other.settings.get(key) != value for other in namesakes)
    ]
    label = name if all(other.settings["task"] == task for other in everyone) else f"{task}: {name}"
    description = record.settings["description"]
    if not differences:
        return Group(label, records, description)
    # A recipe's description may not hold of an arm that changes its settings.
    return Group(f"{label} ({', '.join(differences)})", records, description and f"Varied from: {description}")


def _as_written(value: object) -> str:
    return f'"{value}"' if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
