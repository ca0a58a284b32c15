"""Answering many inputs at once, so that a refused one costs only its own answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from rulebound.errors import InputError

Result = TypeVar("Result")

# After a refusal its batch is read again. Batches this small keep that cheap even if most inputs are refused.
_RETRIED_AT_ONCE = 256


@dataclass(frozen=True)
class Outcome(Generic[Result]):
    """What became of one input: its `result`, or None and the reason for its `refusal`."""

    place: str
    text: str
    result: Result | None
    refusal: str = ""

    @property
    def is_bad(self) -> bool:
        """A blank line that cannot be answered is only a gap in a column."""
        return self.result is None and bool(self.text.strip())


def answer_each(answer: Callable[[list[str]], Sequence[Result]], inputs: Mapping[str, str]) -> list[Outcome[Result]]:
    """The outcomes of `inputs`, which are texts by their place, in order."""
    results: dict[str, Result] = {}
    refusals: dict[str, str] = {}
    batches = [list(inputs)]
    while batches:
        places = [place for place in batches.pop() if inputs[place] not in refusals]
        try:
            results.update(zip(places, answer([inputs[place] for place in places]) if places else (), strict=True))
        except InputError as error:
            refusals[inputs[places[error.index]]] = error.reason
            starts = reversed(range(0, len(places), _RETRIED_AT_ONCE))
            batches += [places[start : start + _RETRIED_AT_ONCE] for start in starts]
    return [Outcome(place, text, results.get(place), refusals.get(text, "")) for place, text in inputs.items()]
