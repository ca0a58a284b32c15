import ast
import json
import re
import runpy
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from random import Random
from xml.etree import ElementTree

import pytest
import torch
from example_rows import write_rows

import rulebound
from rulebound import RuleboundError
from rulebound.blocks import Text
from rulebound.reporting.graph_layout import RADIUS, lay_out
from rulebound.rules.shared.module_source import module_source
from rulebound.rules.transducer.edge_groups import edge_table
from rulebound.rules.transducer.export import transducer_values
from rulebound.rules.transducer.state_diagram import MAX_STATES, state_diagram
from rulebound.rules.transducer.transducer import COPY, END, OTHER, Edge, Pass, Tape, Transducer
from rulebound.rules.window.context_groups import context_table
from rulebound.rules.window.table import Entry, Tap, WindowTable
from rulebound.structure.format import Answer, Field, Format

STORED = Path(__file__).parents[1] / "stored"
NAME = "x'''\"\"\";raise SystemExit#<b>\\" if sys.platform != "win32" else "x''';raise SystemExit#"
TEXTS = ['"""', "'''", "\\", "\n", "\r", "\0", "{{ 1 }}", '"""\nraise SystemExit\n"""', "\ud800", "# coding: utf-7"]


def outside_quotes(text):
    return re.sub('"[^"]*"?', "", text).replace("<", "\\<")


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """It drops what stands in quotes, so some answers are empty."""
    folder, random = tmp_path_factory.mktemp("machine"), Random(0)
    inputs = ["".join(random.choices('abcde\\\'<""', k=random.randint(1, 10))) for _ in range(500)]
    rows = write_rows(folder / "rows.csv", [(text, outside_quotes(text)) for text in inputs])
    return rulebound.train(rows, out=folder / NAME, settings={"training.steps": 60})


def test_explain_groups_symbols_and_keeps_every_edge_in_json(machine, command):
    out = command("explain", machine.path).out
    assert re.search(r"\n0 +.*a to e +copy +stay +\d+ to \d+ +sure", out)
    assert re.search(r"\n1 +any other +nothing +stay +0 +guessed", out)
    assert "Verdict: ok." in out
    result = json.loads(command("explain", machine.path, "--json").out)
    assert result == rulebound.explain(machine)
    assert len(result["passes"][0]["edges"]) == len(machine.task.layout.rule.passes[0].edges)


def test_other_runs_are_explained_or_refused_clearly(command, tmp_path):
    assert "no record of its rows" in command("explain", STORED / "run-1-file").out
    refusals = {
        "no inferred rule": ("explain", STORED / "run-1"),
        "only a run from a file": ("export", STORED / "run-1", "--to", "python", "--out", tmp_path / "rule.py"),
        "onnx or python": ("export", STORED / "run-1", "--to", "c"),
        "pass --to python": ("export", STORED / "run-1", "--out", tmp_path / "rule.py"),
        "--out rule.py": ("export", STORED / "run-1-file", "--to", "python"),
    }
    for words, arguments in refusals.items():
        outcome = command(*arguments)
        assert (outcome.code, words in outcome.err) == (2, True)


def remainders(states):
    edges = [
        Edge(state, (str(digit),), (), (10 * state + digit) % states, 5, True)
        for state in range(states)
        for digit in range(10)
    ]
    return Pass(
        direction="forwards", edges=[*edges, *(Edge(state, END, (str(state),), 0, 1) for state in range(states))]
    )


def test_a_large_machine_has_a_line_for_each_state():
    table = edge_table(remainders(13), False, "")
    assert (len(table.rows), table.rows[1]) == (13, [1, *(f">{(10 + n) % 13}" for n in range(10)), "'1'?", "1 to 5"])


def test_contexts_share_a_line_only_if_every_combination_was_shown():
    format = Format(fields=[Field(name="a", symbols=tuple("012"))], answer=Answer(symbols=("0",)))
    entries = {(left, own): Entry("0", 4) for left in "012" for own in "012" if left + own != "22"}
    table = context_table(WindowTable(format, (Tap(0, -1), Tap(0)), entries))
    assert table.rows == [["0, 1", "0 to 2", "0", "4"], ["2", "0, 1", "0", "4"]]


def test_the_module_of_a_machine_answers_as_the_model_with_no_package(machine, command, tmp_path):
    path = tmp_path / "rule.py"
    out = command("export", machine.path, "--to", "python", "--out", path).out
    module = runpy.run_path(str(path))
    for text in (out, " ".join(module["__doc__"].split())):
        assert all(words in text for words in ("holds the rule", "verdict is ok", "raises ValueError"))
    long = "".join(Random(1).choices("abc\\'<\"", k=1000))
    assert module["predict"](f"\u00a0{long} ", strict=True) == outside_quotes(long)
    with pytest.raises(module["DoubtError"], match=r"'é' \(at place 2\) in state 0 is guessed"):
        module["predict"]("ae\u0301")
    assert module["predict"]("ae\u0301", guess=True) == machine.answers("ae\u0301")[0].answer == "aé"
    with pytest.raises(ValueError, match="in doubt"):
        module["predict"]("az", strict=True)
    subprocess.run([sys.executable, "-I", "-S", path], check=True)


def test_the_module_doubts_the_ends_and_stretches_that_the_run_doubts(tmp_path):
    random = Random(0)
    texts = ["".join(random.choices("abc", k=random.randint(1, 10))) for _ in range(1000)]
    rows = [(text, text * 2) for text in texts if "ab" not in text and text[0] != "b" and not text.endswith("ca")]
    run = rulebound.train(
        write_rows(tmp_path / "rows.csv", rows), out=tmp_path / "run", settings={"training.steps": 60}
    )
    rulebound.export(run, to="python", out=tmp_path / "rule.py")
    predict = runpy.run_path(str(tmp_path / "rule.py"))["predict"]
    assert predict("acbacb", strict=True) == "acbacb" * 2
    for text, words in {"bcc": "begin with 'b", "cccca": "end with '.*ca'", "cccabccc": "hold '.*ab"}.items():
        assert run.answers(text)[0].doubt
        with pytest.raises(ValueError, match=words):
            predict(text, strict=True)


def test_the_module_of_a_window_holds_its_weights(tmp_path):
    run, path = rulebound.load(STORED / "run-1-file"), tmp_path / "rule.py"
    with warnings.catch_warnings(action="ignore"):
        result = rulebound.export(run, to="python", out=path)
    assert (result["holds"], result["longest_checked"] > 1000) == ("weights", True)
    predict, row = runpy.run_path(str(path))["predict"], run.task.rows[0]
    assert predict(f" {row.input} =", guess=True) == row.output
    with pytest.raises(ValueError, match="'§' as symbol 1 of a"):
        predict(f"§{row.input}")


@pytest.mark.filterwarnings("ignore:.*no record of its rows")
def test_nothing_is_written_for_weights_of_noise(machine, tmp_path):
    for path, words in ((machine.path, "the model answers"), (STORED / "run-1-file", "")):
        run = rulebound.load(path)
        torch.manual_seed(0)
        for parameter in run.model.parameters():
            parameter.data.normal_()
        with pytest.raises(RuleboundError, match=f"{words}.*nothing was written"):
            rulebound.export(run, to="python", out=tmp_path / "rule.py")
    assert not list(tmp_path.iterdir())


def test_only_an_unedited_module_of_ours_is_replaced_unasked(machine, tmp_path, monkeypatch):
    monkeypatch.setattr("rulebound.runs.python_export.check_module", lambda source, run: {})
    path, data = tmp_path / "rule.py", tmp_path / "rows.csv"
    for _ in range(2):
        rulebound.export(machine, to="python", out=path)
    for file, content in ((path, path.read_bytes() + b"mine = 1\n"), (path, b"mine = 1\n"), (data, b"a,b\n")):
        file.write_bytes(content)
        with pytest.raises(RuleboundError, match="Choose another --out"):
            rulebound.export(machine, to="python", out=file, overwrite=file == data)
        assert file.read_bytes() == content
    rulebound.export(machine, to="python", out=path, overwrite=True)
    assert b"def predict" in path.read_bytes()


def module_of(rule, paragraphs=("Plain.",)):
    source = module_source(transducer_values(rule), paragraphs)
    namespace = {}
    exec(compile(source.encode(), "rule.py", "exec"), namespace)
    return namespace, [type(node) for node in ast.walk(ast.parse(source))]


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_users_text_stays_data(text):
    def rule(text):
        edges = [Edge(0, ("a", text), (text,), 0, 1, True), Edge(0, END, (text,), 0, 1, True)]
        tape = Tape(prefix=f"<{text}", separators=[f"|{text}"], pad=text, anchor=text)
        return Transducer(tape=tape, passes=[Pass(direction="forwards", edges=edges)])

    symbol = text.encode(errors="replace").decode()  # only a file's name can hold half a character
    module, nodes = module_of(rule(symbol), [f"{text}.{text}", [text]])
    assert nodes == module_of(rule("x"))[1]
    assert (module["RULE"]["tape"]["pad"], module["RULE"]["passes"][0]["edges"][0][2]) == (symbol, [symbol])
    assert module["__doc__"].startswith(f"{text}.{text}")


@pytest.mark.parametrize(
    "tape",
    [
        Tape(separators=["+"], anchor=".", pad="0", unordered=True),
        Tape(prefix="(", separators=["+"], suffix=")", align="left"),
        Tape(separators=["+"], spaced=True),
        Tape(spaced=True),
    ],
)
def test_a_module_cuts_inputs_as_the_rule_does(tape):
    random = Random(0)
    columns = [(one, two) for one in ("", *"01.") for two in ("", *"01.")] if tape.separators else [("0",), OTHER]
    edges = [Edge(0, column, (COPY, str(number)), 0, 1, True) for number, column in enumerate(columns)]
    one = Pass(direction="backwards", turned=True, edges=[*edges, Edge(0, END, ("!",), 0, 1, True)])
    rule = Transducer(tape=tape, passes=[one], spaced=tape.spaced)
    predict, answered = module_of(rule)[0]["predict"], 0
    for _ in range(400):
        text = "".join(random.choices("0011..++ ()", k=random.randint(0, 7))).strip()
        try:
            expected = rule.answer(text)
        except RuleboundError:
            expected = None
        if expected is None:
            with pytest.raises(ValueError, match=r"lacks|has nothing|outside the rule.*at place \d"):
                predict(text)
        else:
            assert predict(text) == expected
            answered += 1
    assert answered > 5


def test_the_report_draws_the_machine_with_a_row_in_it(machine, tmp_path):
    page = (machine.path / "report.html").read_text("utf-8")
    drawing = ElementTree.fromstring(re.search('<svg class="graph".*?</svg>', page, re.DOTALL)[0])
    assert len(drawing.findall("circle")) == 2
    assert drawing.findall("g[@class='marked']")
    assert any(text.text.startswith("'<' / ") for text in drawing.iter("text"))
    assert "step by step" in page
    assert not re.search("<b>|--rule|both models", page)
    compared = rulebound.report(machine, STORED / "run-1-file", out=tmp_path / "both.html")
    assert "The machine was found by counting" in compared.read_text("utf-8")


@pytest.mark.parametrize("states", [1, 2, 3, 7, 25])
def test_states_stand_apart_and_inside_the_picture(states):
    one = remainders(states)
    graph, *_ = state_diagram(one, False, one.steps([("1",), ("2",)]), "")
    drawing = lay_out(graph)
    centres = [complex(*disc.centre) for disc in drawing.discs]
    assert len(centres) == states
    assert all(0 < centre.real < drawing.width and 0 < centre.imag < drawing.height for centre in centres)
    assert all(abs(one - other) > 3 * RADIUS for index, one in enumerate(centres) for other in centres[:index])
    assert all(arrow.lines for arrow in graph.arrows if arrow.marked)
    for curve in (curve for curve in drawing.curves if curve.arrow.target is not None):
        assert abs(complex(*curve.head[0]) - centres[curve.arrow.target]) == pytest.approx(RADIUS, abs=3)
    assert list(map(type, state_diagram(remainders(MAX_STATES + 1), False, [], ""))) == [Text]


def test_commands_take_empty_answers_and_point_to_explain(machine, command, tmp_path):
    assert command("predict", machine.path, stdin=b'"a"\nb\n"c\n').out == "\nb\n\n"
    assert command("predict", machine.path, "a\nb", "--guess").out == "a\\nb\n"
    rows = write_rows(tmp_path / "rows.csv", [('"a"', ""), ("ab", "ab"), ("c", ""), ("d", "d")])
    assert rulebound.evaluate(machine.path, data=rows)["data"] == {"exact_match": 0.75, "count": 4}
    copy = shutil.copytree(machine.path, tmp_path / "copy")
    out = command(
        "train", machine.path.parent / "rows.csv", "--out", copy, "--resume", "--set", "training.steps=60"
    ).out
    assert ("Certificate: certified" in out, "rulebound explain" in out, "layout.toml" in out) == (True, True, False)
