"""The inner loops of `walks.py`, compiled. The arrays are:

- `symbols`: all tapes and outputs, end to end, and then room for a copy of any tape.
- `rows`: for each row, where what is left of its tape and of its output begin and end, and a hash of that tape.
- `entries`: what a state remembers for the rest of a tape, or an edge. The first holds their number.
- `slots`: an index of the entries by their keys, with linear probing.
- `brackets`: for each plain column, its place among the opening ones from 1, or -1 if it closes. Last, how many open.

Rests count as equal if their hashes of 64 bits are. A collision is as rare as one in a billion searches, and could only
mislead the search, since its result is held against the rows.
"""

from typing import Any

import numpy as np
from numpy import ndarray, uint64

from rulebound.compiling import compiled
from rulebound.rules.transducer.search.stores import MARK
from rulebound.rules.transducer.search.walks import FEWEST_VOTERS, PENALTY

TAPE, TAPE_END, OUTPUT, OUTPUT_END, _HASH, ROW_FIELDS = range(6)
_KEY, _START, _END, _VOTES, ENTRY_FIELDS = range(5)
_TARGET = _SLOT = _VOTES  # an edge has no votes, nor has an entry that is only tried

_ODD = 0x2545F4914F6CDD1D  # its multiples differ in many bits

_compiled = compiled(forceinline=True)
int64: Any = np.int64  # an argument of any other type would have its function compiled once more


@_compiled
def _mixed(high: int, low: int) -> int:
    """A hash of two numbers of 32 bits, by SplitMix64's final mixing."""
    bits = uint64((high << 32) + low) + uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int64(bits ^ (bits >> uint64(31)))


@_compiled
def _hash(symbols: ndarray, start: int, end: int) -> int:
    """One term for each symbol and its distance from the end, so that a step or a mark changes only one."""
    terms = 0
    for place in range(start, end):
        terms ^= _mixed(end - place, int64(symbols[place]))
    return terms


@_compiled
def _memory_key(state: int, rest: int) -> int:
    return rest ^ ((state + 1) * _ODD)


@_compiled
def _edge_key(state: int, column: int) -> int:
    return _mixed(-1 - state, column)


@_compiled
def _slot(entries: ndarray, slots: ndarray, key: int) -> int:
    """Where the key is, or would go."""
    slot = key & (len(slots) - 1)
    while slots[slot] and entries[slots[slot], _KEY] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@_compiled
def _enter(entries: ndarray, slots: ndarray, slot: int, key: int, start: int, end: int, votes: int) -> None:
    entries[0, 0] += 1
    slots[slot] = entry = entries[0, 0]
    entries[entry, _KEY], entries[entry, _START], entries[entry, _END], entries[entry, _VOTES] = key, start, end, votes


@_compiled
def _begins_with(symbols: ndarray, at: int, limit: int, start: int, end: int) -> bool:
    """Whether `symbols[at:limit]` begins with `symbols[start:end]`."""
    if end - start > limit - at:
        return False
    while start < end and symbols[at] == symbols[start]:
        at, start = at + 1, start + 1
    return start == end


@_compiled
def _is_remembered(symbols: ndarray, at: int, limit: int, entries: ndarray, entry: int) -> bool:
    start, end = entries[entry, _START], entries[entry, _END]
    return end - start == limit - at and _begins_with(symbols, at, limit, start, end)


@_compiled
def _is_among(symbol: int, symbols: ndarray) -> bool:
    found = False
    for other in symbols:
        found |= other == symbol
    return found


@_compiled
def _open(symbols: ndarray, brackets: ndarray, state: int, start: int, end: int) -> int:
    """If the first symbol opens, mark the one that closes it, as `StackStore.opened` does. Gives the hash's change."""
    if symbols[start] >= MARK or brackets[symbols[start]] <= 0:
        return 0
    depth = 0
    for place in range(start, end):
        plain = int64(symbols[place])
        if plain < MARK and brackets[plain]:
            depth += 1 if brackets[plain] > 0 else -1
        if not depth:
            marked = plain + MARK * (state * brackets[MARK] + brackets[symbols[start]])
            symbols[place] = marked
            return _mixed(end - place, plain) ^ _mixed(end - place, marked)
    return 0


@_compiled
def hash_tapes(symbols: ndarray, rows: ndarray) -> None:
    for row in range(len(rows)):
        rows[row, _HASH] = _hash(symbols, rows[row, TAPE], rows[row, TAPE_END])


@_compiled
def most_steps(rows: ndarray, chosen: ndarray) -> int:
    steps = 0
    for row in chosen:
        steps += rows[row, TAPE_END] - rows[row, TAPE] + 1
    return steps


@_compiled
def index(entries: ndarray, slots: ndarray) -> None:
    for entry in range(1, entries[0, 0] + 1):
        slots[_slot(entries, slots, entries[entry, _KEY])] = entry


@_compiled
def add_edge(entries: ndarray, slots: ndarray, state: int, column: int, start: int, end: int, target: int) -> None:
    key = _edge_key(state, column)
    _enter(entries, slots, _slot(entries, slots, key), key, start, end, target)


@_compiled
def remembered(entries: ndarray, slots: ndarray, state: int, rest: ndarray) -> tuple[int, int]:
    entry = slots[_slot(entries, slots, _memory_key(state, _hash(rest, int64(0), len(rest))))]
    return (entries[entry, _START], entries[entry, _END]) if entry else (-1, -1)


@_compiled
def common(symbols: ndarray, rows: ndarray, chosen: ndarray, tolerance: float, limit: int) -> tuple[int, int]:
    """Where some row has what enough of the outputs begin with. Those that differ are taken out of `chosen`.

    With a tolerance below a quarter, enough are more than half, so Boyer and Moore's vote finds their symbol.
    """
    count = len(chosen)
    needed = count - 1 - tolerance * count if tolerance and count >= FEWEST_VOTERS else count
    for size in range(limit):
        symbol = lead = 0
        for number in range(count):
            own = _output_symbol(symbols, rows, chosen[number], size)
            symbol = symbol if lead else own
            lead += 1 if own == symbol else -1
        first, agreeing = rows[chosen[0], OUTPUT], 0
        for number in range(count):
            if _output_symbol(symbols, rows, chosen[number], size) == symbol:
                chosen[agreeing] = chosen[number]
                agreeing += 1
        if symbol < 0 or agreeing < needed:
            return first, first + size
        count = agreeing
    return rows[chosen[0], OUTPUT], rows[chosen[0], OUTPUT] + limit


@_compiled
def _output_symbol(symbols: ndarray, rows: ndarray, row: int, place: int) -> int:
    return symbols[rows[row, OUTPUT] + place] if rows[row, OUTPUT] + place < rows[row, OUTPUT_END] else -1


@_compiled
def push(
    symbols: ndarray,
    rows: ndarray,
    entries: ndarray,
    slots: ndarray,
    brackets: ndarray,
    ends: ndarray,
    chosen: ndarray,
    first_state: int,
    start: int,
    end: int,
    is_tolerant: bool,
    stops: ndarray,
) -> tuple[int, bool]:
    """Run on the rows whose outputs begin with `symbols[start:end]`. `stops` gets the edge at which each waits."""
    work, failed = 0, False
    for number in range(len(chosen)):
        row, state = chosen[number], first_state
        tape, tape_end, output, output_end = (
            rows[row, TAPE],
            rows[row, TAPE_END],
            rows[row, OUTPUT],
            rows[row, OUTPUT_END],
        )
        if not _begins_with(symbols, output, output_end, start, end):
            continue
        output, rest = output + end - start, rows[row, _HASH]
        while True:
            work += 1
            slot = _slot(entries, slots, _memory_key(state, rest))
            entry = int64(slots[slot])
            if not entry:
                _enter(entries, slots, slot, _memory_key(state, rest), output, output_end, int64(1))
            elif not is_tolerant:
                failed |= not _is_remembered(symbols, output, output_end, entries, entry)
                break
            else:
                if not entries[entry, _VOTES]:
                    entries[entry, _START], entries[entry, _END] = output, output_end
                entries[entry, _VOTES] += 1 if _is_remembered(symbols, output, output_end, entries, entry) else -1
            if tape == tape_end or (tape + 1 == tape_end and _is_among(symbols[tape], ends)):
                break
            column = int64(symbols[tape])
            rest ^= _open(symbols, brackets, state, tape, tape_end) ^ _mixed(tape_end - tape, column)
            tape += 1
            edge = slots[_slot(entries, slots, _edge_key(state, column))]
            if not edge:
                stops[0, number], stops[1, number] = state, column
                rows[row, TAPE], rows[row, OUTPUT], rows[row, _HASH] = tape, output, rest
                break
            if not _begins_with(symbols, output, output_end, entries[edge, _START], entries[edge, _END]):
                failed |= not is_tolerant
                break
            state, output = entries[edge, _TARGET], output + entries[edge, _END] - entries[edge, _START]
    return work, failed


@_compiled
def weigh(
    symbols: ndarray,
    rows: ndarray,
    entries: ndarray,
    slots: ndarray,
    brackets: ndarray,
    chosen: ndarray,
    state: int,
    column: int,
    start: int,
    least: int,
    tolerance: float,
    scores: ndarray,
) -> int:
    """Fill `scores` with the evidence for each length written and each target, and give the work."""
    work, known = 0, entries[0, 0]
    for size in range(least, least + len(scores)):
        for target in range(scores.shape[1]):
            add_edge(entries, slots, state, column, start, start + size, target)
            evidence = right = wrong = 0
            for row in chosen:
                gain, steps = _foretold(symbols, rows, entries, slots, brackets, row, target, start, start + size)
                work += steps
                if gain >= 0:
                    evidence, right = evidence + gain, right + (gain > 0)
                    continue
                wrong += 1
                if not tolerance or wrong > 3 + 2 * tolerance * right:
                    break
            for entry in range(known + 2, entries[0, 0] + 1):
                slots[entries[entry, _SLOT]] = 0
            slots[_slot(entries, slots, _edge_key(state, column))] = 0
            entries[0, 0] = known
            contradicts = wrong > 0 and (not tolerance or wrong > 1 + tolerance * right + np.sqrt(tolerance * right))
            scores[size - least, target] = -1 if contradicts else max(0, evidence - PENALTY * wrong)
    return work + 2 * scores.size


@_compiled
def _foretold(
    symbols: ndarray,
    rows: ndarray,
    entries: ndarray,
    slots: ndarray,
    brackets: ndarray,
    row: int,
    state: int,
    start: int,
    end: int,
) -> tuple[int, int]:
    """What one row adds to the evidence, or -1 if it contradicts the transducer; and its steps."""
    tape, tape_end, output, output_end = rows[row, TAPE], rows[row, TAPE_END], rows[row, OUTPUT], rows[row, OUTPUT_END]
    if not _begins_with(symbols, output, output_end, start, end):
        return -1, 0
    output, rest, gain, steps = output + end - start, rows[row, _HASH], 0, 0
    if brackets[MARK]:  # marks are tried on a copy, at the end of `symbols`
        length = tape_end - tape
        for place in range(length):
            symbols[len(symbols) - length + place] = symbols[tape + place]
        tape, tape_end = len(symbols) - length, len(symbols)
    while True:
        steps += 1
        slot = _slot(entries, slots, _memory_key(state, rest))
        entry = int64(slots[slot])
        if entry:
            fits = _is_remembered(symbols, output, output_end, entries, entry)
            return gain + 1 + min(output_end - output, 3) if fits else -1, steps
        _enter(entries, slots, slot, _memory_key(state, rest), output, output_end, slot)
        edge = slots[_slot(entries, slots, _edge_key(state, int64(symbols[tape])))] if tape < tape_end else 0
        if not edge:
            return gain, steps
        if not _begins_with(symbols, output, output_end, entries[edge, _START], entries[edge, _END]):
            return -1, steps
        rest ^= _open(symbols, brackets, state, tape, tape_end) ^ _mixed(tape_end - tape, int64(symbols[tape]))
        size = entries[edge, _END] - entries[edge, _START]
        state, tape, output, gain = entries[edge, _TARGET], tape + 1, output + size, gain + size
