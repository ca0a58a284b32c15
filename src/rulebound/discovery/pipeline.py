"""From a file of examples to a run with a verdict: find, train, judge, write."""

from pathlib import Path

from rulebound.discovery.choice import choose
from rulebound.discovery.hypothesis import Request
from rulebound.runs import folder as files
from rulebound.runs.claim import check_usable
from rulebound.runs.folder import Config
from rulebound.runs.replacement import resumed_config
from rulebound.runs.run import Run
from rulebound.runs.train_run import making
from rulebound.training.devices import find_device, threads


def learn(request: Request, folder: Path, *, resume: bool, overwrite: bool) -> Run:
    """Raises `NoRuleError`, and writes nothing, if no hypothesis explains the file."""
    check_usable(folder, resume or overwrite)
    find_device(request.device)
    request.recipe.updated(request.settings)
    # The first release knew only windows, and its runs go on as they began.
    only_windows = resume and files.is_started(folder) and resumed_config(folder).format_version == 1
    with threads(request.recipe.training.threads):
        hypothesis = choose(request, only_windows)
        task = hypothesis.task
        config = Config.new(hypothesis.recipe, request.seed, task)
        with making(config, folder, task=task, device=request.device, resume=resume, overwrite=overwrite) as run:
            if not run.finished:
                model = run.train()
                run.write(*hypothesis.judge(model))
    return Run(folder)
