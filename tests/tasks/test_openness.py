"""Code outside tasks/ and the kinds of rule asks a task's methods, never its class or its name."""

import ast
from pathlib import Path

import pytest

import rulebound
from rulebound.tasks.registry import TASKS
from rulebound.tasks.task import Task

SOURCE = Path(rulebound.__file__).parent


def subclasses(kind):
    return {found for child in kind.__subclasses__() for found in (child.__name__, *subclasses(child))}


CLASSES = {"WINDOW_TASK", "TextTask"} | subclasses(Task)


def names_in(*nodes):
    return {getattr(part, "id", getattr(part, "attr", None)) for node in nodes for part in ast.walk(node)}


def texts_in(*nodes):
    return {part.value for node in nodes for part in ast.walk(node) if isinstance(part, ast.Constant)}


def asks_the_type(node):
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass"):
        return bool(names_in(*node.args[1:]) & CLASSES)
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("hasattr", "getattr"):
        return ast.unparse(node.args[0]).endswith("task") and isinstance(node.args[1], ast.Constant)
    if isinstance(node, ast.MatchClass):
        return bool(names_in(node.cls) & CLASSES)
    if isinstance(node, ast.Compare):
        names, texts = names_in(node), texts_in(node)
        # A bare `task` is a caller's own argument, such as the value of --task.
        stored = "task" in texts | {part.attr for part in ast.walk(node) if isinstance(part, ast.Attribute)}
        return bool(names & CLASSES or "scratchpad" in texts or (stored and texts & TASKS.keys()))
    return False


def faults(source):
    return [node.lineno for node in ast.walk(ast.parse(source)) if asks_the_type(node)]


@pytest.mark.parametrize(
    "line",
    [
        "assert isinstance(task, ColumnTask)",
        "issubclass(kind, int | columns.ColumnTask)",
        "type(task) is Gotu",
        "recipe.task in ('chains', 'horn')",
        "recipe.task == WINDOW_TASK",
        "recipe.data.get('scratchpad') is False",
        "hasattr(run.task, 'machine')",
        "match task:\n case Templatic(): pass",
    ],
)
def test_each_way_to_ask_is_noticed(line):
    assert faults(line)


def test_no_code_outside_tasks_asks_what_task_it_has():
    paths = [
        path
        for path in SOURCE.rglob("*.py")
        if not {"tasks", "rules", "legacy.py"} & set(path.relative_to(SOURCE).parts)
    ]
    assert len(paths) > 100
    assert [f"{path.relative_to(SOURCE)}:{line}" for path in paths for line in faults(path.read_text("utf-8"))] == []


def test_no_template_asks_for_a_task_by_name():
    lines = [line for path in SOURCE.rglob("*.html") for line in path.read_text("utf-8").splitlines()]
    assert [line for line in lines if "settings.task" in line and any(f'"{name}"' in line for name in TASKS)] == []
