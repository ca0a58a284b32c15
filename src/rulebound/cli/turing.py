from typing import Annotated

import typer

from rulebound.cli.output import say
from rulebound.errors import RuleboundError, quote
from rulebound.psl.turing import CONSTRUCTIONS, TuringMachine


def turing(
    table: Annotated[
        str,
        typer.Argument(
            metavar="TABLE", help="A file with rows 'state read next write L|R', or compact notation: 1RB1LB_1LA1RH."
        ),
    ],
    to: Annotated[str, typer.Option(help="fixed prints a program; universal prints a prompt for turing-universal.")],
    tape: Annotated[
        str | None, typer.Option(help="For universal: the squares, with spaces between. [default: one blank]")
    ] = None,
) -> None:
    """Turn a Turing machine's table into a PSL program, or into a prompt."""
    if to not in CONSTRUCTIONS:
        raise RuleboundError(f"--to must be fixed or universal, not {quote(to)}.")
    if to == "fixed" and tape is not None:
        raise RuleboundError("--tape is for --to universal. A fixed program takes its tape as the prompt of `psl run`.")
    machine = TuringMachine.read(table)
    say(machine.fixed_source().rstrip() if to == "fixed" else machine.universal_prompt(tape or ""))
