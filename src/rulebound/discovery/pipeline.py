"""From a file of examples to a run with a verdict: find, train, judge, write."""

from collections.abc import Sequence
from pathlib import Path

from rulebound.discovery.choice import choose
from rulebound.launch import launched_ranks
from rulebound.rules.shared.rule import Request
from rulebound.runs.claim import check_usable
from rulebound.runs.folder import Config
from rulebound.runs.legacy import knows_only_windows
from rulebound.runs.run import Run
from rulebound.runs.train_run import train_run
from rulebound.training.callbacks import Callback
from rulebound.training.devices import find_device, threads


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
        candidate = choose(request, only_windows=resume and knows_only_windows(folder))
        config = Config.new(candidate.recipe(request.recipe), request.seed, candidate.task())
        config = config.model_copy(update={"file": request.path.name.encode(errors="backslashreplace").decode()})
        modes = {"resume": resume, "overwrite": overwrite, "together": together}
        return train_run(config, folder, candidate=candidate, device=request.device, callbacks=callbacks, **modes)
