import re
import shutil

import pytest
from helpers import ROOT

from rulebound.sweeps.grid import points, read_sweep
from rulebound.tasks.registry import TASKS
from rulebound.training.recipe import Recipe, read_recipe

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_examples_run(page, tmp_path, monkeypatch, request):
    if page.name == "README.md":  # its Python follows the commands that train this run
        shutil.copytree(request.getfixturevalue("adder_folder"), tmp_path / "runs" / "add")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})


def test_the_recipe_example_loads(tmp_path):
    (tmp_path / "mine.toml").write_text(blocks(ROOT / "docs" / "recipes.md", "toml")[0])
    assert read_recipe(tmp_path / "mine.toml").prior.harden


def test_the_sweep_example_loads(tmp_path):
    (file := tmp_path / "schemes.toml").write_text(blocks(ROOT / "docs" / "scale.md", "toml")[0])
    assert len(points(read_sweep(file), file, None)) == 4


def test_every_setting_is_documented():
    keys = [key for key in Recipe.key_names() if "." in key]
    keys += [key for task in TASKS.values() for key in task.settings_type.key_names("data.")]
    text = "".join(page.read_text() for page in PAGES)
    assert [key for key in keys if f"`{key}`" not in text] == []


def anchor_of(heading):
    """As GitHub makes it, without punctuation."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
        assert not anchor or anchor in list(map(anchor_of, headings))
