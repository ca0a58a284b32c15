import ast
import inspect
import re
import runpy
import shlex
import shutil

import pytest
import typer.main
from helpers import ROOT
from pages import DOCS, PAGES, TUTORIALS, blocks, follow, page_id, prose, read_blocks, sections

import rulebound
from rulebound import psl
from rulebound.cli.main import app
from rulebound.sweeps.grid import points, read_sweep
from rulebound.tasks.registry import TASKS
from rulebound.training.recipe import Recipe, read_recipe

TOO_LONG = "too long to run in the tests"
ROW = runpy.run_path(str(ROOT / "scripts" / "manual_hooks.py"))["ROW"]
REFERENCE = [(page, row) for page in sorted(DOCS.glob("reference/*.md")) for row in ROW.finditer(page.read_text())]
WITH_PYTHON = [page for page in PAGES if blocks(page, "python") and page not in TUTORIALS]  # see test_installed.py


@pytest.mark.parametrize("page", WITH_PYTHON, ids=page_id)
def test_the_python_examples_run(page, tmp_path, monkeypatch, request):
    if page.name == "README.md":  # its Python follows the commands that train this run
        shutil.copytree(request.getfixturevalue("adder_folder"), tmp_path / "runs" / "add")
    monkeypatch.chdir(tmp_path)
    python = [block for block in read_blocks(page.read_text()) if block.language == "python"]
    exec("\n".join(block.code for block in python if block.note != TOO_LONG), {})
    for block in python:
        if block.note == TOO_LONG:
            check_calls(block.code)


def check_calls(code):
    """Each call of one of our functions has arguments that it takes."""
    for call in ast.walk(ast.parse(code)):
        if isinstance(call, ast.Call) and ast.unparse(call.func).startswith("rulebound."):
            keywords = {keyword.arg: keyword.value for keyword in call.keywords}
            inspect.signature(getattr(rulebound, call.func.attr)).bind(*call.args, **keywords)


def commands_on(page):
    """The words after `rulebound` in the page's shell blocks."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    lines += re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.MULTILINE)
    for line in lines:
        for part in line.split(" | "):
            if "rulebound" in (words := shlex.split(part.split(" > ")[0], comments=True)):
                yield words[words.index("rulebound") + 1 :]


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands_on(page))], ids=page_id)
def test_the_commands_parse(page):
    for words in commands_on(page):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(command.name, words)


def test_the_recipe_example_loads(tmp_path):
    (tmp_path / "mine.toml").write_text(blocks(DOCS / "recipes.md", "toml")[0])
    assert read_recipe(tmp_path / "mine.toml").prior.harden


def test_the_sweep_example_loads(tmp_path):
    (file := tmp_path / "schemes.toml").write_text(blocks(DOCS / "scale.md", "toml")[0])
    assert len(points(read_sweep(file), file, None)) == 4


def test_every_setting_is_documented():
    keys = [key for key in Recipe.key_names() if "." in key]
    keys += [key for task in TASKS.values() for key in task.settings_type.key_names("data.")]
    text = "".join(page.read_text() for page in PAGES)
    assert [key for key in keys if f"`{key}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)]*)\)", prose(page)):
        linked, anchor = follow(page, link)
        assert linked.is_file(), link
        assert not anchor or anchor in sections(linked), link


def test_every_picture_is_shown_with_alt_text():
    shown = [(page, *found) for page in PAGES for found in re.findall(r"!\[([^]]*)\]\(([^)]*)\)", prose(page))]
    assert [link for _, alt, link in shown if not alt.strip()] == []
    assert {follow(page, link)[0] for page, _, link in shown} == {path.resolve() for path in DOCS.glob("pictures/*")}


def test_the_reference_lists_each_public_name_once():
    public = {*rulebound._HOMES, *(f"psl.{name}" for name in psl.__all__)}  # those of the extra hf among them
    assert sorted(row["name"] for _, row in REFERENCE) == sorted(public)


@pytest.mark.parametrize(("page", "row"), REFERENCE, ids=[row["name"] for _, row in REFERENCE])
def test_the_example_of_a_public_name_uses_it(page, row):
    linked, anchor = follow(page, row["link"])
    code = "\n".join(block.code for block in read_blocks(sections(linked)[anchor]) if block.language == "python")
    # An import, a comment or a string is no use.
    used = {ast.unparse(node) for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name | ast.Attribute)}
    assert used & {row["name"], f"rulebound.{row['name']}"}
