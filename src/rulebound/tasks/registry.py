"""The built-in tasks, by name."""

from rulebound.errors import RuleboundError, quote
from rulebound.settings import suggest
from rulebound.tasks.addition import Addition
from rulebound.tasks.task import Task
from rulebound.tasks.templatic import Templatic

TASKS: dict[str, type[Task]] = {"addition": Addition, "templatic": Templatic}


def task_type(name: str) -> type[Task]:
    if name not in TASKS:
        raise RuleboundError(f"There is no task named {quote(name)}.{suggest(name, TASKS)}")
    return TASKS[name]
