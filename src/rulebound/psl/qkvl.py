from typing import Any

from rulebound.psl.ir import Program


def to_qkvl(program: Program) -> dict[str, Any]:
    raise NotImplementedError


def from_qkvl(text: str, name: str = "program") -> Program:
    raise NotImplementedError
