from pathlib import Path
from typing import Annotated

import typer

import rulebound
from rulebound.cli.options import AsJson, Delimiter, Header, InputColumn, OutputColumn, Sheet, one_column
from rulebound.cli.output import say, say_json, say_table
from rulebound.errors import NoRuleError


def fill(
    source: Annotated[Path, typer.Argument(metavar="SHEET", help="A CSV file or a workbook. It is never changed.")],
    out: Annotated[Path, typer.Option(help="The copy to write: a .csv, .tsv or .xlsx file.")],
    input_column: InputColumn = None,
    output_column: OutputColumn = None,
    run: Annotated[Path | None, typer.Option(help="Answer with this run, and learn nothing from the sheet.")] = None,
    guess: Annotated[bool, typer.Option("--guess", help="Fill the cells that are in doubt, too.")] = False,
    approximate: Annotated[bool, typer.Option("--approximate", help="For a column with no exact rule.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file at --out.")] = False,
    delimiter: Delimiter = None,
    header: Header = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
) -> None:
    """Fill a column's empty cells from the rows that have an answer. If a doubted cell stays empty, exit with 1."""
    try:
        result = rulebound.fill(
            source,
            out=out,
            input_column=input_column,
            output_column=one_column(output_column, "--output-column"),
            run=run,
            guess=guess,
            approximate=approximate,
            overwrite=overwrite,
            delimiter=delimiter,
            header=header,
            sheet_name=sheet,
        )
    except NoRuleError as error:
        if as_json:
            say_json({"out": None, "verdict": "refused", "reason": str(error)})
        else:
            say(f"Nothing was written. {error}")
        raise typer.Exit(1) from None
    if as_json:
        say_json(result)
    else:
        for line in result["words"]:
            say(line)
        counts = "Cells filled: {filled:,}. Left empty: {withheld:,}. In doubt: {doubted:,}.".format_map(result)
        say(f"\n{counts} Written to {result['out']}.")
        if result["questions"]:
            say("\nThe answers to these rows would settle most. Type them in, and run fill again.")
            say_table(
                ["row", "input", "doubt"],
                ([one["row"], " | ".join(one["input"]), one["doubt"]] for one in result["questions"]),
            )
    if result["withheld"]:
        raise typer.Exit(1)
