"""QKVL, the reference implementation's JSON form of a program: query, key and value tables for each layer.

QKVL has no local productions. A *self-test*, a slot that compares the two cells' positions, stands in for them.
"""

import json
from dataclasses import replace
from itertools import count
from typing import Any, get_args

from rulebound.errors import RuleboundError, quote
from rulebound.psl.ir import Assignment, Cell, Loop, Mask, Production, Program, Ref, Role, Term
from rulebound.psl.qkvl.located_json import Node, read_embedded, read_nodes
from rulebound.psl.syntax.excerpt import Listing, nearest
from rulebound.psl.syntax.names import DEFAULT_ROLES, REQUIRED_ROLES, SHIFTS, is_short_name

Expression = str | list[str]

_PRIME = "`"
_SLOT_PREFIX = "alt_"
_FUNCTIONS: dict[int, str] = {shift: function for function, shift in SHIFTS.items()}
_OPERATORS = ("==", "!=", "in", "not_in")


def to_qkvl(program: Program) -> dict[str, Any]:
    """The program as QKVL. What QKVL cannot express raises `RuleboundError` at its place in the source."""
    return _Writer(program).document()


def from_qkvl(text: str, name: str = "program") -> Program:
    """Read QKVL text. Any fault raises `RuleboundError`, which calls the text `name` and points at the place."""
    if not isinstance(text, str):
        raise RuleboundError(f"{name}: expected the program's text, got {type(text).__name__}.")
    program = _Reader(read_nodes(Listing(name, text.removeprefix("\ufeff")))).program()
    position = identifying_register(program)
    if position is None:
        return program
    steps = (
        replace(step, body=tuple(_localize(one, position, program) for one in step.body))
        if isinstance(step, Loop)
        else _localize(step, position, program)
        for step in program.steps
    )
    return replace(program, steps=tuple(steps))


def identifying_register(program: Program) -> str | None:
    """The position register, provided that it differs from cell to cell because nothing else is written to it."""
    written = {assignment.target for production in program.productions for assignment in production.assignments}
    written |= {register for role, register in program.roles.items() if role not in ("position", "output")}
    position = program.roles.get("position")
    return None if position in written else position


def needs_self_test(production: Production, position: str | None) -> bool:
    """Whether a local production could act otherwise if its key and values were read from any matching cell."""
    if position and _self_test(position, "N") in production.terms:
        return False
    if any(isinstance(term.right, Ref) and (term.negated or term.right != term.left) for term in production.terms):
        return True
    copies = any(isinstance(assignment.value, Ref) for assignment in production.assignments)
    return copies and not (position and _chooses_first_cell(production, position))


def _self_test(position: str, other: Cell) -> Term:
    return Term(Ref(position, "N"), Ref(position, other))


def _chooses_first_cell(production: Production, position: str) -> bool:
    """Only cell 1 can match, and its leftmost candidate is itself under every mask."""
    return not production.rightmost and Term(Ref(position, "N"), ("1",)) in production.terms


def _always(register: str) -> Term:
    """True of any cell n, given the symbol register, which is never unset."""
    return Term(Ref(register, "n"), (), negated=True, listed=True)


def _localize(production: Production, position: str, program: Program) -> Production:
    """The same production as a local one, if the cell that it chooses is always cell N."""
    implied = [_self_test(position, "n"), Term(Ref(position, "n"), Ref(position, "N"))]
    if not any(term in implied for term in production.terms):
        implied = [_always(program.roles["symbol"])]
        rest = (term for term in production.terms if term not in implied)
        if not _chooses_first_cell(production, position) or any("n" in term.cells for term in rest):
            return production

    def here(value: Any) -> Any:
        return replace(value, cell="N") if isinstance(value, Ref) else value

    kept = [term for term in production.terms if term not in implied] or production.terms[:1]
    return replace(
        production,
        terms=tuple(replace(term, left=here(term.left), right=here(term.right)) for term in kept),
        assignments=tuple(replace(one, value=here(one.value)) for one in production.assignments),
    )


def _operator(term: Term) -> str:
    if not isinstance(term.right, Ref) and (term.listed or len(term.right) != 1):
        return "not_in" if term.negated else "in"
    return "!=" if term.negated else "=="


def _short_names(program: Program) -> dict[str, str]:
    """Nothing in QKVL marks a string as a register, so one that could be misread gets another short name."""
    spelled = {symbol.partition("@")[0].rstrip(_PRIME) for symbol in program.symbols()}
    taken = spelled | set(program.registers.values())
    names = dict(program.registers)
    for long, short in program.registers.items():
        stem = short.partition("@")[0].rstrip(_PRIME)
        if short != stem or short in spelled:
            names[long] = next(name for number in count(2) if (name := f"{stem}_{number}") not in taken)
            taken.add(names[long])
    return names


class _Writer:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.listing = Listing(program.name, program.source)
        self.position = identifying_register(program)
        self.short_names = _short_names(program)
        self.primed_slots: dict[str, None] = {}

    def document(self) -> dict[str, Any]:
        program = self.program
        layers = [self._loop(step) if isinstance(step, Loop) else self._layer(step) for step in program.steps]
        register_map = dict(self.short_names)
        for slot in self.primed_slots:
            key = _SLOT_PREFIX + slot.removesuffix(_PRIME)
            while key in register_map:
                key += "_"
            register_map[key] = slot
        return {
            "register_map": register_map,
            "constant_map": dict(program.constants),
            "watch_list": [self.short_names[register] for register in program.watch],
            "system_map": {role: self.short_names[register] for role, register in program.roles.items()},
            "weights": layers,
        }

    def _loop(self, loop: Loop) -> dict[str, Any]:
        return {
            "layer_comment": loop.comment and f"# {loop.comment}",
            "until": json.dumps([self._dump(term) for term in loop.until]) if loop.until else {},
            "weights": [self._layer(production) for production in loop.body],
        }

    def _dump(self, term: Term) -> dict[str, Any]:
        """A term of `until`, with the fields of the reference's parser."""
        operator = _operator(term)
        other = term.right if isinstance(term.right, Ref) else None
        symbols = [] if isinstance(term.right, Ref) else list(term.right)
        return {
            "lhs": {
                "register": term.left.register,
                "index_var": "N",
                "has_star": False,
                "weight_func": _FUNCTIONS.get(term.left.shift),
                "reg_map": self.short_names,
            },
            "rhs": {
                "register": other and other.register,
                "index_exp": other and "N",
                "constant_value": None if other else symbols if operator in ("in", "not_in") else symbols[0],
                "weight_func": other and _FUNCTIONS.get(other.shift),
                "operator": operator,
                "reg_map": self.short_names,
            },
        }

    def _layer(self, production: Production) -> dict[str, Any]:
        query: dict[str, Expression] = {}
        key: dict[str, Expression] = {}
        local = production.is_local
        for term in (*production.terms, *(self._self_tests(production) if local else ())):
            if not local and isinstance(term.right, Ref) and len(term.cells) == 1:
                message = (
                    f"QKVL cannot express a comparison within cell {term.left.cell} in a production that has [n]. "
                    f"Compare in an earlier production without [n], and test the result here."
                )
                raise self.listing.error(term.place, message)
            slot = self.short_names[term.left.register] + (_PRIME if term.left.cell == "n" else "")
            while slot in query:
                slot += _PRIME
            if slot.endswith(_PRIME):
                self.primed_slots[slot] = None
            sides = (self._operand(term.left), self._test(term))
            query[slot], key[slot] = sides if term.left.cell == "N" else sides[::-1]
        value = {self.short_names[one.target]: self._operand(one.value) for one in production.assignments}
        return {
            "layer_comment": production.comment and f"# {production.comment}",
            "weights": {"q": query, "k": key, "v": value},
            "causal_attn": production.mask,
            "right_match": production.rightmost,
        }

    def _self_tests(self, production: Production) -> list[Term]:
        """The reference adds one if the position's slot is free. We also add one wherever the result depends on it."""
        needed = needs_self_test(production, self.position)
        if self.position:
            free = all(term.left.register != self.position for term in production.terms)
            return [_self_test(self.position, "N")] if free or needed else []
        if needed:
            message = (
                "QKVL cannot express this production: a cell finds itself there by its position, so the program needs "
                "a position register that has no other role and is never assigned. Declare one."
            )
            raise self.listing.error(production.place, message)
        return []

    def _test(self, term: Term) -> Expression:
        operands = [self._operand(term.right)] if isinstance(term.right, Ref) else list(term.right)
        operator = _operator(term)
        return operands[0] if operator == "==" else [operator, *operands]

    def _operand(self, value: Ref | str) -> str:
        if isinstance(value, str):
            return value
        return self.short_names[value.register] + (f"@{_FUNCTIONS[value.shift]}" if value.shift else "")


class _Reader:
    """Reads the tables literally: `q` in cell N, and `k` and `v` in cell n."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self.registers: dict[str, str] = {}
        self.slots: set[str] = set()
        for long, node in root.field("register_map").entries().items():
            short = node.text()
            if not is_short_name(short):
                raise node.error(f"the short name {quote(short)} must start with a letter from a to z.")
            if short in self.slots:
                raise node.error(f"the short name {quote(short)} is taken. Choose another.")
            self.slots.add(short)
            if not (long.startswith(_SLOT_PREFIX) and short.endswith(_PRIME)):
                self.registers[long] = short
        self.long_names = {short: long for long, short in self.registers.items()}
        self.constants = {name: node.text() for name, node in root.field("constant_map").entries().items()}
        self.symbols = set(self.constants.values())
        self.roles = self._roles(root.field("system_map"))

    def program(self) -> Program:
        layers, listing = self.root.field("weights"), self.root.listing
        steps = tuple(self._loop(node) if _is_loop(node) else self._layer(node) for node in layers.elements())
        watched = [node.text() for node in self.root.field("watch_list").elements()]
        watch = tuple(self.long_names[short] for short in watched if short in self.long_names)
        program = Program(self.registers, self.constants, self.roles, steps, watch, listing.name, listing.text)
        if not program.productions:
            raise layers.error("the program has no layers. Add one to 'weights'.")
        return program

    def _roles(self, system: Node) -> dict[Role, str]:
        roles: dict[Role, str] = {}
        for role, node in system.entries().items():
            if role not in DEFAULT_ROLES:
                raise node.error(f"there is no role {quote(role)}.{nearest(role, DEFAULT_ROLES)}")
            # Without `system`, the roles have their default short names whether or not these are declared.
            if node.text() in self.long_names or role in REQUIRED_ROLES or node.text() != DEFAULT_ROLES[role]:
                roles[role] = self._register(node.text(), node)
        for role in REQUIRED_ROLES:
            system.field(role)
        return roles

    def _loop(self, node: Node) -> Loop:
        body = node.field("weights").elements()
        for layer in filter(_is_loop, body):
            raise layer.error("a loop cannot hold another loop.")
        ending = node.field("until")
        until = None if ending.value == {} else tuple(map(self._dumped_term, read_embedded(ending).elements()))
        return Loop(tuple(map(self._layer, body)), until or None, node.place, _comment(node))

    def _dumped_term(self, node: Node) -> Term:
        right = node.field("rhs")
        left, operator = self._dumped_ref(node.field("lhs"), "index_var"), right.field("operator").text()
        if operator not in _OPERATORS:
            raise node.error(f"'until' has the operator {quote(operator)}. Use one of {', '.join(_OPERATORS)}.")
        listed = operator in ("in", "not_in")
        compared: Ref | tuple[str, ...]
        if listed or right.field("register").value is None:
            constant = right.field("constant_value")
            compared = tuple(map(self._symbol, constant.elements() if listed else [constant]))
        else:
            compared = self._dumped_ref(right, "index_exp")
        return Term(left, compared, operator in ("!=", "not_in"), listed, node.place)

    def _dumped_ref(self, node: Node, index: str) -> Ref:
        register, function = node.field("register").text(), node.field("weight_func").expect(str, type(None))
        if register not in self.registers:
            raise node.error(f"'until' tests {quote(register)}, which is not a long name in 'register_map'.")
        if node.field(index).text() != "N":
            raise node.error("'until' tests each cell by itself, so its index must be N.")
        if function is not None and function not in SHIFTS:
            raise node.error(f"there is no function {quote(function)}. Use {' or '.join(SHIFTS)}.")
        return Ref(register, "N", SHIFTS[function] if function else 0)

    def _layer(self, node: Node) -> Production:
        tables, mask = node.field("weights"), node.field("causal_attn")
        if mask.value not in (None, *get_args(Mask)):
            raise mask.error('\'causal_attn\' must be "true", "false" or "reverse", in quotes, or null.')
        query, key, value = (tables.field(name).entries() for name in "qkv")
        for slot, entry in (*query.items(), *key.items()):
            if slot not in self.slots:
                raise entry.error(f"the slot {quote(slot)} is not a short name in 'register_map'. Add it there.")
            if slot not in query or slot not in key:
                raise entry.error(f"the slot {quote(slot)} must be in both 'q' and 'k'.")
        terms = [self._term(slot, query[slot], key[slot]) for slot in query]
        assignments = tuple(
            Assignment(self._register(target, entry), self._operand(entry, "n"), entry.place)
            for target, entry in value.items()
        )
        # A production is local unless a term mentions n, but this layer copies from the first or last candidate.
        copies = any(isinstance(assignment.value, Ref) for assignment in assignments)
        if not terms or (copies and all(term.cells == {"N"} for term in terms)):
            terms.append(replace(_always(self.roles["symbol"]), place=node.place))
        rightmost = node.field("right_match").expect(bool)
        return Production(tuple(terms), assignments, mask.value, rightmost, node.place, node.last_line, _comment(node))

    def _term(self, slot: str, query: Node, key: Node) -> Term:
        sides: list[tuple[Node, Cell]] = [(query, "N"), (key, "n")]
        if slot.endswith(_PRIME):
            sides.reverse()
        for (subject, cell), test in (sides, sides[::-1]):
            if isinstance(subject.expect(str, list), str) and isinstance(left := self._operand(subject, cell), Ref):
                return self._test(left, *test)
        raise query.error(f"the slot {quote(slot)} must hold a register in 'q' or in 'k'.")

    def _test(self, left: Ref, node: Node, cell: Cell) -> Term:
        operator, operands = "==", [node]
        if isinstance(node.expect(str, list), list):
            operator, operands = node.value and node.value[0].value, node.value[1:]
            if operator in ("in", "not_in"):
                return Term(left, tuple(map(self._symbol, operands)), operator == "not_in", True, node.place)
            if operator != "!=" or len(operands) != 1:
                raise node.error('a list here is ["!=", x], ["in", ...] or ["not_in", ...].')
        right = self._operand(operands[0], cell)
        return Term(left, right if isinstance(right, Ref) else (right,), operator == "!=", place=node.place)

    def _operand(self, node: Node, cell: Cell) -> Ref | str:
        text = node.text()
        if text in self.slots:
            return Ref(self._register(text, node), cell)
        short, _, function = text.rpartition("@")
        if short in self.slots and function in SHIFTS:
            return Ref(self._register(short, node), cell, SHIFTS[function])
        if text not in self.symbols:
            raise node.error(f"{quote(text)} is neither a short name in 'register_map' nor a value in 'constant_map'.")
        return text

    def _symbol(self, node: Node) -> str:
        if node.text() not in self.symbols:
            raise node.error(f"{quote(node.text())} is not a value in 'constant_map'. Add it there.")
        return node.text()

    def _register(self, short: str, node: Node) -> str:
        if short in self.long_names:
            return self.long_names[short]
        if short in self.slots:
            raise node.error(f"{quote(short)} is only a slot of 'q' and 'k', and holds no value. Name a register.")
        raise node.error(f"{quote(short)} is not a short name in 'register_map'.{nearest(short, self.long_names)}")


def _is_loop(node: Node) -> bool:
    return "until" in node.entries() or isinstance(node.field("weights").value, list)


def _comment(node: Node) -> str | None:
    comment = node.entries().get("layer_comment")
    text = comment.expect(str, type(None)) if comment else None
    return " ".join((text or "").lstrip().lstrip("#/").split()) or None
