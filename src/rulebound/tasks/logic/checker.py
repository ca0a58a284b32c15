"""The proof checker. It shares no code with the traces that models learn from, and never steers decoding."""

import json
from collections.abc import Sequence

from rulebound.errors import quote


def first_fault(problem: str, steps: Sequence[str], verdict: bool | None) -> str | None:
    """What is first wrong with a proof of a problem in JSON, or None. Any valid order of steps is accepted."""
    content = json.loads(problem)
    rules, query, known = content["rules"], content["query"], set(content["facts"])
    mentioned = {query, *known, *(name for premises, conclusion in rules for name in (*premises, conclusion))}
    for number, name in enumerate(steps, 1):
        if name not in mentioned:
            return f"foreign symbol: step {number}, {quote(name)}, is not in the problem"
        if name in known:
            return f"repeat: step {number}, {quote(name)}, is known already"
        if not any(conclusion == name and all(one in known for one in premises) for premises, conclusion in rules):
            return f"unsupported step: no rule gives step {number}, {quote(name)}, from what is known"
        known.add(name)
    if verdict is None:
        return "no verdict: the proof does not end in YES or NO"
    if verdict:
        return None if query in known else f"unsupported YES: {quote(query)} was not derived"
    if query in known:
        return f"wrong NO: {quote(query)} is known"
    for premises, conclusion in rules:
        if conclusion not in known and all(one in known for one in premises):
            return f"early NO: {quote(conclusion)} still follows"
    return None
