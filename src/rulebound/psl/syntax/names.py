"""The spellings that PSL and QKVL share."""

from typing import Literal

from rulebound.psl.ir import Role

SHIFTS: dict[str, Literal[-1, 1]] = {"pos_increment": 1, "pos_decrement": -1}

DEFAULT_ROLES: dict[Role, str] = {"symbol": "s", "position": "p", "output": "s", "parse": "a", "eop": "z"}
"""The short name that has each role in a program without `system`."""

REQUIRED_ROLES: tuple[Role, ...] = ("symbol", "output")


def is_short_name(text: str) -> bool:
    return "a" <= text[:1] <= "z"
