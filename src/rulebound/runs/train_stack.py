"""Making the runs of several seeds together, in a stack."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rulebound.errors import RuleboundError, RuleboundWarning
from rulebound.runs.folder import Config
from rulebound.runs.train_run import Making, making
from rulebound.training.devices import threads
from rulebound.training.stack import Stack, why_not_stacked

MAX_STACK = 256  # each seed holds a model in memory and a lock file open


def train_stack(configs: Mapping[Path, Config], device: str) -> dict[Path, RuleboundError]:
    """Start or resume runs that differ only in their seed, and return the errors of those that failed.

    Those that stand at one step share the rest of their main schedule. Each is then certified and written on its own.
    """
    errors: dict[Path, RuleboundError] = {}
    runs: dict[Path, tuple[Making, ExitStack]] = {}

    @contextmanager
    def attempt(folder: Path) -> Iterator[None]:
        try:
            yield
        except RuleboundError as error:
            errors[folder] = error

    recipe = next(iter(configs.values())).recipe
    with threads(recipe.training.threads), ExitStack() as everything:
        for folder, config in configs.items():
            with attempt(folder), ExitStack() as held:
                run = held.enter_context(making(config, folder, device=device, resume=True))
                run.trainer.begin()
                run.trainer.count_time()
                runs[folder] = run, everything.enter_context(held.pop_all())
        by_step = defaultdict(list)
        for run, _ in runs.values():
            run.trainer.proof = next(iter(runs.values()))[0].trainer.proof  # contexts depend on no weight
            if not run.finished and run.trainer.progress.step < recipe.training.steps:
                by_step[run.trainer.progress.step].append(run)
        diverged: dict[Path, RuleboundError] = {}
        for group in (group for group in by_step.values() if len(group) > 1):
            if reason := why_not_stacked(group[0].trainer):
                message = f"--stack: the seeds of {recipe.task} ({recipe.name}) train one by one, since {reason}."
                warnings.warn(message, RuleboundWarning, stacklevel=1)
                break
            for run in group:
                run.trainer.begin()
            stack = Stack([run.trainer for run in group])
            stack.train()
            diverged |= {group[place].folder: error for place, error in stack.errors.items()}
        for folder, (run, held) in runs.items():
            with attempt(folder), held:
                if folder in diverged:
                    raise diverged[folder]
                run.complete()
    return errors
