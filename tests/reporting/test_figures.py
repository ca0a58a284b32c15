"""Files for a paper: a report's figures and tables, and flat records."""

import csv
import json
import shutil
import subprocess
import warnings
from xml.etree import ElementTree

import pytest
import torch
from helpers import ROOT

import rulebound
from rulebound import RuleboundError, RuleboundWarning
from rulebound.blocks import Table
from rulebound.reporting import paper_folder
from rulebound.reporting.figure_files import figure_files
from rulebound.reporting.masks import _picture
from rulebound.reporting.page import render_report
from rulebound.reporting.page_contents import Cell, Picture, Sheet, read_contents
from rulebound.reporting.plots import accuracy_plot, style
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
    plot = accuracy_plot([(style(0), {1: [0.2, 0.3, 0.9], 10: [0.0, 0.1, 0.5]})], [])
    [band] = plot.axes.collections
    assert set(map(tuple, band.get_paths()[0].vertices.tolist())) == {(0, 0.2), (0, 0.9), (1, 0.0), (1, 0.5)}
    assert len({(look.marker, look.dashes) for look in map(style, range(20))}) == 20


def test_users_text_steers_no_name_and_stays_text(sweep, tmp_path):
    runs = [shutil.copytree(run, tmp_path / f"=run {at}") for at, run in enumerate(sorted(sweep.glob("*-0")))]
    plain = [part.name for part in read_contents(render_report(list(map(rulebound.load, runs))))]
    edit_json(runs[0] / "config.json", lambda config: config["recipe"].update(name=HOSTILE, description="@SUM(A1)"))
    contents = read_contents(render_report(list(map(rulebound.load, runs)), plots=(plots := [])))
    assert [part.name for part in contents] == plain
    sheets = {part.name: part for part in contents if isinstance(part, Sheet)}
    assert sheets["accuracy-by-length"].rows[0][0] == Cell(HOSTILE)
    assert '"\'@SUM(A1)"' in as_csv(*sheets["arms"][2:])
    assert '"\'=run 0"' in as_csv(*sheets["seeds"][2:])
    with warnings.catch_warnings(action="error", category=UserWarning):  # as for a missing glyph
        drawing = figure_files(next(part for part in contents if isinstance(part, Picture)), plots)["svg"]
    ElementTree.fromstring(drawing)
    assert plots[0].figure.legends[0].get_texts()[0].get_text().startswith("_a $x^$ \\input{/x} &")


def test_text_cannot_become_a_formula_and_numbers_stay_numbers():
    texts = ["=1+1", " +A1", "-inf", "-2+3", "@x", "\t1", "\n=1", "-2.5", "1,234"]
    table = Table("T", ["=heading"], [[value] for value in (*texts, -1e-7, 12345)])
    [sheet] = read_contents(render_report([], title="T", tables=[table]))
    cells = [cell for [cell] in csv.reader(as_csv(*sheet[2:]).splitlines(True), quoting=csv.QUOTE_NONNUMERIC)]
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
    table = as_latex(Sheet("name", HOSTILE, ["[a]", "*"], rows))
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


def test_a_state_diagram_is_redrawn_with_its_curves_and_labels():
    html = (
        '<svg class="states" viewBox="-9 0 80 40" font-size="11"><g><title>t</title><path d="M0,1 Q5,-5 9,9" '
        'fill="none" stroke="#b04a00"/></g><circle cx="9" cy="9" r="5" fill="#fff"/>'
        '<text x="9" y="9" fill="#000">$a &lt; $</text></svg>'
    )
    [picture] = read_contents(html)
    assert picture.name == "state-diagram"
    drawing = figure_files(picture, [])["svg"].decode()
    assert ("#b04a00" in drawing, "<!-- $a &lt; $ -->" in drawing) == (True, True)


def test_a_mask_is_drawn_with_a_sharp_square_for_each_pair():
    [picture] = read_contents(f'<img src="{_picture(torch.eye(3))}" data-name="wanted pairs">')
    assert b"/Width 300" in figure_files(picture, [])["pdf"]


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
