"""From a file of examples to a run with a verdict: find, train, judge, write."""

from collections.abc import Sequence
from pathlib import Path

from rulebound.discovery.approximation import Approximation
from rulebound.discovery.choice import choose
from rulebound.discovery.hypothesis import TRY_APPROXIMATE, Hypothesis, Request
from rulebound.discovery.rows import MIN_ROWS
from rulebound.errors import NoRuleError
from rulebound.launch import launched_ranks
from rulebound.runs import folder as files
from rulebound.runs.claim import check_usable
from rulebound.runs.folder import Config
from rulebound.runs.replacement import resumed_config
from rulebound.runs.run import Run
from rulebound.runs.train_run import making
from rulebound.tasks.bases.approximate import APPROXIMATE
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
    """Raises `NoRuleError`, and writes nothing, if no hypothesis explains the file.

    Ranks that train `together` each search alike, and share only the final model's training.
    """
    if not together or launched_ranks() == 1:  # among ranks, one that raised alone would leave the others waiting
        check_usable(folder, resume or overwrite)
    find_device(request.device)
    request.recipe.updated(request.settings)
    # The first release knew only windows, and its runs go on as they began.
    only_windows = resume and files.is_started(folder) and resumed_config(folder).format_version == 1
    with threads(request.recipe.training.threads):
        hypothesis = _choose(request, only_windows)
        task = hypothesis.task
        config = Config.new(hypothesis.recipe, request.seed, task)
        modes = {"resume": resume, "overwrite": overwrite, "together": together}
        with making(config, folder, task=task, device=request.device, **modes) as run:
            if not run.finished:
                model = run.train(callbacks)
                run.write(*hypothesis.judge(model))
    return Run(folder)


def _choose(request: Request, only_windows: bool) -> Hypothesis:
    if request.recipe.task == APPROXIMATE:
        return Approximation(request)
    try:
        return choose(request, only_windows)
    except NoRuleError as error:
        if request.layout or len(set(request.examples.values())) < MIN_ROWS:
            raise
        raise NoRuleError(f"{error} {TRY_APPROXIMATE}") from None
