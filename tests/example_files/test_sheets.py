import datetime
import json

import openpyxl
import pytest
from odf import opendocument, table, text

from rulebound.errors import RuleboundError, RuleboundWarning
from rulebound.example_files.reader import read_examples

pytestmark = pytest.mark.filterwarnings("error::rulebound.errors.RuleboundWarning")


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


def test_a_sheet_is_chosen_by_name_or_number(workbook):
    notes, first, second = [["Read me"]], [["1+1", 2]], [["2+2", 4]]
    assert read_examples(workbook(Notes=notes, Train=first)) == {1: ("1+1", "2")}
    path = workbook(Train=first, Test=second)
    assert read_examples(path, sheet="test") == read_examples(path, sheet="2") == {1: ("2+2", "4")}
    for sheet, message in [(None, "'Train', 'Test'.*--sheet"), ("Dev", "'Dev' matches none of 1 'Train'")]:
        with pytest.raises(RuleboundError, match=message):
            read_examples(path, sheet=sheet)


def test_a_damaged_workbook_is_refused(workbook):
    path = workbook(Sums=[["1+1", 2]])
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(RuleboundError, match="cannot read the workbook"):
        read_examples(path)


def test_eval_reads_a_sheet(workbook, adder_folder, command):
    path = workbook(Other=[["1+1", 3]], Sums=[["653+49", 702], ["1+2", 3]])
    outcome = command("eval", adder_folder, "--data", path, "--sheet", "Sums", "--json")
    assert json.loads(outcome.out)["splits"]["data"] == {"exact_match": 1, "count": 2}
