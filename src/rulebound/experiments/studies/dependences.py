"""`reproduce dependences`: which kinds of dependence a pointer with a short window learns, on made-up words."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from rulebound.blocks import Table
from rulebound.discovery.sources import Source
from rulebound.experiments.claim import Options
from rulebound.experiments.studies.trials import (
    learn_source,
    measure_all,
)
from rulebound.structure.example import Example

Syllables = list[tuple[str, str, str]]
"""For each, the consonants before its vowel, the vowel, and the consonants after it."""

_ROWS, _TESTS = 800, 300  # words to learn from, as in the shared task's low-resource languages, and to test on
_SMALL = {"training.members": 2, "training.steps": 300}
_ARMS = {"window alone": {"data.surroundings": False, "positions.scheme": "none"}, "with surroundings": {}}
_NOTE = (
    f"Word error in percent on {_TESTS} new words. Each file has {_ROWS} words of two to six syllables, and each model "
    f"is one pair of members with {_SMALL['training.steps']} steps."
)


def _spelled(word: Syllables) -> str:
    return "".join(map("".join, word))


def _stressed(word: Syllables, *places: int) -> str:
    return _spelled([(a, vowel.upper() if at in places else vowel, b) for at, (a, vowel, b) in enumerate(word)])


def _harmonised(word: Syllables, leaders: list[str]) -> str:
    """A vowel is in capitals if its leader is e or i."""
    return _stressed(word, *(at for at, leader in enumerate(leaders) if leader in ("e", "i")))


_RULES: dict[str, Callable[[Syllables], str]] = {
    "a consonant follows its neighbour": lambda word: _spelled(word).replace("ke", "che").replace("np", "mp"),
    "stress on the third syllable from the end": lambda word: _stressed(word, max(0, len(word) - 3)),
    "stress on every second syllable": lambda word: _stressed(word, *range(0, len(word), 2)),
    "harmony with the vowel before": lambda word: _harmonised(word, ["a", *(vowel for _, vowel, _ in word[:-1])]),
    "harmony with the first vowel": lambda word: _harmonised(word, [word[0][1]] * len(word)),
    "r changes places with its vowel": lambda word: _spelled(
        [(a[:-1], vowel, f"r{b}") if a.endswith("r") else (a, vowel, b) for a, vowel, b in word]
    ),
    "the last syllable moves to the front": lambda word: _spelled([word[-1], *word[:-1]]),
}


def dependences(options: Options) -> list[Table]:
    seeds = options.seeds or [100]
    folders = {(name, seed): options.folder / f"{name.replace(' ', '-')}-{seed}" for name in _RULES for seed in seeds}
    rows = list(measure_all(partial(_try, options), folders, options, list).values())
    return [Table("Kinds of dependence", ("rule", "seed", *_ARMS), rows, _NOTE)]


def _word(random: Random) -> Syllables:
    onsets, codas = [*"ptkbdgmnslv", "tr", "pr", "kl", "st", "str"], ["", "", "", "n", "s", "l", "nt"]
    return [(random.choice(onsets), random.choice("aeiou"), random.choice(codas)) for _ in range(random.randint(2, 6))]


def _try(options: Options, job: tuple[str, int], folder: Path) -> list[Any]:
    name, seed = job
    random = Random(f"{name}/{seed}")
    words = {_spelled(word): word for word in (_word(random) for _ in range(2 * (_ROWS + _TESTS)))}
    rows = [Example(text, _RULES[name](word)) for text, word in words.items()]
    errors = []
    for arm, settings in _ARMS.items():
        own = replace(options, settings={**_SMALL, **settings, **options.settings})
        run = learn_source(Source(rows[:_ROWS], approximate=True), folder / arm.replace(" ", "-"), seed, own)
        errors.append(round(100 * run.task.score(run.model, rows[-_TESTS:])["word_error"], 1))
    return [name, seed, *errors]
