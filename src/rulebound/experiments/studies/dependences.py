"""`reproduce dependences`: which kinds of dependence a pointer with a short window learns, on made-up words."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

from rulebound.blocks import Table
from rulebound.discovery.pipeline import learn
from rulebound.discovery.sources import Source
from rulebound.experiments.claim import Options
from rulebound.experiments.studies.discovery import remembered
from rulebound.structure.example import Example
from rulebound.sweeps.workers import run_all
from rulebound.training.recipe import DEFAULT

Syllables = list[tuple[str, str, str]]
"""For each, the consonants before its vowel, the vowel, and the consonants after it."""

_ROWS, _TESTS = 800, 300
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
    jobs = [(name, seed) for name in _RULES for seed in options.seeds or [100]]
    rows = run_all(partial(_try, options), jobs, options.jobs)
    return [Table("Kinds of dependence", ("rule", "seed", *_ARMS), rows, _NOTE)]


def _word(random: Random) -> Syllables:
    onsets, codas = [*"ptkbdgmnslv", "tr", "pr", "kl", "st", "str"], ["", "", "", "n", "s", "l", "nt"]
    return [(random.choice(onsets), random.choice("aeiou"), random.choice(codas)) for _ in range(random.randint(2, 6))]


def _try(options: Options, job: tuple[str, int]) -> list[Any]:
    name, seed = job
    folder = options.folder / f"{name.replace(' ', '-')}-{seed}"

    def measure() -> list[Any]:
        random = Random(f"{name}/{seed}")
        words = {_spelled(word): word for word in (_word(random) for _ in range(2 * (_ROWS + _TESTS)))}
        rows = [Example(text, _RULES[name](word)) for text, word in words.items()]
        errors = []
        for arm, settings in _ARMS.items():
            source = Source(rows[:_ROWS], approximate=True)
            request = source.request(DEFAULT, {**_SMALL, **settings, **options.settings}, seed, options.device)
            run = learn(request, folder / arm.replace(" ", "-"), resume=True, overwrite=False)
            errors.append(round(100 * run.task.score(run.model, rows[-_TESTS:])["word_error"], 1))
        return [name, seed, *errors]

    return remembered(folder, options, measure, list)
