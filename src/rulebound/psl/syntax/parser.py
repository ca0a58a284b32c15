"""PSL text to a `Program`: names are resolved and the static rules are enforced."""

from typing import Any, cast, get_args

from lark import Token, Tree

from rulebound.errors import RuleboundError, quote
from rulebound.psl.ir import Assignment, Cell, Loop, Mask, Place, Production, Program, Ref, Role, Term
from rulebound.psl.syntax.excerpt import Listing, nearest
from rulebound.psl.syntax.grammar import parse_tree
from rulebound.psl.syntax.lexer import comments_above, scan
from rulebound.psl.syntax.names import DEFAULT_ROLES, REQUIRED_ROLES, SHIFTS, is_short_name

Node = Tree[Any]


def parse(text: str, name: str = "program") -> Program:
    """Read PSL text. Any fault raises `RuleboundError`, which calls the text `name` and points at the place."""
    if not isinstance(text, str):
        raise RuleboundError(f"{name}: expected the program's text, got {type(text).__name__}.")
    listing = Listing(name, text.removeprefix("\ufeff"))
    lexemes = list(scan(listing))
    return _Builder(listing, comments_above(lexemes)).program(parse_tree(lexemes, listing))


def _place(token: Token) -> Place:
    return Place(token.line or 0, token.column or 0)


def _children(node: Node) -> list[Any]:
    return node.children


class _Builder:
    def __init__(self, listing: Listing, comments: dict[int, str]) -> None:
        self.listing = listing
        self.comments = comments
        self.registers: dict[str, str] = {}
        self.constants: dict[str, str] = {}

    def program(self, tree: Node) -> Program:
        statements: list[Node] = _children(tree)
        declarations = self._declarations(statements)
        first = next((node for node in statements if node.data in ("production", "loop")), None)
        if first is None:
            raise self._no_productions(statements)
        if "registers" not in declarations:
            message = "no registers are declared. Begin with a line such as registers: {symbol: s, position: p}."
            raise self._error(_children(first)[0], message)
        self._read_registers(declarations["registers"][1:])
        for entry in declarations.get("constants", [])[1:]:
            self.constants[entry.children[0].value] = entry.children[-1].value
        long_names = {short: long for long, short in self.registers.items()}
        if "system" in declarations:
            roles = self._roles(*declarations["system"])
        else:
            roles = self._default_roles(declarations["registers"][0], long_names)
        known = long_names | {long: long for long in self.registers}
        watch = tuple(known[word.value] for word in declarations.get("watch", [])[1:] if word.value in known)
        steps = self._steps(statements)
        program = Program(self.registers, self.constants, roles, steps, watch, self.listing.name, self.listing.text)
        if not program.productions:
            raise self._no_productions(statements)
        return program

    def _error(self, token: Token, message: str) -> RuleboundError:
        return self.listing.error(_place(token), message)

    def _no_productions(self, statements: list[Node]) -> RuleboundError:
        place = _place(_children(statements[-1])[0]) if statements else Place(1, 1)
        return self.listing.error(place, "the program has no productions. Add one, beginning with 'where'.")

    def _declarations(self, statements: list[Node]) -> dict[str, list[Any]]:
        """The last declaration of each kind: its keyword, then its entries."""
        declarations: dict[str, list[Any]] = {}
        started = False
        for node in statements:
            keyword = _children(node)[0]
            if node.data in ("production", "loop"):
                started = True
            elif node.data != "directive":
                if started:
                    raise self._error(keyword, f"{quote(keyword.value)} comes too late. Move it above all productions.")
                if node.data == "system" and "registers" not in declarations:
                    raise self._error(keyword, "'system' names registers, so declare 'registers' above it.")
                declarations[keyword.value] = _children(node)
        return declarations

    def _read_registers(self, entries: list[Node]) -> None:
        owners: dict[str, str] = {}
        for long, short in {_children(entry)[0].value: _children(entry)[1] for entry in entries}.items():
            if not is_short_name(short.value):
                raise self._error(short, f"the short name {quote(short.value)} must start with a letter from a to z.")
            if owners.setdefault(short.value, long) != long:
                owner = quote(owners[short.value])
                raise self._error(short, f"{quote(short.value)} is already the short name of {owner}. Choose another.")
            self.registers[long] = short.value

    def _roles(self, keyword: Token, *entries: Node) -> dict[Role, str]:
        roles: dict[Role, str] = {}
        for role, register in map(_children, entries):
            if role.value not in DEFAULT_ROLES:
                raise self._error(role, f"there is no role {quote(role.value)}.{nearest(role.value, DEFAULT_ROLES)}")
            roles[role.value] = self._register(register)
        for required in REQUIRED_ROLES:
            if required not in roles:
                raise self._error(keyword, f"'system' lacks the role {quote(required)}. Give it a register.")
        return roles

    def _default_roles(self, keyword: Token, long_names: dict[str, str]) -> dict[Role, str]:
        if DEFAULT_ROLES["symbol"] not in long_names:
            message = "no register holds the symbols. Give one the short name 's', or name the roles in 'system'."
            raise self._error(keyword, message)
        return {role: long_names[short] for role, short in DEFAULT_ROLES.items() if short in long_names}

    def _steps(self, statements: list[Node]) -> tuple[Production | Loop, ...]:
        steps: list[Production | Loop] = []
        mask: Mask | None = None
        for node in statements:
            if node.data == "directive":
                word = _children(node)[1]
                if word.lower() not in get_args(Mask):
                    raise self._error(word, f"causal_attn is true, false or reverse, not {quote(word.value)}.")
                mask = word.lower()
            elif node.data == "production":
                steps.append(self._production(node, mask))
            elif node.data == "loop":
                steps.append(self._loop(node, mask))
        return tuple(steps)

    def _loop(self, node: Node, mask: Mask | None) -> Loop:
        keyword, *productions, ending = _children(node)
        comment = self.comments.pop(keyword.line, None)
        body = tuple(self._production(production, mask) for production in productions)
        until = tuple(map(self._term, ending.children)) if isinstance(ending, Tree) else None
        for term in until or ():
            if "n" in term.cells:
                raise self.listing.error(term.place, "'until' tests each cell by itself. Use [N] here, not [n].")
        return Loop(body, until, _place(keyword), comment)

    def _production(self, node: Node, mask: Mask | None) -> Production:
        keyword, condition, *body, end = _children(node)
        terms = tuple(map(self._term, condition.children))
        source: Cell = "n" if any("n" in term.cells for term in terms) else "N"
        assignments = {one.target: one for one in (self._assignment(entry, source) for entry in body)}
        return Production(
            terms,
            tuple(assignments.values()),
            mask,
            rightmost=keyword.type == "WHERE_RM",
            place=_place(keyword),
            last_line=end.line,
            comment=self.comments.pop(keyword.line, None),
        )

    def _term(self, node: Node) -> Term:
        subject, negation, *rest = _children(node)
        left, place, negated = self._ref(subject), _place(subject.children[0]), negation is not None
        if node.data == "membership":
            return Term(left, tuple(map(self._constant, rest)), negated, listed=True, place=place)
        operator, value = rest[0], self._value(rest[1])
        right = value if isinstance(value, Ref) else (value,)
        return Term(left, right, negated != (operator.type == "DIFFERS"), place=place)

    def _assignment(self, node: Node, source: Cell) -> Assignment:
        subject, copied = _children(node)
        target = self._ref(subject)
        if target.cell != "N":
            raise self._error(subject.children[1], "only cell N can be written. Use [N] on the left of '='.")
        if target.shift:
            raise self._error(subject.children[2], "a target cannot be shifted. Shift the right side instead.")
        value = self._value(copied)
        if isinstance(value, Ref) and value.cell != source:
            message = (
                "the condition has [n], so values are copied from cell n. Use [n], or copy in a production of its own."
                if source == "n"
                else "the condition has no [n], so there is no cell n to copy from. Use [N], or test cell n."
            )
            raise self._error(copied.children[1], message)
        return Assignment(target.register, value, _place(subject.children[0]))

    def _value(self, node: Node) -> Ref | str:
        word, *index = _children(node)
        if not index:
            return self._constant(word)
        if word.value in self.constants:
            message = f"as a value, {quote(word.value)} means the constant, which takes no index."
            raise self._error(word, f"{message} To read a register here, give the two different names.")
        return self._ref(node)

    def _ref(self, node: Node) -> Ref:
        word, index, *functions = _children(node)
        register = self._register(word)
        if index.value not in get_args(Cell):
            raise self._error(index, f"an index is N or n, not {quote(index.value)}.")
        if functions and functions[0].value not in SHIFTS:
            function = functions[0]
            raise self._error(function, f"there is no function {quote(function.value)}. Use {' or '.join(SHIFTS)}.")
        return Ref(register, cast(Cell, index.value), SHIFTS[functions[0].value] if functions else 0)

    def _register(self, word: Token) -> str:
        if word.value in self.registers:
            return word.value
        owner = next((long for long, short in self.registers.items() if short == word.value), None)
        hint = nearest(word.value, self.registers) if owner is None else f" Use its long name, {quote(owner)}."
        raise self._error(word, f"{quote(word.value)} is not a declared register.{hint or ' Add it to registers.'}")

    def _constant(self, word: Token) -> str:
        if word.value in self.constants:
            return self.constants[word.value]
        if word.value in self.registers:
            raise self._error(word, f"{quote(word.value)} is a register, not a constant; a register needs [N] or [n].")
        hint = nearest(word.value, self.constants)
        raise self._error(word, f"{quote(word.value)} is not a declared constant.{hint} If it is new, declare it.")
