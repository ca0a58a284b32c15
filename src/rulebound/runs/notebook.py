"""A run's results as a piece of HTML for a notebook. Its styles are inline, so they touch nothing else."""

from collections.abc import Mapping
from typing import Any

from rulebound.structure.drawing import as_markup
from rulebound.tasks.task import LOSSES

_MOST_SPLITS = 40  # about a screen
_BAR = 120  # pixels


def summary_html(settings: Mapping[str, Any], seed: int, results: Mapping[str, Any], is_changed: bool) -> str:
    """The heading, the verdict and the certificate, and each split's first metric with a bar."""
    facts = [f"seed {seed}", f"{results['steps']:,} steps", f"{results['parameters']:,} parameters"]
    facts += [f"verdict: {results['verdict']}"] if "verdict" in results else []
    lines = [results["run"], ", ".join([*facts, f"certificate: {results['certificate']['status']}"])]
    if stopped := results["stopped"]:
        lines.append(f"A callback stopped training after step {stopped['step']:,}. {stopped['reason']}")
    if is_changed:
        lines.append("The weights or their structure changed since these scores were measured.")
    splits = list(results["splits"].items())
    rows = "".join(_row(split, scores) for split, scores in splits[:_MOST_SPLITS])
    rest = f"<div>{len(splits) - _MOST_SPLITS:,} more splits are in results.</div>" if splits[_MOST_SPLITS:] else ""
    return (
        f"<div><strong>{as_markup(settings['task'])}: {as_markup(settings['name'])}</strong>"
        f"{''.join(f'<div>{as_markup(line, 200)}</div>' for line in lines)}"
        f"<table><tr><th>split</th><th>metric</th><th>score</th><th></th><th>count</th></tr>{rows}</table>{rest}</div>"
    )


def _row(split: str, scores: Mapping[str, float]) -> str:
    metric, value = next((name, value) for name, value in scores.items() if name != "count")
    bar = ""
    if metric not in LOSSES and 0 <= value <= 1:
        bar = (
            f'<div style="width:{_BAR}px;background:#dfe4e9">'
            f'<div style="width:{_BAR * value:.0f}px;height:10px;background:#0072b2"></div></div>'
        )
    cells = (as_markup(split), as_markup(metric), f"{value:.6g}", bar, f"{scores['count']:,}")
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
