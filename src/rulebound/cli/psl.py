from pathlib import Path
from typing import Annotated

import typer

import rulebound
from rulebound import psl
from rulebound.cli.inputs import answer_standard_input
from rulebound.cli.options import AsJson, OverwritePage
from rulebound.cli.output import note, say, say_answer, say_json, say_table
from rulebound.errors import RuleboundError, quote
from rulebound.psl.backends.execution import MAX_NEW_TOKENS, MAX_ROUNDS
from rulebound.psl.ir import STOP
from rulebound.psl.turing import CONSTRUCTIONS

app = typer.Typer(help="Check, run, compile and trace PSL programs.", no_args_is_help=True, rich_markup_mode=None)

Source = Annotated[str, typer.Argument(metavar="PROGRAM", help="A file, a bundled name or a compiled folder.")]
MaxNewTokens = Annotated[int, typer.Option(help="Stop after this many tokens, if no '.' came.")]
MaxRounds = Annotated[int, typer.Option(help="A loop that needs more rounds is an error.")]
MaxLength = Annotated[int | None, typer.Option(help="The most cells that a softmax model takes. [default: 1024]")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is at --out.")]


@app.command("list")
def list_programs(as_json: AsJson = False) -> None:
    """List the bundled programs."""
    if as_json:
        say_json(psl.bundled_programs())
    else:
        say_table(["name", "description"], psl.bundled_programs().items())


@app.command()
def check(program: Source, as_json: AsJson = False) -> None:
    """Report a program's first error, or its warnings."""
    warnings = psl.check(program)
    if as_json:
        say_json({"program": program, "warnings": warnings})
        return
    for warning in warnings:
        say(warning)
    say(f"{program}: no errors, {len(warnings)} {'warning' if len(warnings) == 1 else 'warnings'}.")


@app.command()
def run(
    program: Source,
    prompts: Annotated[
        list[str] | None, typer.Argument(metavar="[PROMPT]...", help="Without any, one a line from standard input.")
    ] = None,
    backend: Annotated[
        str | None, typer.Option(help="engine, dat or softmax. [default: engine, or a folder's own]")
    ] = None,
    max_new_tokens: Annotated[
        int | None,
        typer.Option(help=f"Stop after this many tokens. Without it, {MAX_NEW_TOKENS} tokens and no '.' are an error."),
    ] = None,
    max_rounds: MaxRounds = MAX_ROUNDS,
    max_length: MaxLength = None,
) -> None:
    """Print one continuation per prompt."""
    model = psl.load(program, backend, max_length=max_length)
    limit = MAX_NEW_TOKENS if max_new_tokens is None else max_new_tokens
    withheld: list[str] = []

    def checked(texts: list[str], continuations: list[str]) -> list[str]:
        """A continuation that was cut looks like a whole one, so it is printed only if the limit was asked for."""
        cut = [text for text, one in zip(texts, continuations, strict=True) if not _is_whole(one)]
        if max_new_tokens is not None:
            _note_cuts(cut, len(texts), limit)
            return continuations
        for text in cut:
            note(f"withheld: {quote(text)}: no '{STOP}' came in {limit} tokens. Raise --max-new-tokens.")
        withheld.extend(cut)
        return [one if _is_whole(one) else "" for one in continuations]

    def answer(texts: list[str]) -> list[str]:
        return checked(texts, model.run(texts, max_new_tokens=limit, max_rounds=max_rounds))

    if not prompts:
        answer_standard_input(answer)
    elif len(prompts) == 1:  # an error about a lone prompt does not number it
        say_answer(checked(prompts, [model.run(prompts[0], max_new_tokens=limit, max_rounds=max_rounds)])[0])
    else:
        for line in answer(prompts):
            say_answer(line)
    if withheld:
        raise typer.Exit(1)


def _is_whole(continuation: str) -> bool:
    return continuation.rpartition(" ")[2] == STOP


def _note_cuts(prompts: list[str], count: int, limit: int) -> None:
    if prompts:
        which = "the continuation"
        if count > 1:
            which = f"{len(prompts):,} of {count:,} continuations, first that of {quote(prompts[0])},"
        note(f"warning: {which} stopped at --max-new-tokens {limit}, before any '{STOP}'.")


@app.command("compile")
def compile_program(
    program: Source,
    to: Annotated[str, typer.Option(help="qkvl, dat or softmax.")],
    out: Annotated[Path, typer.Option(help="A file for qkvl, and a folder for the others.")],
    max_length: MaxLength = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a program as QKVL, or as a transformer's weights."""
    if to not in ("qkvl", "dat", "softmax"):
        raise RuleboundError(f"--to must be qkvl, dat or softmax, not {quote(to)}.")
    if to == "qkvl":
        if max_length is not None:
            raise RuleboundError("--max-length is for the softmax back end; qkvl takes any length.")
        psl.write_qkvl(program, out, overwrite=overwrite)
    else:
        model = psl.compile(program, to, max_length=max_length)
        model.save(out, overwrite=overwrite)
        note(model.summary())
    say(str(out))


@app.command()
def trace(
    program: Source,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT")],
    out: Annotated[Path, typer.Option(help="The HTML page to write.")],
    max_new_tokens: MaxNewTokens = MAX_NEW_TOKENS,
    max_rounds: MaxRounds = MAX_ROUNDS,
    overwrite: OverwritePage = False,
) -> None:
    """Write an offline page that steps through every layer of a run."""
    page = rulebound.explore(
        program, prompt, out, max_new_tokens=max_new_tokens, max_rounds=max_rounds, overwrite=overwrite
    )
    say(str(page))


@app.command()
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
    machine = psl.TuringMachine.read(table)
    say(machine.fixed_source().rstrip() if to == "fixed" else machine.universal_prompt(tape or ""))
