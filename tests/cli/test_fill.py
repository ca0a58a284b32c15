import csv
import json
import subprocess
import sys
from datetime import date

import openpyxl
import pytest

import rulebound
from rulebound import NoRuleError, RuleboundError

NAMES = [
    ["id", "name", "short", "note"],
    ["007", "Ada Lovelace", "Lovelace, A.", 'said "hi"'],
    ["1e3", "Alan Turing", "Turing, A.", "two\nlines"],
    ["3", "Grace Hopper", "Hopper, G.", " spaced "],
    ["4", "Emmy Noether", "", "=1+1"],
    ["5", "John von Neumann", "", ""],
]
COLUMNS = {"input_column": "name", "output_column": "short"}


def write(path, rows, **options):
    with path.open("w", newline="", encoding=options.pop("encoding", "utf-8")) as file:
        csv.writer(file, **options).writerows(rows)
    return path


def read(path, **options):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file, **options))


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-16")])
def test_only_the_empty_cells_change_and_a_doubted_one_stays_empty(tmp_path, delimiter, encoding):
    sheet = write(tmp_path / "in.csv", NAMES, delimiter=delimiter, encoding=encoding)
    before = sheet.read_bytes()
    result = rulebound.fill(sheet, out=tmp_path / "out.csv", **COLUMNS)
    rows = read(tmp_path / "out.csv", delimiter=delimiter)
    assert [row[:4] for row in rows] == [*NAMES[:4], ["4", "Emmy Noether", "Noether, E.", "=1+1"], NAMES[5]]
    assert [row[4][:14] for row in rows] == ["doubt", "", "", "", "", "please answer:"]
    assert (result["filled"], result["withheld"], result["questions"][0]["row"]) == (1, 1, 6)
    assert sheet.read_bytes() == before


def test_a_second_round_learns_from_typed_answers_and_never_from_its_guesses(tmp_path):
    sheet = write(tmp_path / "in.csv", [*NAMES, ["6", "Ludwig van Beethoven", "", ""]])
    rulebound.fill(sheet, out=tmp_path / "one.csv", guess=True, **COLUMNS)
    assert rulebound.fill(tmp_path / "one.csv", out=tmp_path / "same.csv", **COLUMNS)["withheld"] == 2
    rows = read(tmp_path / "one.csv")
    rows[5][2] = "von Neumann, J."
    rulebound.fill(write(tmp_path / "one.csv", rows), out=tmp_path / "two.csv", guess=True, **COLUMNS)
    rows = read(tmp_path / "two.csv")
    assert (rows[0][4:], rows[5][4], rows[6][2]) == (["doubt"], "", "van Beethoven, L.")


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_what_is_written_stays_text(tmp_path, suffix):
    rows = [["input", "output"], ["a =B1", "=B1"], ["b +C2", "+C2"], ["c =D4", "=D4"], ["d =E5", ""]]
    rulebound.fill(write(tmp_path / "in.csv", rows), out=(out := tmp_path / f"out{suffix}"), guess=True)
    if suffix == ".csv":
        assert read(out)[4][1] == "'=E5"
    else:
        cell = openpyxl.load_workbook(out).active["B5"]
        assert (cell.value, cell.data_type) == ("=E5", "s")


def test_a_workbook_keeps_its_other_sheets_numbers_and_formulas(tmp_path):
    book = openpyxl.Workbook()
    for row in NAMES:
        book.active.append([cell or None for cell in row])
    book.active["A4"] = 3.5
    book.create_sheet("more")["A1"] = "=2*3"
    book.save(tmp_path / "in.xlsx")
    rulebound.fill(tmp_path / "in.xlsx", out=tmp_path / "out.xlsx", sheet_name="Sheet", **COLUMNS)
    filled = openpyxl.load_workbook(tmp_path / "out.xlsx")
    assert [filled.active[cell].value for cell in ("C5", "A4", "D5")] == ["Noether, E.", 3.5, "=1+1"]
    assert filled["more"]["A1"].value == "=2*3"


def test_nothing_is_overwritten_unasked_and_the_sheet_never(tmp_path):
    sheet, other = write(tmp_path / "in.csv", NAMES), write(tmp_path / "mine.csv", [["mine"]])
    (tmp_path / "link.csv").symlink_to(sheet)
    for out, overwrite in [(other, False), (sheet, True), (tmp_path / "link.csv", True)]:
        with pytest.raises(RuleboundError, match="Choose another --out"):
            rulebound.fill(sheet, out=out, overwrite=overwrite, **COLUMNS)
    assert (read(sheet), read(other)) == (NAMES, [["mine"]])


@pytest.mark.parametrize("header", [[], [["name", "short"]]])
def test_a_first_row_is_a_header_if_the_template_of_the_others_does_not_fit_it(tmp_path, header):
    rows = [row[1:3] for row in NAMES[1:5]]
    assert rulebound.fill(write(tmp_path / "in.csv", header + rows), out=tmp_path / "out.csv")["examples"] == 3


def test_filling_another_column_keeps_the_doubts_of_the_first(tmp_path):
    rows = [[*row[:3], last] for row, last in zip(NAMES, ["last", "Lovelace", "Turing", "Hopper", "", ""], strict=True)]
    rulebound.fill(write(tmp_path / "in.csv", rows), out=tmp_path / "one.csv", guess=True, **COLUMNS)
    rulebound.fill(
        tmp_path / "one.csv", out=tmp_path / "two.csv", guess=True, input_column="name", output_column="last"
    )
    assert [row[4] for row in read(tmp_path / "two.csv")] == [row[4] for row in read(tmp_path / "one.csv")]
    assert rulebound.fill(tmp_path / "two.csv", out=tmp_path / "three.csv", **COLUMNS)["withheld"] == 1
    assert read(tmp_path / "three.csv")[0][4:] == ["doubt", "doubt 2"]


def test_a_date_is_an_input_but_no_answer(tmp_path):
    book = openpyxl.Workbook()
    for row in [["day", "month"], [date(2020, 3, 14), "March"], [date(1999, 7, 25), "July"], [date(2021, 5, 30)]]:
        book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    rulebound.fill(tmp_path / "in.xlsx", out=tmp_path / "out.csv", header=True)
    assert read(tmp_path / "out.csv")[3][:2] == ["2021-05-30", "May"]
    with pytest.raises(RuleboundError, match="cell A2"):
        rulebound.fill(tmp_path / "in.xlsx", out=tmp_path / "back.csv", input_column="month", output_column="day")


def test_a_slip_is_named_and_nothing_is_written(tmp_path):
    rows = [*NAMES[:4], ["4", "Emmy Noether", "Nother, E.", ""], ["5", "Niels Abel", "Abel, N.", ""], NAMES[5]]
    with pytest.raises(NoRuleError, match="all but row 5"):
        rulebound.fill(write(tmp_path / "in.csv", rows), out=tmp_path / "out.csv", **COLUMNS)
    assert not (tmp_path / "out.csv").exists()


def test_a_cell_beyond_the_limit_is_left_empty(tmp_path):
    sheet = write(tmp_path / "in.csv", [*NAMES[:4], ["4", "Emmy " * 200, "", ""]])
    rulebound.fill(sheet, out=tmp_path / "out.csv", guess=True, **COLUMNS)
    assert read(tmp_path / "out.csv")[4][2:] == [
        "",
        "",
        "left empty: a cell exceeds the limit of 500 characters [short]",
    ]


def test_a_run_fills_what_it_can_read(tmp_path, command, adder_folder):
    sheet = write(tmp_path / "in.csv", [["input", "output"], ["19+3", ""], ["one", ""], ["5+5", ""]])
    outcome = command("fill", sheet, "--run", adder_folder, "--out", tmp_path / "out.csv", "--json")
    assert (outcome.code, json.loads(outcome.out)["filled"]) == (1, 2)
    assert [row[1] for row in read(tmp_path / "out.csv")[1:]] == ["22", "", "10"]


def test_a_template_needs_no_torch(tmp_path):
    words = ["fill", str(write(tmp_path / "in.csv", NAMES[:5])), "--out", str(tmp_path / "out.csv")]
    words += ["--input-column", "name", "--output-column", "short"]
    script = f"import sys; sys.modules['torch'] = None; from rulebound.cli.main import main; sys.exit(main({words}))"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert read(tmp_path / "out.csv")[4][2] == "Noether, E."
