"""A new kind of rule takes one folder and one registration. Two toy kinds, beside this file, do all that ours do."""

import json
import sys

import pytest

import rulebound
from rulebound import Answer, ColumnLayout, ColumnTask, Example, Field, Format, KeyIn, Machine, Offset
from rulebound.errors import DoubtError, NoRuleError, RuleboundError
from rulebound.example_files.columns import join_cells, split_cells
from rulebound.rules.registry import KINDS
from rulebound.tasks.registry import FILE_TASKS

BITS = ("0", "1")
COLUMNS = {"input_column": ["left", "right"], "output_column": "picked"}
FLAGS = ("--input-column", "left", "--input-column", "right", "--output-column", "picked")


class Flip(ColumnTask):
    layout = ColumnLayout(format=Format(fields=[Field(name="a", symbols=BITS)], answer=Answer(symbols=BITS)))
    machine = Machine(0, lambda state, column: (0, "10"[int(column[0])]))
    relations = ((KeyIn("a") & Offset(1)).named("the bit above"),)

    def draw(self, random, length):
        text = "".join(random.choices(BITS, k=length))
        return Example(text, text.translate(str.maketrans("01", "10")))


@pytest.fixture(autouse=True)
def _unregister():
    yield
    for name in ("gates", "pick"):
        KINDS.pop(name, None)
        FILE_TASKS.pop(name, None)
    for module in ("gate_kind", "pick_kind"):
        sys.modules.pop(module, None)


def sheet(folder, *rows):
    path = folder / "rows.csv"
    path.write_text("\n".join(["left,right,picked", *rows]))
    return path


def test_a_kind_is_hardened_on_a_coded_task(tmp_path, command):
    settings = {"training.rule": "gates", "training.steps": 60, "prior.harden": False, "feedback.rounds": 0}
    settings |= {"training.batch_size": 32, "evaluation.lengths": [20], "evaluation.count": 5}
    rulebound.train(Flip, out=tmp_path / "run", settings=settings, plugins=["gate_kind"])

    run = rulebound.load(tmp_path / "run", task=Flip)
    assert run.predict("110" * 30) == "001" * 30
    assert run.results["certificate"]["certified"]
    assert run.certify().certified
    with pytest.raises(RuleboundError, match="its machine gives"):
        run.certify(rule=Machine(0, lambda state, column: (0, column[0])))
    assert run.evaluate([9], count=3, settings={"data.max_length": 4})["length-9"]["exact_match"] == 1
    assert rulebound.explain(run)["words"] == ["The model reads the bit above."]
    explained = command("explain", run.path, "--task", f"{__name__}:Flip")
    assert (explained.code, explained.out) == (0, "The model reads the bit above.\n\nCertificate: certified.\n")
    assert "The model reads the bit above." in (run.path / "report.html").read_text()


def test_a_kind_with_rivals_is_found_in_two_columns(tmp_path, command):
    path = sheet(tmp_path, "12,12,12", "345,345,345", "7,7,7", "890,890,890")
    trained = command("train", path, *FLAGS, "--plugin", "pick_kind", "--out", tmp_path / "run", "--json")
    assert (trained.code, trained.out and json.loads(trained.out)["hypothesis"]) == (0, "pick"), trained.err

    run = rulebound.load(tmp_path / "run")
    assert run.answers(["5061|5061", "46|91"]) == [("5061", None), ("46", "a rival answers 91")]
    with pytest.raises(DoubtError, match="a rival answers 91"):
        run.predict("46|91")
    assert run.certify().reason == "This model cannot be certified: no proof covers a pick rule."
    assert run.evaluate(data=sheet(tmp_path, "12,34,12", "56,78,78"), **COLUMNS)["data"]["exact_match"] == 0.5
    assert json.loads(command("eval", run.path, "--data", path, *FLAGS, "--json").out)["splits"]["data"]["count"] == 2
    assert rulebound.explain(run)["tables"][0]["rows"] == [[1], [2]]
    for text in (command("explain", run.path).out, (run.path / "report.html").read_text()):
        assert "The output is column 1." in text
        assert "Columns that fit" in text


def test_several_columns_need_a_kind_that_takes_them_and_fits(tmp_path, without_templates):
    path = sheet(tmp_path, "1,2,3", "4,5,6", "7,8,9")
    with pytest.raises(NoRuleError, match="Only 3 different examples"):
        rulebound.train(path, out=tmp_path / "run", plugins=["pick_kind"], **COLUMNS)
    with pytest.raises(NoRuleError):  # they fit, but are too few
        rulebound.train(sheet(tmp_path, "1,2,1", "3,4,3"), out=tmp_path / "run", **COLUMNS)
    with pytest.raises(RuleboundError, match="name the --output-column"):
        rulebound.train(path, out=tmp_path / "run", input_column=["left", "right"])


@pytest.mark.parametrize("cells", [["a", "b"], ["", ""], ["", "a|b", '"c"'], ["a\tb", "\\", ""]])
def test_joined_cells_come_apart_again(cells):
    assert split_cells(join_cells(cells).strip()) == cells
