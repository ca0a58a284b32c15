"""Warnings: valid text that is probably a mistake, or that the reference implementation treats differently."""

from collections.abc import Iterator

from rulebound.errors import quote
from rulebound.psl.backends.execution import MAX_NEW_TOKENS
from rulebound.psl.ir import Loop, Place, Production, Program, Ref, Term, numeral
from rulebound.psl.qkvl.tables import identifying_register, needs_self_test
from rulebound.psl.syntax.excerpt import Listing
from rulebound.psl.syntax.lexer import scan
from rulebound.psl.syntax.names import DEFAULT_ROLES, SHIFTS, is_short_name

Findings = Iterator[tuple[Place, str]]

# The reference's DAT takes a score of 0.95 for a full match, which 19 of 20 slots reach.
_TOO_MANY_SLOTS = 20


def find_warnings(program: Program) -> list[str]:
    """Every warning with its place, source line and caret, in source order."""
    listing = Listing(program.name, program.source)
    findings = [*_unset_reads(program), *_masks(program), *_constants(program), *_positions(program)]
    for production in program.productions:
        findings += _inexact_matches(production, program.roles.get("position"))
    for loop in program.loops:
        if loop.until:
            findings.append((loop.until[0].place, "the reference ignores this condition and repeats until no change."))
    # QKVL does not pass through the reference's PSL compiler, so that compiler's faults do not touch it.
    if not program.source.lstrip().startswith("{"):
        position = identifying_register(program)
        findings += _spellings(listing)
        for production in program.productions:
            findings += _miscompiled(production, position)
    findings.sort(key=lambda finding: (finding[0].line, finding[0].column))
    return [listing.describe(place, message) for place, message in dict.fromkeys(findings)]


def _in_order(program: Program) -> Iterator[Production]:
    """The productions as they first run, with each `until` as one that assigns nothing."""
    for step in program.steps:
        yield from step.body if isinstance(step, Loop) else (step,)
        if isinstance(step, Loop) and step.until:
            yield Production(step.until, ())


def _unset_reads(program: Program) -> Findings:
    """Once for each register. Whether a production that assigns it fires in every cell is not examined."""
    assigned = {assignment.target for production in program.productions for assignment in production.assignments}
    known = {register for role, register in program.roles.items() if role != "output"}
    output = program.roles["output"]
    if output not in assigned | known:
        message = f"nothing writes the output register {quote(output)}, so no token can be emitted. Assign it."
        yield program.productions[-1].place, message
    sparse = program.roles.get("eop")
    for production in _in_order(program):
        reads = [(ref, term.place) for term in production.terms for ref in term.refs]
        reads += [(one.value, one.place) for one in production.assignments if isinstance(one.value, Ref)]
        for ref, place in reads:
            if ref.register not in known:
                known.add(ref.register)
                when = "before any write, so at first" if ref.register in assigned else "but never written, so"
                message = (
                    f"{quote(ref.register)} is read {when} it is unset: every test of it is false, and copying it "
                    f"does nothing. Assign it in an earlier production."
                )
                yield place, message
        for term in production.terms:
            if term.negated and any(ref.register == sparse for ref in term.refs):
                message = (
                    "the eop register is unset before the prompt's last cell, so this test is false there; in the "
                    "reference it can be true. Test a register that is set in every cell."
                )
                yield term.place, message
        known.update(assignment.target for assignment in production.assignments)
        if any(assignment.target == sparse for assignment in production.assignments):
            sparse = None


def _masks(program: Program) -> Findings:
    unmasked = [production for production in program.productions if production.mask is None]
    if unmasked:
        message = (
            "no causal_attn is given before this production, so it sees all cells; the reference's interpreter turns "
            "causal after the first token. Set causal_attn to true or false above it."
        )
        yield unmasked[0].place, message
    rightward = [one for one in program.productions if one.mask == "reverse" and not one.is_local]
    rightward = rightward or [one for one in program.productions if one.mask == "reverse"]
    if rightward:
        yield rightward[0].place, "the reference's DAT uses a wrong mask for 'causal_attn: reverse'."


def _constants(program: Program) -> Findings:
    """Once for each symbol, where it is first used."""
    places: dict[str, Place] = {}
    for production in _in_order(program):
        for term in production.terms:
            for symbol in () if isinstance(term.right, Ref) else term.right:
                places.setdefault(symbol, term.place)
        for assignment in production.assignments:
            if isinstance(assignment.value, str):
                places.setdefault(assignment.value, assignment.place)
    for symbol, place in places.items():
        subject, number = f"the constant {quote(symbol)}", numeral(symbol) or 0
        if symbol == "BLANK":
            yield place, f"{subject} is the padding symbol in the reference's DAT. Here it is an ordinary symbol."
        if is_short_name(symbol):
            yield place, f"{subject} starts in lowercase, so the reference's interpreter takes it for a register."
        if "@" in symbol:
            yield place, f"{subject} has an '@', on which the reference's DAT crashes."
        if number > MAX_NEW_TOKENS + 2:
            yield place, f"{subject} crashes the reference unless prompt length plus token limit reach {number - 1:,}."


def _positions(program: Program) -> Findings:
    position = program.roles.get("position")
    if position is None or program.registers[position] != DEFAULT_ROLES["position"]:
        message = "the reference needs a position register with the short name 'p', and this program has none."
        yield program.productions[0].place, message
    if position is not None and identifying_register(program) is None:
        for production in program.productions:
            if production.is_local and needs_self_test(production, None):
                message = (
                    f"the reference finds cell N here by its {quote(position)}, which this program overwrites, so it "
                    f"may read another cell. Keep the position in a register of its own."
                )
                yield production.place, message


def _inexact_matches(production: Production, position: str | None) -> Findings:
    inequalities = [term for term in production.terms if term.negated and isinstance(term.right, Ref)]
    for term in inequalities:
        if isinstance(term.right, Ref) and term.right.shift:
            yield term.place, "'!=' with a shifted register is never true in the reference, or crashes it."
    if len(inequalities) > 1:
        message = "with two '!=' between registers, the reference's DAT fires even if one term is false."
        yield inequalities[1].place, message
    self_test = production.is_local and all(term.left.register != position for term in production.terms)
    if len(production.terms) + self_test >= _TOO_MANY_SLOTS:
        message = f"with {len(production.terms)} terms, the reference's DAT fires even if one is false. Use fewer."
        yield production.place, message


def _miscompiled(production: Production, position: str | None) -> Findings:
    local = production.is_local
    earlier: dict[tuple[str, str], Term] = {}
    for term in production.terms:
        register, cell = term.left.register, term.left.cell
        if earlier.get((register, cell), term) != term:
            message = f"{quote(register)} with [{cell}] is on the left of two terms; the reference drops the first."
            yield term.place, message
        earlier[register, cell] = term
        if term.left.shift:
            yield term.place, "the reference ignores a function on the left of a test. Shift the right side instead."
        if not local and isinstance(term.right, Ref) and len(term.cells) == 1:
            yield term.place, f"both sides have [{cell}], but the reference reads the right one from the other cell."
    if local and position and (position, "N") in earlier and needs_self_test(production, position):
        message = (
            "in the reference, this test of the position replaces the one that ties a production to its own cell, "
            "so registers may be read from another cell. Test a copy of the position."
        )
        yield earlier[position, "N"].place, message


def _spellings(listing: Listing) -> Findings:
    """What the text shows and a `Program` does not."""
    lexemes = [lexeme for lexeme in scan(listing) if lexeme.kind != "comment"]
    for before, lexeme, after in zip(lexemes, lexemes[1:], lexemes[2:], strict=False):
        if lexeme.text == "not" and after.text in ("==", "!=") and before.text in ("]", *SHIFTS):
            opposite = "!=" if after.text == "==" else "=="
            yield lexeme.place, f"the reference ignores 'not' before '{after.text}'. Write '{opposite}'."
        if lexeme.kind == "string" and ("#" in lexeme.text or "//" in lexeme.text):
            yield lexeme.place, "the reference takes '#' and '//' for a comment even in a string, and rejects this."
