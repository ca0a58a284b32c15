import datetime
import json
import re

import openpyxl
import pytest
from odf import opendocument, table, text

from rulebound.errors import RuleboundError, RuleboundWarning
from rulebound.example_files.reader import read_examples
from rulebound.progress import show_progress

pytestmark = pytest.mark.filterwarnings("error::rulebound.errors.RuleboundWarning")
SUMS = [[f"{number}+1", number + 1] for number in range(30)]


def write_xlsx(path, sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


def write_ods(path, sheets):
    book = opendocument.OpenDocumentSpreadsheet()
    for name, rows in sheets.items():
        book.spreadsheet.addElement(sheet := table.Table(name=name))
        for values in rows:
            sheet.addElement(row := table.TableRow())
            for value in values or [""]:
                if isinstance(value, datetime.date):
                    cell = table.TableCell(valuetype="date", datevalue=value.isoformat())
                elif isinstance(value, str):
                    cell = table.TableCell(valuetype="string")
                    cell.addElement(text.P(text=value))
                else:
                    cell = table.TableCell(valuetype="float", value=value)
                row.addElement(cell)
    book.save(path)


@pytest.fixture(params=["xlsx", "ods"])
def workbook(request, tmp_path):
    def workbook(**sheets):
        path = tmp_path / f"book.{request.param}"
        (write_xlsx if request.param == "xlsx" else write_ods)(path, sheets)
        return path

    return workbook


def test_cells_stay_text_and_keep_their_rows(workbook):
    today = datetime.date(2026, 12, 25)
    rows = [["Sums", today], [], ["output", "input", "made"], ["007", " 3+4", today], [10**15 - 1, 2.5, today]]
    with pytest.warns(RuleboundWarning, match="sheet 'Sums': skipped as a title: line 1"):
        assert read_examples(workbook(Sums=rows)) == {4: ("3+4", "007"), 5: ("2.5", "9" * 15)}


@pytest.mark.parametrize("value", [datetime.date(2026, 3, 12), 10**15, 12345678901234567890, 1 / 3])
@pytest.mark.parametrize(("header", "cell"), [([], "B1"), ([["input", "output"]], "B2")])
def test_a_date_or_a_rounded_number_is_refused_with_its_cell(workbook, value, header, cell):
    rows = [*header, ["1+1", value], *([f"{number}+1", number + 1] for number in range(30))]
    with pytest.raises(RuleboundError, match=f"sheet 'Sums', cell {cell}.* a date or a rounded number"):
        read_examples(workbook(Sums=rows))


def test_a_sheet_is_chosen_by_name_or_number(workbook, capsys):
    notes, first, second = [["Read me"]], [["1+1", 2]], [["2+2", 4]]
    with show_progress():
        assert read_examples(workbook(Notes=notes, Train=first)) == {1: ("1+1", "2")}
    assert "sheet 'Train': inputs from column 1" in capsys.readouterr().err
    assert read_examples(workbook(Blank=[], Train=first)) == {1: ("1+1", "2")}
    assert read_examples(workbook(**{"2": first, "1": second}), sheet="1") == {1: ("2+2", "4")}
    path = workbook(Train=first, Test=second)
    assert read_examples(path, sheet="test") == read_examples(path, sheet="2") == {1: ("2+2", "4")}
    for sheet, message in [(None, "'Train', 'Test'.*--sheet"), ("Dev", "'Dev' matches none of 1 'Train'")]:
        with pytest.raises(RuleboundError, match=message):
            read_examples(path, sheet=sheet)


@pytest.mark.parametrize(("rows", "cause"), [([["1+1=2"]], "one column"), ([], "no values")])
def test_a_sheet_without_a_table_is_refused_with_the_cause(workbook, rows, cause):
    with pytest.raises(RuleboundError, match=f"'Data'. has {cause}.$"):
        read_examples(workbook(Data=rows), sheet="Data")


@pytest.mark.parametrize("row", [[datetime.date(2026, 3, 12), 9], [12345678901234567890, 12345678901234567891]])
def test_a_damaged_row_is_no_header_and_no_footer(workbook, row):
    for rows, cell in [([row, *SUMS], "A1"), ([*SUMS, row], "A31")]:
        with pytest.raises(RuleboundError, match=f"cell {cell}: .* a date or a rounded number"):
            read_examples(workbook(Sums=rows))


@pytest.mark.parametrize(("header", "column"), [([["output", "input"]], None), ([], "2")])
def test_a_footer_is_found_in_the_column_of_inputs(workbook, header, column):
    rows = [*header, *(row[::-1] for row in SUMS), [5000, "Total"], [datetime.date(2026, 3, 12)]]
    with pytest.warns(RuleboundWarning, match=r"footer: line \d+ \('5000, Total'\), line \d+ \('2026-03-12'\)"):
        assert len(read_examples(workbook(Sums=rows), column)) == len(SUMS)


def test_a_small_number_is_written_out(workbook):
    assert read_examples(workbook(Sums=[[0.00001, -1.25e-12]])) == {1: ("0.00001", "-0.00000000000125")}


@pytest.mark.parametrize("value", ["=1+1", "#DIV/0!"])
def test_a_cell_without_a_value_is_named(tmp_path, value):
    write_xlsx(path := tmp_path / "book.xlsx", {"Sums": [*SUMS, ["1+1", value]]})
    for allow_empty in (False, True):
        with pytest.raises(RuleboundError, match=f"cell B31: {re.escape(repr(value))} is an error, a formula"):
            read_examples(path, allow_empty=allow_empty)


def test_an_empty_cell_is_empty(workbook):
    rows = [["input", "output"], ["ab", "b"], ["", "b"], ["a", ""], ["b", "b"]]
    assert list(read_examples(workbook(Data=rows), allow_empty=True).values()) == list(map(tuple, rows[1:]))


def formatted_workbook(path, value, code, shown):
    """An .xlsx file holds a cell's format, and an .ods file its text."""
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in (["input", "output"], ["a", value]):
            book.active.append(row)
        book.active["B2"].number_format = code
    else:
        write_ods(path, {"Sheet": [["input", "output"], ["a", value]]})
        book = opendocument.load(path)
        book.getElementsByType(table.TableCell)[-1].addElement(text.P(text=shown))
    book.save(path)
    return path


@pytest.mark.parametrize("name", ["book.xlsx", "book.ods"])
@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (7, "000", "007"),
        (-7, "000", "-007"),
        (2.5, "0.00", "2.50"),
        (1234567, "#,##0", "1,234,567"),
        (1200, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "$1,200.00"),
        (3, "0.0\\ [$€-407]", "3.0 €"),
        (46, "@", "46"),
    ],
)
def test_a_number_is_read_as_it_is_shown(tmp_path, name, value, code, shown):
    assert read_examples(formatted_workbook(tmp_path / name, value, code, shown)) == {2: ("a", shown)}


@pytest.mark.parametrize(
    ("name", "code", "shown"),
    [
        ("a.xlsx", "0.0", ""),
        ("a.xlsx", "0%", ""),
        ("a.xlsx", "000-0000", ""),
        ("a.ods", "", "1.3"),
        ("a.ods", "", "#N/A"),
    ],
)
def test_a_format_that_hides_digits_or_is_unknown_is_refused(tmp_path, name, code, shown):
    with pytest.raises(RuleboundError, match="cell B2: "):
        read_examples(formatted_workbook(tmp_path / name, 1.26, code, shown))


def test_a_damaged_workbook_is_refused(workbook):
    path = workbook(Sums=[["1+1", 2]])
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(RuleboundError, match="cannot read the workbook"):
        read_examples(path)


def test_eval_reads_a_sheet(workbook, adder_folder, command):
    path = workbook(Other=[["1+1", 3]], Sums=[["653+49", 702], ["1+2", 3]])
    outcome = command("eval", adder_folder, "--data", path, "--sheet", "Sums", "--json")
    assert json.loads(outcome.out)["splits"]["data"] == {"exact_match": 1, "count": 2}
