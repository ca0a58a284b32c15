"""Files for a paper: a report's figures and tables, and flat records."""

import csv
import json
import shutil
import subprocess
import warnings
from xml.etree import ElementTree

import matplotlib
import pytest
import torch
from helpers import ROOT

import rulebound
from rulebound import RuleboundError, RuleboundWarning
from rulebound.blocks import Arrow, Cell, Graph, Heatmap, Node, Plot, Series, Table
from rulebound.reporting import paper_folder
from rulebound.reporting.figure_files import _plot, figure_files
from rulebound.reporting.page import render_report
from rulebound.reporting.plots import draw_plot, look_of
from rulebound.reporting.table_files import as_csv, as_latex, escape_latex

SWEEP = """
task = "copy"
recipe = "coupled"
seeds = [0, 1, 2]
grid = { positions.scheme = ["coupled", "rope"] }

[settings]
training.steps = 2
model = { width = 8, feed_forward = 8, heads = 1, layers = 1 }
data.max_length = 2
evaluation = { lengths = [2, 4], count = 4 }
"""
SCORES = {0: 0.25, 1: 1.0, 2: 1 / 3}
HOSTILE = '_a $x^$ \\input{/x} & #1 50% ~<>|[1] --- ?` "é" 加\n\0../b'


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """A sweep's folder, in which each seed of RoPE has a known score at length 4."""
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "grid.toml").write_text(SWEEP)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rulebound.sweeps.sweep.write_page", lambda *_: None)
        patch.setattr("rulebound.reporting.page.render_report", lambda *_, **__: "")
        rulebound.sweep(folder / "grid.toml", out=folder / "out")
    for seed, score in SCORES.items():
        [path] = (folder / "out").glob(f"scheme-rope-*-{seed}/results.json")
        edit_json(path, lambda results, score=score: results["splits"]["length-4"].update(exact_match=score))
    return folder / "out"


def test_a_sweep_gives_accuracy_against_length_with_the_spread_over_seeds(sweep, tmp_path, command):
    (tmp_path / "notes.tex").write_text("mine")
    outcome = command("report", sweep, "--figures", tmp_path)
    assert (outcome.code, outcome.out) == (0, f"{sweep / 'report.html'}\n")
    pdf = (tmp_path / "accuracy-by-length.pdf").read_bytes()
    assert (pdf[:4], b"/FontFile2" in pdf, b"/Type3" in pdf) == (b"%PDF", True, False)
    drawing = (tmp_path / "accuracy-by-length.svg").read_text()
    assert "Band: their range" in drawing
    assert 'coupled (positions.scheme="rope"), 3 seeds' in drawing
    heading, *rows = read_csv(tmp_path / "accuracy-by-length.csv")
    assert heading == ["Arm", "Length", "Seeds", "Problems", "Median", "Min", "Max"]
    assert (len(rows), rows[-1]) == (4, ['coupled (positions.scheme="rope")', 4, 3, 4, 1 / 3, 0.25, 1])
    latex = (tmp_path / "accuracy-by-length.tex").read_text()
    assert "(min to max) over 3 seeds" in latex
    assert r"& 4 & 3 & 4 & 33.3\% & 25\% & 100\% \\" in latex
    assert [row[3] for row in read_csv(tmp_path / "seeds.csv")] == ["Seed", 0, 1, 2, 0, 1, 2]
    assert ["rope", 3, "length-4 exact_match", 1 / 3, 0.25, 1] in read_csv(tmp_path / "median-and-range-over-seeds.csv")

    page = (sweep / "report.html").read_text()
    for tag, suffixes in (("<img", ("pdf", "svg")), ("<table", ("tex", "csv"))):
        for suffix in suffixes:
            made = {path.name for path in tmp_path.glob(f"*.{suffix}")} - {"notes.tex", "contents.csv"}
            assert len(made) == page.count(tag)
    assert (tmp_path / "notes.tex").read_text() == "mine"


def test_the_band_spans_the_seeds_and_curves_differ_without_colour():
    points = [(1, 0.2), (10, 0.5), (1, 0.9), (10, 0.0), (1, 0.3), (10, 0.1)]
    [band] = draw_plot(Plot("lengths", "accuracy", [Series("", points)], "", "")).axes[0].collections
    assert set(map(tuple, band.get_paths()[0].vertices.tolist())) == {(0, 0.2), (0, 0.9), (1, 0.0), (1, 0.5)}
    assert len({(look.marker, look.dashes) for look in map(look_of, range(20))}) == 20


def test_users_text_steers_no_name_and_stays_text(sweep, tmp_path, monkeypatch):
    def export():
        render_report(list(map(rulebound.load, runs)), shown=(shown := []))
        return paper_folder.paper_files(shown), [block for block, _ in shown]

    monkeypatch.setattr(paper_folder, "figure_files", lambda _: {"pdf": b""})
    runs = [shutil.copytree(run, tmp_path / f"=run {at}") for at, run in enumerate(sorted(sweep.glob("*-0")))]
    plain, _ = export()
    edit_json(runs[0] / "config.json", lambda config: config["recipe"].update(name=HOSTILE, description="@SUM(A1)"))
    files, blocks = export()
    assert list(files) == list(plain)
    plot, table = (block for block in blocks if block.name == "accuracy by length")
    assert table.rows[0][0] == HOSTILE
    assert b'"\'@SUM(A1)"' in files["arms.csv"]
    assert b'"\'=run 0"' in files["seeds.csv"]
    with warnings.catch_warnings(action="error", category=UserWarning):  # as for a missing glyph
        ElementTree.fromstring(figure_files(plot)["svg"])
    with matplotlib.rc_context({"text.parse_math": False}):
        assert _plot(plot).legends[0].get_texts()[0].get_text().startswith("_a $x^$ \\input{/x} &")


def test_tables_of_one_name_get_files_of_their_own():
    shown = [paper_folder.Shown(Table(title, ["n"], [[n]])) for n, title in enumerate(["T", "t", "T 2", "Contents"])]
    files = paper_folder.paper_files(shown)
    assert [files[f"{name}.csv"].split()[1] for name in ("t", "t-2", "t-2-2", "contents-2")] == [b"0", b"1", b"2", b"3"]


def test_text_cannot_become_a_formula_and_numbers_stay_numbers():
    texts = ["=1+1", " +A1", "-inf", "-2+3", "@x", "\t1", "\n=1", "-2.5", "1,234"]
    table = Table("T", ["=heading"], [[value] for value in (*texts, -1e-7, 12345)])
    cells = [cell for [cell] in csv.reader(as_csv(table).splitlines(True), quoting=csv.QUOTE_NONNUMERIC)]
    assert cells == ["'=heading", *(f"'{text}" for text in texts[:7]), "-2.5", "1,234", -1e-7, 12345]


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("\\{}$&#_%", r"\textbackslash{}\{\}\$\&\#\_\%"),
        ("^~<>|", r"\textasciicircum{}\textasciitilde{}\textless{}\textgreater{}\textbar{}"),
        ("[1]*", "{[}1{]}{*}"),
        ("a---b,,c!`", r"a-{}-{}-b,{},c!\textasciigrave{}"),
        (" a  b", r"{\ }a {\ }b"),
        ("a\n\nb\x1b", r"a\textbackslash{}n\textbackslash{}nb\textbackslash{}x1b"),
        ("é加", r"é\unicodeletter{52A0}{加}"),
    ],
)
def test_latex_is_escaped(text, latex):
    assert escape_latex(text) == latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_without_any_package(tmp_path):
    rows = [[Cell("".join(map(chr, range(start, start + 8)))), Cell(HOSTILE)] for start in range(0, 0x200, 8)]
    table = as_latex(Table("", ["[a]", "*"], rows), "name", HOSTILE)
    (tmp_path / "paper.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{table}\end{{document}}", "utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "-draftmode", "paper"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout.decode(errors="replace")


def test_only_what_a_report_wrote_is_replaced(tmp_path):
    def held():
        return {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")}

    paper_folder.write_files(tmp_path, {"a.tex": b"1", "b.tex": b"1"}, False)
    paper_folder.write_files(tmp_path, {"a.tex": b"2"}, False)
    (tmp_path / "b.tex").write_bytes(b"edited")
    (tmp_path / "c.tex").write_bytes(b"mine")
    for name in ("b.tex", "c.tex"):
        with pytest.raises(RuleboundError, match=f"{name}: rulebound did not write"):
            paper_folder.write_files(tmp_path, {"a.tex": b"3", name: b"3"}, False)
    assert held() == {"a.tex": b"2", "b.tex": b"edited", "c.tex": b"mine"}
    paper_folder.write_files(tmp_path, {"b.tex": b"3"}, True)
    assert held() == {"a.tex": b"2", "b.tex": b"3", "c.tex": b"mine"}
    with pytest.raises(RuleboundError, match="not a folder"):
        paper_folder.write_files(tmp_path / "c.tex", {"a.tex": b"3"}, True)


def test_an_interrupted_export_can_be_repeated(tmp_path, monkeypatch):
    paper_folder.write_files(tmp_path, {"a.tex": b"1", "b.tex": b"1"}, False)
    write = paper_folder.write_atomically
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            paper_folder, "write_atomically", lambda path, new: write(path, new) if path.stem == "a" else 1 / 0
        )
        paper_folder.write_files(tmp_path, {"a.tex": b"2", "b.tex": b"2"}, False)
    paper_folder.write_files(tmp_path, {"a.tex": b"3", "b.tex": b"3"}, False)
    assert [path.read_bytes() for path in tmp_path.glob("*.tex")] == [b"3", b"3"]


def test_a_run_from_a_file_gives_the_same_files_each_time(tmp_path):
    def export(name):
        rulebound.report(ROOT / "tests" / "stored" / "run-1-file", out=tmp_path / "page.html", figures=tmp_path / name)
        return {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}

    files = export("first")
    assert {"training-loss.pdf", "alignment.tex", "gates.csv", "scores.csv"} <= files.keys()
    assert files == export("second")


def test_a_graph_is_drawn_with_its_marks_and_labels_alike_each_time(capfd):
    graph = Graph([Node("0"), Node("1")], [Arrow(0, 1, ["$a < $"], marked=True), Arrow(1, 1), Arrow(1, None)], "", "")
    files = figure_files(graph)
    assert (b"#b04a00" in files["svg"], b"<!-- $a &lt; $ -->" in files["svg"]) == (True, True)
    assert files == figure_files(graph)
    assert not capfd.readouterr().err  # Graphviz prints its warnings itself


def test_a_mask_is_drawn_with_a_sharp_square_for_each_pair():
    assert b"/Width 300" in figure_files(Heatmap("", torch.eye(3).tolist(), "", ""))["pdf"]


def test_records_are_flat_and_have_one_measurement_each(sweep):
    scores, log = rulebound.records(sweep), rulebound.records(sweep, kind="training")
    for records in (scores, log):
        assert len({tuple(record) for record in records}) == 1
        assert all(isinstance(value, str | int | float | None) for record in records for value in record.values())
    wanted = [one for one in scores if (one["positions.scheme"], one["family"], one["length"]) == ("rope", "length", 4)]
    assert {one["seed"]: one["value"] for one in wanted} == SCORES
    assert {(one["arm"], one["metric"], one["count"]) for one in wanted} == {
        ('coupled (positions.scheme="rope")', "exact_match", 4)
    }
    run = rulebound.load(wanted[0]["run"])
    losses = [(one["step"], one["value"]) for one in rulebound.records(run, kind="training") if one["metric"] == "loss"]
    assert losses == [(entry["step"], entry["loss"]) for entry in run.metrics]
    with pytest.raises(RuleboundError, match="Did you mean 'scores'"):
        rulebound.records(run, kind="score")


def test_a_sweeps_folder_stands_for_the_finished_runs_of_its_latest_grid(sweep, tmp_path):
    def runs():
        return {record["run"] for record in rulebound.records(folder)}

    folder = shutil.copytree(sweep, tmp_path / "sweep")
    first, second, *_ = sorted(folder.glob("scheme-*"))
    earlier = shutil.copytree(first, folder / "earlier")
    (second / "results.json").unlink()
    with pytest.warns(RuleboundWarning, match="1 of its 6 runs"):
        assert runs() == set(map(str, folder.glob("scheme-*"))) - {str(second)}
    (folder / "results.csv").unlink()
    with pytest.warns(RuleboundWarning, match="1 of its 7 runs"):
        assert str(earlier) in runs()
    (folder / "results.csv").write_text("mine")
    with pytest.raises(RuleboundError, match="not a sweep's table"):
        runs()
