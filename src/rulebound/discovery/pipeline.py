"""From a file of examples to a run with a verdict: find, train, judge, write."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rulebound.discovery.choice import choose
from rulebound.launch import launched_ranks
from rulebound.rules.shared.rule import Candidate, Request
from rulebound.runs.claim import check_usable
from rulebound.runs.folder import Config, is_started
from rulebound.runs.legacy import knows_only_windows
from rulebound.runs.replacement import resumed_config
from rulebound.runs.run import Run
from rulebound.runs.train_run import train_run
from rulebound.training.callbacks import Callback
from rulebound.training.devices import find_device, threads
from rulebound.training.recipe import Recipe, flatten


def learn(
    request: Request,
    folder: Path,
    *,
    resume: bool,
    overwrite: bool,
    together: bool = False,
    callbacks: Sequence[Callback] = (),
) -> Run:
    """Raises `NoRuleError`, and writes nothing, if no rule explains the file.

    Ranks that train `together` each search alike, and share only the final model's training.
    """
    if not together or launched_ranks() == 1:  # among ranks, one that raised alone would leave the others waiting
        check_usable(folder, resume or overwrite)
    find_device(request.device)
    request.recipe.updated(request.settings)
    with threads(request.recipe.training.threads):
        only_windows = resume and knows_only_windows(folder)
        candidate, config = _chosen(request, only_windows)
        if resume and is_started(folder) and (more := _left_out(request, config.recipe, resumed_config(folder).recipe)):
            candidate, config = _chosen(replace(request, settings={**more, **request.settings}), only_windows)
        config = config.model_copy(update={"file": request.path.name.encode(errors="backslashreplace").decode()})
        modes = {"resume": resume, "overwrite": overwrite, "together": together}
        return train_run(config, folder, candidate=candidate, device=request.device, callbacks=callbacks, **modes)


def _chosen(request: Request, only_windows: bool) -> tuple[Candidate, Config]:
    candidate = choose(request, only_windows)
    return candidate, Config.new(candidate.recipe(request.recipe), request.seed, candidate.task())


def _left_out(request: Request, derived: Recipe, stored: Recipe) -> dict[str, Any]:
    """The stored run's settings that this request would not arrive at, if it has that run's rows and kind of rule."""
    found, kept = derived.flattened(), stored.flattened()
    if any(found.get(key) != kept.get(key) for key in ("task", "name", "data.rows_sha256")):
        return {}
    given = flatten(request.settings)
    return {key: value for key, value in kept.items() if "." in key and key not in given and found.get(key) != value}
