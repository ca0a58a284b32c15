from rulebound.psl.ir import Program


def find_warnings(program: Program) -> list[str]:
    raise NotImplementedError
