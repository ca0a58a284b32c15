"""An approximate rule as tables and as the blocks of a report."""

from collections.abc import Sequence
from typing import Any
from unicodedata import category

from rulebound.blocks import Block, Cell, Code, Facts, Panels, Table, Text, percent
from rulebound.rules.approximate.task import ApproximateTask
from rulebound.rules.shared.verdict import Approximated, Mistake

_NOTHING = "(nothing)"
_MAX_LINES = 30  # of a table on the page, where three stand side by side


def _visible(symbol: str) -> str:
    """A combining mark is shown on a dotted circle, and a space as an open box."""
    base = "\N{DOTTED CIRCLE}" if category(symbol[0]).startswith("M") else ""
    return base + symbol.replace(" ", "\N{OPEN BOX}")


def _written(chunk: str) -> str:
    """Spaces between symbols stay as they are."""
    return _visible(chunk[0]) + chunk[1:] if chunk else _NOTHING


def approximate_tables(found: Approximated) -> list[Table]:
    """What input symbols write, which output symbols are confused, and how well the confidence holds."""
    chunks = [
        [_visible(symbol), ", ".join(f"{_written(chunk)} ({count:,})" for chunk, count in written)]
        for symbol, written in found.chunks.items()
    ]
    confusions = [
        [_visible(one.expected or _NOTHING), _visible(one.written or _NOTHING), one.count] for one in found.confusions
    ]
    bands = [
        [f"{band.low:.0%} to {band.high:.0%}", band.count, f"{band.confidence:.0%}", f"{band.right:.0%}"]
        for band in found.bands
    ]
    tables = [
        Table("What each input symbol writes most often", ("symbol", "writes (times)"), chunks),
        Table("Commonest confusions on held-out rows", ("expected", "written", "times"), confusions),
        Table("Confidence on held-out rows", ("confidence", "answers", "mean", "right"), bands),
    ]
    return [table for table in tables if table.rows]


def describe_held_out(found: Approximated) -> list[Block]:
    shares = {
        "Word error": found.held_out["word_error"],
        "Symbol error": found.held_out["symbol_error"],
        "Doubted": found.doubted,
        "Doubt below a confidence of": found.threshold,
    }
    note = [
        "Each of these inputs was answered by models that did not train on it. The same inputs stopped training and "
        "set the confidence, so score a separate file with ",
        Code("rulebound eval --data"),
        " before you publish a figure. Nothing is proved of this model.",
    ]
    return [Facts({name: percent(share) for name, share in shares.items()}), Text(note, "note")]


def describe_approximation(found: Approximated, words: Sequence[str]) -> list[Block]:
    tables = [table.listing(f"{table.title} table", _MAX_LINES) for table in approximate_tables(found)]
    blocks: list[Block] = [*map(Text, words), Panels(tables)]
    if found.mistakes:
        key = f"The first {len(found.mistakes)} among the held-out inputs."
        if any(mistake.predicted_chunks for mistake in found.mistakes):
            key += " Under each input symbol stands what it writes. Differences are shaded."
        blocks += [Text("Wrong answers", "heading"), Text(key), Panels(list(map(_mistake, found.mistakes)))]
    return blocks


def _mistake(row: Mistake) -> Table:
    lines: list[list[Any]] = [["input", *map(Code, map(_visible, row.symbols)), ""]] if row.predicted_chunks else []
    for name, text, chunks in (
        ("yours", row.output, row.output_chunks),
        ("model", row.predicted, row.predicted_chunks),
    ):
        pairs = zip(chunks, row.output_chunks or chunks, strict=True) if chunks else [(text, text)]
        lines.append([name, *(Cell(Code(chunk), style="" if chunk == right else "seen") for chunk, right in pairs)])
    title = [Code(row.input), f": confidence {percent(row.confidence)}, {'doubted' if row.doubted else 'not doubted'}"]
    return Table(title, lines[0], lines[1:], name="mistakes", style="alignment", form="sideways")


def given_away(task: ApproximateTask) -> str:
    told = "This model reads plain text, and is not told which symbols belong together."
    if task.layout.points:
        told = (
            "The alignment of the training rows was learned by counting; gradient descent did not find it. The model "
            "decides when its pointer moves, and must pass the whole input before it may stop."
        )
    if task.layout.surroundings:
        told += (
            " The layout tells it the symbol under the pointer, the nearest vowels, and how many syllables lie on each "
            "side."
        )
    return f"{told} Answers come from the weights by beam search. A limit on their length is computed from the prompt."
