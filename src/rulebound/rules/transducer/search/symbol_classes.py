"""Inferring a transducer on symbol classes (digits, small letters, capitals), which takes fewer rows."""

import string
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, partial

from rulebound.rules.transducer.search.coding import Pair, Table
from rulebound.rules.transducer.search.merging import run_table
from rulebound.rules.transducer.transducer import Column, Edge

_LEAST_VOTES = 3  # rows or letters that must agree; one or two could be wrong labels, or chance
_OTHER_CASE = "the other case"  # no symbol has a space inside it


def class_codes(names: Sequence[Column]) -> dict[int, int]:
    """For `str.translate`: each digit, small letter and capital becomes the first of its class."""
    firsts: dict[object, int] = {}
    return {code: firsts.setdefault(_class_of(name), code) for code, name in enumerate(names)}


def _class_of(name: Column) -> object:
    symbol = name[0]
    return (symbol.isdigit(), symbol.isupper()) if len(name) == len(symbol) == 1 and symbol.isalnum() else name


def with_symbols(table: Table, pairs: Sequence[Pair], classes: dict[int, int]) -> Table:
    """From a transducer on classes to one on symbols, each of which writes what most rows have at that step."""
    votes: dict[tuple[int, str], Counter[str]] = defaultdict(Counter)
    run = cache(partial(run_table, table, 0))
    for tape, output in pairs:
        seen = tape.translate(classes)
        if run(seen) == output.translate(classes):
            state = 0
            for column, of_class in zip((*tape, ""), (*seen, ""), strict=True):
                written, target = table[state][of_class]
                votes[state, column][output[: len(written)]] += 1
                state, output = target, output[len(written) :]
    own: Table = [{} for _ in table]
    for (state, column), counts in votes.items():
        own[state][column] = (counts.most_common(1)[0][0], table[state][column.translate(classes)][1])
    return own


def by_majority(pairs: Sequence[Pair]) -> list[Pair]:
    """Each tape that several rows have, with the output that most of them give it."""
    tapes = Counter(tape for tape, _ in pairs)
    return [pair for pair, count in Counter(pairs).items() if count >= _LEAST_VOTES and 2 * count > tapes[pair[0]]]


def treats_classes_alike(edges: Sequence[Edge]) -> bool:
    """Whether in each state all symbols of a class do the same, such as being copied. The rule is then that small."""
    acts = {(edge.state, edge.reads and _class_of(edge.reads), _deeds(edge), edge.target) for edge in edges}
    return len(acts) == len({act[:2] for act in acts})


def with_other_cases(edges: Sequence[Edge]) -> list[Edge]:
    """The edges, and where all letters of a class change their case alike, a guess that the missing ones do too."""
    by_class: dict[tuple[int, object], list[Edge]] = defaultdict(list)
    for edge in edges:
        if edge.reads:
            by_class[edge.state, _class_of(edge.reads)].append(edge)
    letters = sorted({*string.ascii_letters, *(edge.reads[0] for edge in edges if edge.reads)})
    guesses = []
    for (state, symbol_class), own in by_class.items():
        (deeds, target), *others = {(_deeds(edge), edge.target) for edge in own}
        if _OTHER_CASE in deeds and not others and len(own) >= _LEAST_VOTES:
            missing = [
                one
                for one in letters
                if _class_of((one,)) == symbol_class and all(edge.reads != (one,) for edge in own)
            ]
            for letter in (letter for letter in missing if len(letter.swapcase()) == 1):
                writes = tuple(letter.swapcase() if deed == _OTHER_CASE else deed for deed in deeds)
                guesses.append(Edge(state, (letter,), writes, target))
    return [*edges, *guesses]


def _deeds(edge: Edge) -> tuple[str | None, ...]:
    """What an edge writes, with one name for the letter that it reads in the other case."""
    other = edge.reads[0].swapcase() if edge.reads and len(edge.reads) == 1 else ""
    return tuple(_OTHER_CASE if symbol == other else symbol for symbol in edge.writes)
