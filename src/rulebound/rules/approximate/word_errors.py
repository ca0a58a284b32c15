"""Word error, symbol error and the commonest confusions of some answers."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from rapidfuzz.distance import Levenshtein

from rulebound.rules.approximate.spelling import Spelling
from rulebound.structure.example import Example
from rulebound.structure.format import Symbols

_CONFUSIONS = 10  # the commonest are listed, as many as one reads at a glance


def right_answers(examples: Sequence[Example], spelling: Spelling) -> dict[str, list[Symbols]]:
    """For each input, the symbols of all the outputs that rows give it."""
    answers = defaultdict(list)
    for example in examples:
        answers[example.input].append(spelling.cut(example.output))
    return answers


def nearest(answer: Symbols, rights: Sequence[Symbols]) -> Symbols:
    return min(rights, key=lambda right: Levenshtein.distance(right, answer))


def word_errors(answers: Mapping[str, str], examples: Sequence[Example], spelling: Spelling) -> dict[str, Any]:
    """Each input counts once, and its answer is held against the nearest of its outputs.

    `symbol_error` is the symbols that must be added, removed or replaced, over those of the right answers.
    """
    wrong = symbols = 0
    confusions: Counter[tuple[str, str]] = Counter()
    rights = right_answers(examples, spelling)
    for text, own in rights.items():
        answer = spelling.cut(answers[text])
        right = nearest(answer, own)
        wrong, symbols = wrong + (answer != right), symbols + len(right)
        confusions.update(
            ("" if edit.tag == "insert" else right[edit.src_pos], "" if edit.tag == "delete" else answer[edit.dest_pos])
            for edit in Levenshtein.editops(right, answer)
        )
    return {
        "exact_match": (len(rights) - wrong) / len(rights),
        "word_error": wrong / len(rights),
        "symbol_error": confusions.total() / max(1, symbols),
        "count": len(rights),
        "confusions": [
            {"expected": expected, "written": written, "count": count}
            for (expected, written), count in confusions.most_common(_CONFUSIONS)
        ],
    }
