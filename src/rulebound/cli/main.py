"""The `rulebound` command: its subcommands, and how errors become exit codes."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from typing import Annotated, NoReturn

import typer

from rulebound.cli import (
    bench,
    certify,
    compare,
    data,
    evaluate,
    explain,
    export,
    fill,
    predict,
    pretrained,
    psl,
    report,
    reproduce,
    sweep,
    tasks,
    train,
)
from rulebound.cli.output import note
from rulebound.errors import RuleboundError, RuleboundWarning
from rulebound.progress import show_progress
from rulebound.version import __version__

_OBJECTS_PER_COLLECTION = 200_000  # new objects between searches for garbage: a handful of searches while torch loads

app = typer.Typer(
    help="Transformers that follow rules beyond their training data, with evidence.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("train")(train.train)
# An input may begin with a minus sign, so this command has no option of one letter.
app.command("predict", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})(
    predict.predict
)
app.command("fill")(fill.fill)
app.command("eval")(evaluate.evaluate)
app.command("explain")(explain.explain)
app.command("certify")(certify.certify)
app.command("report")(report.report)
app.command("tasks")(tasks.tasks)
app.command("data")(data.data)
app.command("reproduce")(reproduce.reproduce)
app.command("sweep")(sweep.sweep)
app.command("compare")(compare.compare)
app.command("export")(export.export)
app.command("bench")(bench.bench)
app.command("audit")(pretrained.audit)
app.command("repair")(pretrained.repair)
app.add_typer(psl.app, name="psl")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rulebound {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run the command. SIGPIPE stays ignored meanwhile, or a write to a dead worker's pipe would end a whole sweep."""
    if arguments is None:
        # Importing torch makes a million objects that never die. Searching them for garbage costs two seconds.
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        atexit.register(gc.freeze)
    try:
        try:
            _run(arguments)
        finally:
            if sys.stdout is not None:
                sys.stdout.flush()
    except BrokenPipeError:
        _end_unread(arguments)
    except SystemExit as ending:
        # typer and rich turn a broken pipe into exit code 1, which here means that a check said no.
        if isinstance(ending.__context__, BrokenPipeError):
            _end_unread(arguments)
        raise
    except OSError as error:
        note(f"error: standard output: {error.strerror}.")
        sys.stdout = None  # or Python would try the same flush again as it ends
        sys.exit(2)


def _end_unread(arguments: list[str] | None) -> NoReturn:
    """End quietly when nobody reads the output any more, as other commands do under `| head`."""
    if arguments is None and hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.raise_signal(signal.SIGPIPE)
    sys.exit(141)


def _run(arguments: list[str] | None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe or a file gets UTF-8 whatever the locale, so that no character of an answer is replaced.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    try:
        with show_progress(), warnings.catch_warnings():
            warnings.simplefilter("always", RuleboundWarning)
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            app(arguments, prog_name="rulebound")
    except RuleboundError as error:
        note(f"error: {error}")
        sys.exit(2)
    except OSError as error:
        place = (
            f"{os.fsdecode(error.filename)[:200]}: " if isinstance(error.filename, str | bytes | os.PathLike) else ""
        )
        note(f"error: {place}{error.strerror or error}.")
        sys.exit(2)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "allocate" not in str(error):
            raise
        note("error: out of memory. Use a smaller model, batch or input.")
        sys.exit(2)
