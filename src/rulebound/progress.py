"""Progress on standard error: bars on a terminal, an occasional line elsewhere, nothing unless asked for."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from rulebound.errors import printable
from rulebound.launch import leads

_LINE_EVERY_SECONDS = 10.0  # often enough to show life, and seldom enough for a log
_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def show_progress() -> Iterator[None]:
    """Show the progress of any long work done inside this block."""
    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def announce(text: str) -> None:
    """Say one line, wherever progress is shown."""
    if _display.get() is not None and leads():
        print(printable(text), file=sys.stderr)


@contextmanager
def track(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Announce `total` units of work, and yield the function that counts finished ones."""
    display = _display.get()
    if display is None or not leads() or not total:
        yield lambda amount: None
    elif display.console.is_terminal:
        bar = display.add_task(printable(description), total=total)
        display.start()
        try:
            yield lambda amount: display.advance(bar, amount)
        finally:
            display.remove_task(bar)
            if not display.tasks:
                display.stop()
    else:
        yield _line_printer(description, total)


def _line_printer(description: str, total: int) -> Callable[[int], None]:
    done = 0
    began = printed_at = time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, printed_at
        done += amount
        if time.monotonic() - printed_at >= _LINE_EVERY_SECONDS:
            printed_at = time.monotonic()
            left = timedelta(seconds=round((printed_at - began) * max(0, total - done) / max(1, done)))
            print(f"{printable(description)}: {done / total:.0%}, about {left} left", file=sys.stderr)

    return advance
