"""Whether a field's lengths show that it cannot be longer."""

from collections.abc import Sequence

from rulebound.rules.shared.forms import GROWING_WIDTHS

BOUNDED = "The rows have few lengths, so others will be doubted."
LONG_ROWS = 20  # so many rows must reach a length to vouch for it; a handful could miss what happens there
_CROWDED = 2 / 3  # of the numbers up to 3,999, three quarters have four digits


def looks_bounded(lengths: Sequence[int]) -> bool:
    """Whether there are only a few, as in a fixed format, or most are the longest, as for numbers up to some limit."""
    return len(set(lengths)) < GROWING_WIDTHS or lengths.count(max(lengths)) >= _CROWDED * len(lengths)
