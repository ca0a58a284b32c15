"""A rule with hidden state, in plain words."""

from rulebound.errors import quote
from rulebound.structure.format import text_of
from rulebound.structure.transducer import Pass, Tape, Transducer


def describe_rule(rule: Transducer) -> list[str]:
    """A sentence on the tape, and one on each pass."""
    passes = [describe_pass(one, rule.spaced) for one in rule.passes]
    if len(passes) == 1:
        return [_describe_tape(rule.tape), f"The answer is {passes[0]}."]
    parts = (f"{number}. {words[0].upper()}{words[1:]}." for number, words in enumerate(passes, 1))
    return [_describe_tape(rule.tape), f"The answer has {len(passes)} parts, one from each pass:", *parts]


def describe_pass(one: Pass, spaced: bool) -> str:
    if one.direction == "constant":
        return f"the text {quote(text_of(list(filter(None, one.edges[0].writes)), spaced), 200)}"
    if one.picks:
        return f"a copy of {one.picks}"
    side = "left" if one.direction == "forwards" else "right"
    states = f"{one.states} state{'s' * (one.states > 1)}"
    return f"what a machine of {states} writes{', from right to left,' * one.turned} as it reads from the {side}"


def _describe_tape(tape: Tape) -> str:
    unit = "words" if tape.spaced else "characters"
    if not tape.separators:
        around = f" Inputs have the form {quote(tape.form)}." * bool(tape.prefix or tape.suffix)
        return f"The input's symbols are {unit}.{around}"
    lined = f"flush {tape.align}" if tape.anchor is None else f"lined up at {quote(tape.anchor)}"
    padding = f" and filled up with {quote(tape.pad)}" * bool(tape.pad)
    order = " The order within a column does not matter, so it is sorted." * tape.unordered
    return f"Inputs have the form {quote(tape.form)}. The fields' {unit} are read in columns, {lined}{padding}.{order}"
