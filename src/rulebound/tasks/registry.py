"""Tasks by name: the built-in ones, and those of a user's modules."""

import inspect
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rulebound.errors import RuleboundError, quote
from rulebound.plugins import import_module, named_object
from rulebound.settings import suggest
from rulebound.tasks.arithmetic.addition import Addition
from rulebound.tasks.arithmetic.low_data import LowDataAddition, LowDataMultiplication
from rulebound.tasks.arithmetic.multi_addition import MultiAddition
from rulebound.tasks.arithmetic.multiplication import Multiplication
from rulebound.tasks.arithmetic.nx2 import Nx2
from rulebound.tasks.boolean.gotu import GOTU_TASKS
from rulebound.tasks.chomsky import CHOMSKY_TASKS
from rulebound.tasks.images.task import Images
from rulebound.tasks.logic.tasks import Chains, Horn, SimpleLogic
from rulebound.tasks.machine import Machine
from rulebound.tasks.probes import PROBE_TASKS
from rulebound.tasks.strings.copying import Copy, Reverse
from rulebound.tasks.strings.flip_flop import FlipFlop
from rulebound.tasks.strings.minesweeper import Minesweeper
from rulebound.tasks.strings.parity import Parity
from rulebound.tasks.strings.recall import Recall
from rulebound.tasks.strings.rows import ROWS_TASK, Rows
from rulebound.tasks.strings.text import Text
from rulebound.tasks.task import Task
from rulebound.tasks.templatic.task import Templatic

TASKS: dict[str, type[Task]] = {
    "addition": Addition,
    "copy": Copy,
    "reverse": Reverse,
    "parity": Parity,
    "multiplication-nx2": Nx2,
    "minesweeper": Minesweeper,
    "multi-addition": MultiAddition,
    "multiplication": Multiplication,
    "flip-flop": FlipFlop,
    "recall": Recall,
    "templatic": Templatic,
    "chains": Chains,
    "horn": Horn,
    "simplelogic": SimpleLogic,
    **GOTU_TASKS,
    "low-data-addition": LowDataAddition,
    "low-data-multiplication": LowDataMultiplication,
    "images": Images,
    "text": Text,
    **CHOMSKY_TASKS,
    **PROBE_TASKS,
}

FILE_TASKS: dict[str, type[Task]] = {ROWS_TASK: Rows}
"""The tasks of users' files, to which each kind of rule adds its own."""

_imported: dict[str, type[Task]] = {}
"""What the caller has named explicitly. A name in a run or a recipe file is only ever looked up here."""


def is_imported(name: str) -> bool:
    return ":" in name


def listed_name(name: str) -> str:
    """A built-in task's name with hyphens, if it was written with underscores, as papers do. Any other as it is."""
    return hyphenated if (hyphenated := name.replace("_", "-")) in TASKS else name


def task_type(name: str) -> type[Task]:
    known = {**TASKS, **FILE_TASKS, **_imported}
    if name in known:
        return known[name]
    if is_imported(name):
        if (kind := named_object(name)) is not None:
            return _imported[import_task(kind)]
        raise RuleboundError(
            f"This needs the Python task {quote(name, 200)}, and code is never run because a file names it. If you "
            f"trust that module, name it yourself: with --plugin or --task (in Python, plugins= or task=), or as the "
            f"SOURCE of train."
        )
    raise RuleboundError(f"There is no task named {quote(name)}.{suggest(name, TASKS)}")


def import_task(source: object) -> str:
    """Make a class, or the one at `module:Class`, known. Returns the name that a run stores."""
    kind = _import(source) if isinstance(source, str) else source
    if not (isinstance(kind, type) and issubclass(kind, Task)):
        raise RuleboundError(f"{source}: expected a subclass of rulebound.Task, such as of TextTask or ColumnTask.")
    # A worker process knows the script that started it by another name.
    name = f"{kind.__module__.replace('__mp_main__', '__main__')}:{kind.__qualname__}"
    if inspect.isabstract(kind):
        raise RuleboundError(f"{name} must define {', '.join(sorted(kind.__abstractmethods__))}.")
    with users_code(name):
        kind().check_definition(name)
    _imported[name] = kind
    return name


@contextmanager
def users_code(name: str) -> Iterator[None]:
    """Turn an exception that is raised outside this package and its libraries into a message with its place."""
    try:
        yield
    except RuleboundError:
        raise
    except Exception as error:
        ours = (str(Path(__file__).parent.parent), sys.prefix, sys.base_prefix, "<")
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
        if not frames:
            raise
        place = f"{frames[-1].filename}, line {frames[-1].lineno}"
        raise RuleboundError(f"{place}: {name} raised {type(error).__name__}: {error}") from error


def import_machine(source: str | Machine) -> Machine:
    machine = _import(source) if isinstance(source, str) else source
    if not isinstance(machine, Machine):
        raise RuleboundError(f"--rule: expected a rulebound.Machine, but {source} is a {type(machine).__name__}.")
    return machine


def _import(source: str) -> object:
    """The object at `module:name` or `folder/file.py:name`. A module is first looked for in the working directory."""
    where, _, name = source.rpartition(":")
    if not where or not name:
        raise RuleboundError(f"{quote(source, 200)} does not have the form module:name.")
    module = import_module(where)
    if not hasattr(module, name):
        names = [known for known in vars(module) if not known.startswith("_")]
        raise RuleboundError(f"{where} has no {quote(name)}.{suggest(name, names)}")
    return getattr(module, name)
