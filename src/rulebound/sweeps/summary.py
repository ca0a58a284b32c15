"""Summing up an arm's runs over seeds, for a sweep and for a reproduced claim alike."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any


def figures_of(results: Mapping[str, Any]) -> dict[str, float]:
    """A run's scores, named by split and metric, and the time that it trained."""
    scores = {
        f"{split} {metric}": value
        for split, metrics in results["splits"].items()
        for metric, value in metrics.items()
        if metric != "count"
    }
    return scores | {"train_cpu_seconds": results["train_cpu_seconds"]}


def spread(runs: Sequence[Mapping[str, float]]) -> dict[str, dict[str, float]]:
    """The median and the range of each figure over these runs."""
    values = {name: [figures[name] for figures in runs] for name in (runs[0] if runs else ())}
    return {name: {"median": median(some), "min": min(some), "max": max(some)} for name, some in values.items()}


def medians_of(results: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
    """The splits of these runs' results, with the median of each metric."""
    return {
        split: {metric: median(own["splits"][split][metric] for own in results) for metric in metrics}
        | {"count": metrics["count"]}
        for split, metrics in results[0]["splits"].items()
    }
