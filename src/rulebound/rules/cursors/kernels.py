"""The walk of `nn/cursors.py` as compiled loops, over rows without padding. Only training imports this file.

A step of that walk is many small operations, on which torch spends most of its time dispatching. Here the innermost
loop is always over the cursors, so that it runs on the processor's vectors. The axes are:

    tokens (position), answers (query), prompt_starts and answer_starts (row + 1),
    start and landing (position, cursor), moves (position, state, move, cursor),
    turns (position, state, next state, cursor), after_token (token, state, next state, cursor),
    evidence (token, symbol, state, cursor), reads (query, symbol, state, cursor),
    at (query and position of its row, state, cursor)

The chance of a next state is `turns` times `after_token`, normalised.
"""

import numpy as np
from numpy import float32, ndarray

from rulebound.compiling import compiled
from rulebound.nn.cursors import JUMP, REACH

_compiled = compiled(allocates=True, fastmath=True)
_SLOTS = 2 * REACH + 1
_TINY = 1e-20  # keeps a sum of vanishing weights from being 0


@_compiled
def walk(
    rows: tuple[ndarray, ndarray, ndarray, ndarray],
    tables: tuple[ndarray, ndarray, ndarray, ndarray, ndarray, ndarray],
    reads: ndarray,
    at: ndarray,
) -> None:
    """Fill `at` and `reads`, which begin as zeros."""
    tokens, prompt_starts, answers, answer_starts = rows
    start, landing, turns, after_token, moves, evidence = tables
    _, states, _, count = turns.shape
    total, scale = np.empty(count, float32), np.empty(count, float32)
    turned, jumping = np.empty((states, count), float32), np.empty((states, count), float32)
    now = 0
    for row in range(len(prompt_starts) - 1):
        first, length = prompt_starts[row], prompt_starts[row + 1] - prompt_starts[row]
        for n in range(length):
            for c in range(count):
                at[now + n, 0, c] = start[first + n, c]
        for query in range(answer_starts[row], answer_starts[row + 1]):
            token, later = answers[query], now + length
            total[:] = _TINY
            for n in range(length):
                symbol = tokens[first + n]
                for s in range(states):
                    for c in range(count):
                        reads[query, symbol, s, c] += at[now + n, s, c]
                        total[c] += at[now + n, s, c] * evidence[token, symbol, s, c]
            if query < answer_starts[row + 1] - 1:
                jumping[:] = 0
                for n in range(length):
                    place, symbol = first + n, tokens[first + n]
                    turned[:] = 0
                    for s in range(states):
                        scale[:] = 0
                        for z in range(states):
                            for c in range(count):
                                scale[c] += turns[place, s, z, c] * after_token[token, s, z, c]
                        for c in range(count):
                            scale[c] = at[now + n, s, c] * evidence[token, symbol, s, c] / total[c] / scale[c]
                        for z in range(states):
                            for c in range(count):
                                turned[z, c] += scale[c] * turns[place, s, z, c] * after_token[token, s, z, c]
                    for z in range(states):
                        for move in range(JUMP):
                            target = later + min(max(n + move - REACH, 0), length - 1)
                            for c in range(count):
                                at[target, z, c] += turned[z, c] * moves[place, z, move, c]
                        for c in range(count):
                            jumping[z, c] += turned[z, c] * moves[place, z, JUMP, c]
                for n in range(length):
                    for z in range(states):
                        for c in range(count):
                            at[later + n, z, c] += jumping[z, c] * landing[first + n, c]
            now = later


@_compiled
def walk_back(
    rows: tuple[ndarray, ndarray, ndarray, ndarray],
    tables: tuple[ndarray, ndarray, ndarray, ndarray, ndarray, ndarray],
    at: ndarray,
    of_reads: ndarray,
    gradients: tuple[ndarray, ndarray, ndarray, ndarray, ndarray, ndarray],
) -> None:
    """Fill the tables' `gradients`. Those of `turns` and `after_token` are with respect to their logarithms."""
    tokens, prompt_starts, answers, answer_starts = rows
    _, landing, turns, after_token, moves, evidence = tables
    of_start, of_landing, of_turns, of_after_token, of_moves, of_evidence = gradients
    _, states, _, count = turns.shape
    total, mean, summed = np.empty(count, float32), np.empty(count, float32), np.empty(count, float32)
    weighed, chances = np.empty((states, count), float32), np.empty((states, states, count), float32)
    turned, of_turned = np.empty_like(weighed), np.empty_like(weighed)
    jumping, of_jumping = np.empty_like(weighed), np.empty_like(weighed)
    now = len(at)
    for row in range(len(prompt_starts) - 2, -1, -1):
        first, length = prompt_starts[row], prompt_starts[row + 1] - prompt_starts[row]
        of_at, of_weighed = np.zeros((length, states, count), float32), np.empty((length, states, count), float32)
        for query in range(answer_starts[row + 1] - 1, answer_starts[row] - 1, -1):
            token, now = answers[query], now - length
            if query < answer_starts[row + 1] - 1:
                total[:], mean[:], jumping[:], of_jumping[:] = _TINY, 0, 0, 0
                for n in range(length):
                    symbol = tokens[first + n]
                    for s in range(states):
                        for c in range(count):
                            total[c] += at[now + n, s, c] * evidence[token, symbol, s, c]
                            of_jumping[s, c] += of_at[n, s, c] * landing[first + n, c]
                for n in range(length):
                    place, symbol = first + n, tokens[first + n]
                    turned[:] = 0
                    for s in range(states):
                        summed[:] = 0
                        for z in range(states):
                            for c in range(count):
                                summed[c] += turns[place, s, z, c] * after_token[token, s, z, c]
                        for c in range(count):
                            summed[c] = float32(1) / summed[c]
                            weighed[s, c] = at[now + n, s, c] * evidence[token, symbol, s, c] / total[c]
                        for z in range(states):
                            for c in range(count):
                                chances[s, z, c] = turns[place, s, z, c] * after_token[token, s, z, c] * summed[c]
                                turned[z, c] += weighed[s, c] * chances[s, z, c]
                    for z in range(states):
                        for c in range(count):
                            jumping[z, c] += turned[z, c] * moves[place, z, JUMP, c]
                            of_turned[z, c] = of_jumping[z, c] * moves[place, z, JUMP, c]
                            of_moves[place, z, JUMP, c] += of_jumping[z, c] * turned[z, c]
                        for move in range(JUMP):
                            target = min(max(n + move - REACH, 0), length - 1)
                            for c in range(count):
                                of_turned[z, c] += of_at[target, z, c] * moves[place, z, move, c]
                                of_moves[place, z, move, c] += of_at[target, z, c] * turned[z, c]
                    for s in range(states):
                        summed[:] = 0
                        for z in range(states):
                            for c in range(count):
                                summed[c] += of_turned[z, c] * chances[s, z, c]
                        for c in range(count):
                            of_weighed[n, s, c] = summed[c]
                            mean[c] += summed[c] * weighed[s, c]
                        for z in range(states):
                            for c in range(count):
                                of_score = weighed[s, c] * chances[s, z, c] * (of_turned[z, c] - summed[c])
                                of_turns[place, s, z, c] += of_score
                                of_after_token[token, s, z, c] += of_score
                for n in range(length):
                    symbol = tokens[first + n]
                    for s in range(states):
                        for c in range(count):
                            of_landing[first + n, c] += of_at[n, s, c] * jumping[s, c]
                            of_product = (of_weighed[n, s, c] - mean[c]) / total[c]
                            of_at[n, s, c] = of_product * evidence[token, symbol, s, c]
                            of_evidence[token, symbol, s, c] += of_product * at[now + n, s, c]
            for n in range(length):
                symbol = tokens[first + n]
                for s in range(states):
                    for c in range(count):
                        of_at[n, s, c] += of_reads[query, symbol, s, c]
        for n in range(length):
            for c in range(count):
                of_start[first + n, c] = of_at[n, 0, c]


@_compiled
def walk_hard(
    rows: tuple[ndarray, ndarray, ndarray, ndarray], tables: tuple[ndarray, ndarray, ndarray, ndarray], seen: ndarray
) -> None:
    """Fill `seen` (query, head), which begins as -1, with the symbol that each head of hardened cursors reads."""
    tokens, prompt_starts, answers, answer_starts = rows
    around, bias, written, places = tables
    states, choices, count = bias.shape
    near = np.empty((np.diff(prompt_starts).max(), _SLOTS), np.uintp)
    ends, choice_scores = np.empty(2, np.int64), np.empty(choices, float32)
    # With a row of zeros for what lies beyond the prompt, and one cursor's choices side by side.
    vocabulary = around.shape[1]
    own_around = np.zeros((count, states, _SLOTS * (vocabulary + 1), choices), float32)
    own_places = np.zeros((count, 2, _SLOTS * (vocabulary + 1)), float32)
    for slot, token, c in np.ndindex(_SLOTS, vocabulary, count):
        for s, choice in np.ndindex(states, choices):
            own_around[c, s, slot * (vocabulary + 1) + token, choice] = around[slot, token, s, choice, c]
        for end in range(2):
            own_places[c, end, slot * (vocabulary + 1) + token] = places[slot, token, end, c]
    for row in range(len(prompt_starts) - 1):
        first, length = prompt_starts[row], prompt_starts[row + 1] - prompt_starts[row]
        for place in range(length):
            for slot in range(_SLOTS):
                token = tokens[first + place + slot - REACH] if 0 <= place + slot - REACH < length else vocabulary
                near[place, slot] = slot * (vocabulary + 1) + token
        for c in range(count):
            for end in range(2):  # the start, and the landing place
                best = float32(0)
                for place in range(length):
                    score = float32(0)
                    for slot in range(_SLOTS):
                        score += own_places[c, end, near[place, slot]]
                    if place == 0 or score > best:
                        best, ends[end] = score, place
            place, state = ends[0], 0
            for query in range(answer_starts[row], answer_starts[row + 1]):
                seen[query, c * (states + 1) + state] = tokens[first + place]
                if query + 1 == answer_starts[row + 1]:
                    break
                seen[query + 1, c * (states + 1) + states] = tokens[first + place]
                move = 0
                for low, high in ((0, states), (states, choices)):  # the next state, and then its move
                    chosen = low
                    for choice in range(low, high):
                        score = bias[state, choice, c] + (
                            written[answers[query], state, choice, c] if low == 0 else float32(0)
                        )
                        for slot in range(_SLOTS):
                            score += own_around[c, state, near[place, slot], choice]
                        choice_scores[choice] = score
                        chosen = choice if score > choice_scores[chosen] else chosen
                    if low == 0:
                        state = chosen
                    else:
                        move = chosen - states
                place = ends[1] if move == JUMP else min(max(place + move - REACH, 0), length - 1)
