"""A Horn-clause problem, its text, and forward chaining."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from rulebound.errors import RuleboundError, quote
from rulebound.example_files.json_objects import json_fault
from rulebound.structure.example import Example

MAX_TOKENS = 4000  # every step of a proof attends densely over the whole problem again
YES, NO = "YES", "NO"
Rule = tuple[tuple[int, ...], int]
_FORM = '{"rules": [[["a", "b"], "c"]], "facts": ["a", "b"], "query": "c"}'


class Problem(NamedTuple):
    """Predicates are numbers, and a rule is its premises and its conclusion."""

    rules: tuple[Rule, ...]
    facts: tuple[int, ...]
    query: int

    def symbols(self) -> Iterator[int]:
        for premises, conclusion in self.rules:
            yield from premises
            yield conclusion
        yield from self.facts
        yield self.query

    def firing(self, known: set[int]) -> list[int]:
        """The new conclusions whose premises are known, in the rules' order."""
        return [new for premises, new in self.rules if new not in known and known.issuperset(premises)]

    def trace(self) -> tuple[list[int], bool]:
        """Fire the first rule that can, until the query is known or none can. Returns the steps and the label."""
        known, steps = set(self.facts), []
        while self.query not in known and (new := self.firing(known)):
            steps.append(new[0])
            known.add(new[0])
        return steps, self.query in known

    def rounds(self) -> dict[int, int]:
        """For each derivable predicate, the round of parallel forward chaining in which it appears."""
        found = dict.fromkeys(self.facts, 0)
        while new := self.firing(set(found)):
            found.update(dict.fromkeys(new, max(found.values(), default=0) + 1))
        return found

    def failing_depth(self, cap: int) -> int:
        """SimpleLogic's depth of a false query, up to `cap`: the deepest rule's shallowest failing branch."""

        @cache
        def bodies(goal: int) -> list[tuple[int, ...]]:
            return [premises for premises, conclusion in self.rules if conclusion == goal]

        def fails_as_deep(goal: int, depth: int, path: tuple[int, ...]) -> bool:
            if depth <= len(path) or goal in self.facts:
                return True
            return goal not in path and any(
                all(fails_as_deep(premise, depth, (*path, goal)) for premise in body) for body in bodies(goal)
            )

        return next((depth for depth in range(cap) if not fails_as_deep(self.query, depth + 1, ())), cap)

    def text(self, names: Sequence[str]) -> str:
        rules = [[[names[premise] for premise in premises], names[conclusion]] for premises, conclusion in self.rules]
        return json.dumps({"rules": rules, "facts": [names[fact] for fact in self.facts], "query": names[self.query]})

    def example(self, names: Sequence[str]) -> Example:
        steps, label = self.trace()
        return Example(self.text(names), proof_text([names[step] for step in steps], label))


def parse_problem(text: str) -> tuple[Problem, list[str]]:
    """The problem and its names, numbered as they first appear. So renaming cannot change the problem."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        fault = f" ({json_fault(error)})" if isinstance(error, json.JSONDecodeError) else ""
        raise RuleboundError(f"{quote(text)} is not JSON{fault}. A problem looks like {_FORM}.") from error
    for key, kind in (("rules", list), ("facts", list), ("query", object)):
        if not isinstance(content, dict) or key not in content or not isinstance(content[key], kind):
            raise RuleboundError(
                f"{quote(text)} needs {'the key' if kind is object else 'a list'} {key!r}, as in {_FORM}."
            )
    numbers: dict[str, int] = {}

    def number(name: Any, place: str) -> int:
        if not isinstance(name, str) or not name:
            raise RuleboundError(f"{place} has {quote(json.dumps(name))} where a name in quotation marks must stand.")
        return numbers.setdefault(name, len(numbers))

    rules = []
    for index, rule in enumerate(content["rules"], 1):
        if not (isinstance(rule, list) and len(rule) == 2 and isinstance(rule[0], list) and rule[0]):
            raise RuleboundError(
                f"rule {index} is {quote(json.dumps(rule))}, not [[premise, ...], conclusion]. "
                f"A rule without premises is a fact."
            )
        premises = tuple(dict.fromkeys(number(name, f"rule {index}") for name in rule[0]))
        rules.append((premises, number(rule[1], f"rule {index}")))
    facts = tuple(dict.fromkeys(number(name, "facts") for name in content["facts"]))
    problem = Problem(tuple(rules), facts, number(content["query"], "query"))
    if (size := sum(1 for _ in problem.symbols())) > MAX_TOKENS:
        raise RuleboundError(f"the problem has {size:,} names in all, and the limit is {MAX_TOKENS:,}.")
    return problem, list(numbers)


def proof_text(steps: Sequence[str], verdict: bool | None) -> str:
    """Names that could be misread are written as JSON strings."""
    plain = (
        name
        if name.isprintable() and " " not in name and name not in (YES, NO) and name[0] != '"'
        else json.dumps(name, ensure_ascii=not name.isprintable())
        for name in steps
    )
    return " ".join([*plain, *([] if verdict is None else [YES if verdict else NO])])
