"""Expressions modulo 5 with a pair of brackets around every operation, which two tasks share."""

import operator
import re
from random import Random

from rulebound.errors import RuleboundError, quote

DIGITS = "01234"
_SHORT_FORMS = ("{}", "-{}", "({})", "(-{})")
_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def draw_expression(random: Random, length: int, operators: str) -> str:
    """An expression of exactly `length` symbols. Above 4 it is `(left operator right)`, split uniformly."""
    if length <= len(_SHORT_FORMS):
        return _SHORT_FORMS[length - 1].format(random.choice(DIGITS))
    left_length = random.randint(1, length - 4)
    left = draw_expression(random, left_length, operators)
    right = draw_expression(random, length - 3 - left_length, operators)
    return f"({left}{random.choice(operators)}{right})"


def check_expression(text: str, end: int) -> None:
    """Refuse an input unless its first `end` symbols are an expression. An `x` counts as a digit."""
    has_operator: list[bool] = []  # for each open bracket
    expects_value, negated = True, False
    for place, symbol in enumerate(text[:end], 1):
        if expects_value and symbol in f"{DIGITS}x":
            expects_value = negated = False
        elif expects_value and not negated and symbol == "-":
            negated = True
        elif expects_value and not negated and symbol == "(":
            has_operator.append(False)
        elif not expects_value and has_operator and symbol == ")":
            has_operator.pop()
        elif not expects_value and has_operator[-1:] == [False] and symbol in _OPERATIONS:
            has_operator[-1] = expects_value = True
        else:
            raise RuleboundError(
                f"the input {quote(text)} cannot have {quote(symbol)} as symbol {place}. Each operation has brackets "
                f"of its own, and only a digit can be negated, as in ((1+2)--3)."
            )
    if expects_value or has_operator:
        missing = "a value" if expects_value else "a closing bracket"
        raise RuleboundError(f"the input {quote(text)} lacks {missing} after symbol {end}.")


def value_of(expression: str) -> int:
    """The value modulo 5 of a well-formed expression. A stack stands in for recursion, so any depth will do."""
    outer: list[tuple[int, str]] = []
    value, pending = 0, "+"
    for token in re.findall(r"(?<![0-4)])-[0-4]|.", expression):  # a minus is a sign unless a value precedes it
        if token == "(":
            outer.append((value, pending))
            value, pending = 0, "+"
        elif token == ")":
            left, pending = outer.pop()
            value = _OPERATIONS[pending](left, value) % 5
        elif token in _OPERATIONS:
            pending = token
        else:
            value = _OPERATIONS[pending](value, int(token)) % 5
    return value
