"""From a file of examples to a run with a verdict: find, train, judge, write."""

from collections.abc import Callable
from pathlib import Path

from rulebound.discovery.hypothesis import Hypothesis, Request
from rulebound.discovery.windows import Windows
from rulebound.errors import NoRuleError
from rulebound.runs.claim import check_usable
from rulebound.runs.folder import Config
from rulebound.runs.run import Run
from rulebound.runs.train_run import making
from rulebound.training.devices import find_device, threads

KINDS: tuple[Callable[[Request], Hypothesis], ...] = (Windows,)
"""The kinds of hypothesis, in the order of trying. Each raises `NoRuleError` if it does not explain the file."""


def learn(request: Request, folder: Path, *, resume: bool, overwrite: bool) -> Run:
    """Raises `NoRuleError`, and writes nothing, if no kind of hypothesis explains the file."""
    check_usable(folder, resume or overwrite)
    find_device(request.device)
    request.recipe.updated(request.settings)
    with threads(request.recipe.training.threads):
        hypothesis = _find(request)
        task = hypothesis.task
        config = Config.new(hypothesis.recipe, request.seed, task)
        with making(config, folder, task=task, device=request.device, resume=resume, overwrite=overwrite) as run:
            if not run.finished:
                model = run.train()
                run.write(*hypothesis.judge(model))
    return Run(folder)


def _find(request: Request) -> Hypothesis:
    reasons = []
    for kind in KINDS:
        try:
            return kind(request)
        except NoRuleError as error:
            reasons.append(str(error))
    raise NoRuleError(" ".join(dict.fromkeys(reasons)))
