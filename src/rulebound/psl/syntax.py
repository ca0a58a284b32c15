from rulebound.psl.ir import Program


def parse(text: str, name: str = "program") -> Program:
    raise NotImplementedError
