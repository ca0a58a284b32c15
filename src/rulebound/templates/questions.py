"""Which unanswered rows to ask about."""

import re
from collections import defaultdict
from collections.abc import Sequence

MOST_QUESTIONS = 3  # few enough to answer at once; the next round asks about what they left open
_PARTICULARS = re.compile(r"(?<=writes )'.*?'(?=:)|(?<=answers )['\"].*|\d+(?:\.\d+)?%")


def best_questions(doubts: Sequence[str | None]) -> list[int]:
    """The places of a few rows whose doubts are shared by the most others, so that their answers settle most."""
    groups: dict[str, list[int]] = defaultdict(list)
    for place, doubt in enumerate(doubts):
        if doubt is not None:
            groups[doubt].append(place)
    alike: dict[str, list[int]] = defaultdict(list)
    for doubt, places in groups.items():
        alike[_PARTICULARS.sub("", doubt)] += places
    largest = sorted(alike.values(), key=len, reverse=True)
    # A new shape takes two rows to settle, so spare questions go to a second row of each.
    ranked = [places[turn] for turn in range(2) for places in largest if turn < len(places)]
    return sorted(ranked[:MOST_QUESTIONS])
